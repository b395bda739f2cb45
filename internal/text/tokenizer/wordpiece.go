package tokenizer

import (
	"errors"
	"fmt"
	"unicode/utf8"
)

// wordPiece is BERT's model. It takes the longest token that a word starts with, then the longest that continues it,
// and so on. A word that is too long, or has a part that no token spells, is one unknown token.
type wordPiece struct {
	trie
	continuing    int32 // the node of the prefix that marks tokens inside a word, usually ##
	unknown       int32
	maxCharacters int
}

func newWordPiece(s modelSpec) (*wordPiece, error) {
	unknown, ok := s.Vocab.ids[s.Unknown]
	if !ok {
		return nil, damaged(fmt.Errorf("the vocabulary lacks the unk_token %q", s.Unknown))
	}
	if s.MaxCharacters < 1 {
		return nil, damaged(errors.New("the model has no positive max_input_chars_per_word"))
	}
	tokens, err := newTrie(s.Vocab)
	if err != nil {
		return nil, err
	}
	m := &wordPiece{trie: tokens, unknown: unknown, maxCharacters: int(s.MaxCharacters)}
	for i := 0; i < len(s.SubwordPrefix) && m.continuing != noNode; i++ {
		m.continuing = m.child(m.continuing, s.SubwordPrefix[i])
	}
	return m, nil
}

// appendWords ignores the limit, since a word's last character can still make it one token.
func (m *wordPiece) appendWords(ids []int32, text string, w *word, _ int) ([]int32, error) {
	if err := w.meter.Spend(wordSteps); err != nil { // a long word takes no memory here
		return nil, err
	}
	if len(text) > m.maxCharacters && utf8.RuneCountInString(text) > m.maxCharacters {
		return append(ids, m.unknown), nil
	}
	start := len(ids)
	for node := int32(0); text != ""; node = m.continuing {
		id, size, read := m.longest(node, text, w.control)
		if err := w.meter.Spend(read * trieSteps); err != nil {
			return nil, err
		}
		if id == noToken {
			return append(ids[:start], m.unknown), nil
		}
		ids, text = append(ids, id), text[size:]
	}
	return ids, nil
}

// longest returns the longest token under node that text starts with, its size, and how many bytes it read to find it.
func (m *wordPiece) longest(node int32, text string, control idSet) (id int32, size, read int) {
	id = noToken
	for node != noNode && read < len(text) {
		node = m.child(node, text[read])
		if read++; node != noNode && m.tokens[node] != noToken && !control.has(m.tokens[node]) {
			id, size = m.tokens[node], read
		}
	}
	return id, size, read
}
