package tokenizer

import (
	"context"
	"math"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// addedToken is a token that is found by its spelling, before the rest of the text is split.
type addedToken struct {
	Content    string `json:"content"`
	Special    bool   `json:"special"`     // left out of generated text
	Normalized bool   `json:"normalized"`  // looked for after normalization
	SingleWord bool   `json:"single_word"` // not matched next to a word character
	LStrip     bool   `json:"lstrip"`      // takes the white space before it
	RStrip     bool   `json:"rstrip"`      // takes the white space after it

	id       int32
	spelling string // Content before it was normalized
	control  bool   // not matched in a plain [Part]
}

// addedMatcher finds added tokens, the leftmost and then the longest. It is a trie whose root is
// node 0.
type addedMatcher struct {
	starts [256]bool // tokens' first bytes, so that most bytes need no map look-up
	edges  map[trieEdge]int32
	tokens map[int32]*addedToken // by the node where they end
}

type trieEdge struct{ from, label int32 }

// indexAddedTokens builds the matchers, which point into t.added.
func (t *Tokenizer) indexAddedTokens() {
	t.rawTokens, t.normalizedTokens, t.spellings = addedMatcher{}, addedMatcher{}, addedMatcher{}
	for i := range t.added {
		token := &t.added[i]
		if t.spellings.add(token.spelling, token); token.Normalized {
			t.normalizedTokens.add(token.Content, token)
		} else {
			t.rawTokens.add(token.Content, token)
		}
	}
}

// Spelled returns the set of the added tokens' spellings that occur in text.
func (t *Tokenizer) Spelled(ctx context.Context, text string) (map[string]bool, error) {
	_, m := meter.Of(ctx, 0)
	spelled := map[string]bool{}
	for at := range len(text) {
		if !t.spellings.starts[text[at]] {
			continue
		}
		longest, steps := t.spellings.longest(text[at:], math.MaxInt)
		if err := m.Spend(steps); err != nil {
			return nil, err
		}
		if longest != nil && !spelled[longest.spelling] { // or else so are the tokens that it starts with
			t.spellings.walk(longest.spelling, func(token *addedToken) { spelled[token.spelling] = true })
		}
	}
	return spelled, nil
}

func (m *addedMatcher) add(text string, token *addedToken) {
	if text == "" {
		return
	}
	if m.edges == nil {
		m.edges, m.tokens = map[trieEdge]int32{}, map[int32]*addedToken{}
	}
	m.starts[text[0]] = true
	var node int32
	for i := range len(text) {
		edge := trieEdge{node, int32(text[i])}
		if node = m.edges[edge]; node == 0 {
			node = int32(len(m.edges) + 1)
			m.edges[edge] = node
		}
	}
	m.tokens[node] = token
}

// walk calls found with each token that text starts with, shortest first, and returns the steps that it took.
func (m *addedMatcher) walk(text string, found func(*addedToken)) (steps int) {
	var node int32
	for i := range len(text) {
		steps += 2 * lookupSteps
		if node = m.edges[trieEdge{node, int32(text[i])}]; node == 0 {
			break
		}
		if token := m.tokens[node]; token != nil {
			found(token)
		}
	}
	return steps
}

// longest returns the longest token that text starts with, or nil. A control token must end within controlBytes.
func (m *addedMatcher) longest(text string, controlBytes int) (token *addedToken, steps int) {
	steps = m.walk(text, func(t *addedToken) {
		if len(t.Content) <= controlBytes || !t.control {
			token = t
		}
	})
	return token, steps
}

// split reports, in order, the added tokens in s and the non-empty text between them. It ignores a control token that
// overlaps a plain span.
func (m *addedMatcher) split(cost *meter.Meter, s segment, plain spans, onToken func(int32) error, onText func(segment) error) error {
	done := 0 // the text before this has been reported
	for at := 0; at < len(s.text) && m.edges != nil; {
		if !m.starts[s.text[at]] {
			at++
			continue
		}
		token, steps := m.longest(s.text[at:], plain.distance(s.offset+at))
		if err := cost.Spend(steps); err != nil {
			return err
		}
		if token == nil {
			at++
			continue
		}
		start := at
		at += len(token.Content)
		if token.SingleWord && touchesWord(s.text[:start], s.text[at:]) {
			continue
		}
		if token.LStrip && start > done {
			start = done + len(strings.TrimRightFunc(s.text[done:start], unicode.IsSpace))
		}
		if start > done {
			if err := onText(s.slice(done, start)); err != nil {
				return err
			}
		}
		if err := onToken(token.id); err != nil {
			return err
		}
		if token.RStrip {
			done = len(s.text) - len(strings.TrimLeftFunc(s.text[max(at, done):], unicode.IsSpace))
		} else {
			done = at
		}
	}
	if done == len(s.text) {
		return nil
	}
	return onText(s.slice(done, len(s.text)))
}

func touchesWord(before, after string) bool {
	last, _ := utf8.DecodeLastRuneInString(before)
	next, _ := utf8.DecodeRuneInString(after)
	return isWordCharacter(last) || isWordCharacter(next)
}

// isWordCharacter is Unicode's \w.
func isWordCharacter(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.Nd, unicode.Nl, unicode.Pc,
		unicode.Other_Alphabetic, unicode.Join_Control)
}
