package tokenizer

import (
	"bytes"
	"context"
	"math"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// MarkControl makes a control token of each added token whose spelling satisfies is. Special tokens are control tokens
// already. MarkControl changes t, so call it before sharing t.
func (t *Tokenizer) MarkControl(is func(spelling string) bool) {
	for i := range t.added {
		token := &t.added[i]
		if token.control = token.control || is(token.spelling); token.control {
			t.control = append(t.control, make([]bool, max(int(token.id)+1-len(t.control), 0))...)
			t.control[token.id] = true
		}
	}
}

// WithControl is [Tokenizer.MarkControl] on a copy, for a tokenizer that is already shared.
func (t *Tokenizer) WithControl(is func(spelling string) bool) *Tokenizer {
	if !slices.ContainsFunc(t.added, func(token addedToken) bool { return !token.control && is(token.spelling) }) {
		return t
	}
	marked := *t
	marked.added, marked.control = slices.Clone(t.added), slices.Clone(t.control)
	marked.indexAddedTokens()
	marked.MarkControl(is)
	return &marked
}

// IsControl reports whether a token is a control token.
func (t *Tokenizer) IsControl(id int32) bool { return t.control.has(id) }

// idSet is indexed by id, and may end early.
type idSet []bool

func (s idSet) has(id int32) bool { return uint(id) < uint(len(s)) && s[id] }

// ControlSpellings lists the spellings of the control tokens.
func (t *Tokenizer) ControlSpellings() (spellings []string) {
	for _, token := range t.added {
		if token.control {
			spellings = append(spellings, token.spelling)
		}
	}
	return spellings
}

// ControlEdges lists the characters that can be the first or the last of a control token, apart from white space.
func (t *Tokenizer) ControlEdges() []rune {
	var edges []rune
	normalized := false
	for _, token := range t.added {
		if letters := []rune(strings.TrimSpace(token.spelling)); token.control && len(letters) > 0 {
			edges = append(edges, letters[0], letters[len(letters)-1])
			normalized = normalized || token.Normalized && len(t.normalizers) > 0
		}
	}
	slices.Sort(edges)
	edges = slices.Compact(edges)
	if !normalized {
		return edges
	}
	plain := map[rune]bool{}
	for _, r := range edges {
		plain[unicode.ToLower(r)] = true
	}
	for r := range rune(math.MaxUint16) { // add those that a normalizer may turn into an edge, such as the full-width <
		if plain[unicode.ToLower(r)] ||
			bytes.ContainsFunc(norm.NFKD.PropertiesString(string(r)).Decomposition(), func(part rune) bool { return plain[part] }) {
			edges = append(edges, r)
		}
	}
	return edges
}

// ControlIDs returns the control tokens among the ids that EncodeParts would give, but for unknown tokens. It is
// faster, since it skips the model.
func (t *Tokenizer) ControlIDs(ctx context.Context, parts ...Part) ([]int32, error) {
	text, plain := join(parts)
	_, m := meter.Of(ctx, 0)
	e := t.newEncoding(m, plain, math.MaxInt, nil)
	e.addWords = func(segment) error { return nil }
	err := e.add(segment{text: text, first: true})
	return slices.DeleteFunc(e.ids, func(id int32) bool { return !t.IsControl(id) }), err
}
