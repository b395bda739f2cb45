package tokenizer

import (
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

// MarkControl makes a control token of each added token whose spelling satisfies is. Special tokens are control tokens
// already. MarkControl changes t, so call it before sharing t.
func (t *Tokenizer) MarkControl(is func(spelling string) bool) {
	for i := range t.added {
		token := &t.added[i]
		if token.control = token.control || is(token.spelling); token.control {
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
	marked.added, marked.control = slices.Clone(t.added), maps.Clone(t.control)
	marked.indexAddedTokens()
	marked.MarkControl(is)
	return &marked
}

// IsControl reports whether a token is a control token.
func (t *Tokenizer) IsControl(id int32) bool { return t.control[id] }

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
	plain := strings.ToLower(string(edges))
	for r := range rune(math.MaxUint16) { // add those that a normalizer may turn into an edge, such as the full-width <
		if strings.ContainsRune(plain, unicode.ToLower(r)) ||
			strings.ContainsAny(string(norm.NFKD.PropertiesString(string(r)).Decomposition()), plain) {
			edges = append(edges, r)
		}
	}
	return edges
}

// ControlIDs returns the control tokens among the ids that EncodeParts would give. It is faster, since it skips BPE.
func (t *Tokenizer) ControlIDs(ctx context.Context, parts ...Part) ([]int32, error) {
	text, plain := join(parts)
	e := t.newEncoding(ctx, plain, math.MaxInt, nil)
	e.addWords = func(segment) error { return nil }
	err := e.add(segment{text: text, first: true})
	return slices.DeleteFunc(e.ids, func(id int32) bool { return !t.IsControl(id) }), err
}
