package tokenizer

import (
	"strings"
	"unicode"
	"unicode/utf8"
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
	t.rawTokens, t.normalizedTokens = addedMatcher{}, addedMatcher{}
	for i := range t.added {
		if token := &t.added[i]; token.Normalized {
			t.normalizedTokens.add(token)
		} else {
			t.rawTokens.add(token)
		}
	}
}

func (m *addedMatcher) add(token *addedToken) {
	if token.Content == "" {
		return
	}
	if m.edges == nil {
		m.edges, m.tokens = map[trieEdge]int32{}, map[int32]*addedToken{}
	}
	m.starts[token.Content[0]] = true
	var node int32
	for i := range len(token.Content) {
		edge := trieEdge{node, int32(token.Content[i])}
		if node = m.edges[edge]; node == 0 {
			node = int32(len(m.edges) + 1)
			m.edges[edge] = node
		}
	}
	m.tokens[node] = token
}

// longest returns the longest token that text starts with, or nil. A control token must end within controlBytes.
func (m *addedMatcher) longest(text string, controlBytes int) (token *addedToken) {
	var node int32
	for i := range len(text) {
		if node = m.edges[trieEdge{node, int32(text[i])}]; node == 0 {
			break
		}
		if t := m.tokens[node]; t != nil && (i < controlBytes || !t.control) {
			token = t
		}
	}
	return token
}

// split reports, in order, the added tokens in s and the non-empty text between them. It ignores a control token that
// overlaps a plain span.
func (m *addedMatcher) split(s segment, plain spans, onToken func(int32) error, onText func(segment) error) error {
	done := 0 // the text before this has been reported
	for at := 0; at < len(s.text) && m.edges != nil; {
		var token *addedToken
		if m.starts[s.text[at]] {
			token = m.longest(s.text[at:], plain.distance(s.offset+at))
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
