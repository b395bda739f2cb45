package tokenizer

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"
)

func (s modelSpec) validateBPE() error {
	switch {
	case s.Dropout != 0:
		return unsupported("option", "dropout", "plain BPE")
	case s.SubwordPrefix != "":
		return unsupported("option", "continuing_subword_prefix", "plain BPE")
	case s.WordSuffix != "":
		return unsupported("option", "end_of_word_suffix", "plain BPE")
	case s.Merges.Kind() != '[':
		return damaged(errors.New("the model lacks its vocab or its merges"))
	}
	return nil
}

// bpe merges a word's characters into tokens.
type bpe struct {
	ids    map[string]int32
	chars  [alphabetEnd]int32 // the ids of one-character tokens, by code point, to save a map look-up
	merges map[pair]merge
	// whole[id] is set once a word with that token's spelling has merged into just that token. Most words are one
	// token, so this serves as a word cache of fixed size that needs no lock.
	whole []atomic.Bool

	byteLevel    bool       // words are spelled with byteToChar
	ignoreMerges bool       // a word in the vocabulary is one token, whatever the merges say
	fallback     [256]int32 // ids of <0x00> to <0xFF>, for characters outside the vocabulary
	unknown      string     // the token for a character that has no fallback either; if empty, the character is dropped
	fuseUnknowns bool
	wordByWord   bool      // words can be merged separately
	joins        [256]bool // the bytes that a token has before a space, as in Gemma's ">▁</"; no word ends there
}

type pair struct{ left, right int32 }

type merge struct{ rank, id int32 }

func newBPE(s modelSpec, byteLevel bool) *bpe {
	m := &bpe{
		ids: s.Vocab.ids, whole: make([]atomic.Bool, len(s.Vocab.spellings)), fallback: s.fallbackTokens(),
		byteLevel: byteLevel, ignoreMerges: s.IgnoreMerges, unknown: s.Unknown, fuseUnknowns: s.FuseUnknown,
	}
	for r := range m.chars {
		m.chars[r] = m.id(utf8.AppendRune(nil, rune(r)))
	}
	m.wordByWord = !byteLevel && !s.IgnoreMerges && s.Unknown != "" && m.id([]byte(metaspace)) != noToken &&
		!slices.ContainsFunc(s.Vocab.spellings, m.joinsStandIn)
	for _, spelling := range s.Vocab.spellings {
		for m.wordByWord && m.firstWord(spelling) != spelling {
			m.joins[spelling[len(m.firstWord(spelling))-1]] = true
		}
	}
	return m
}

// metaspace is how SentencePiece writes a space.
const metaspace = "▁"

// joinsStandIn reports whether a token may join a space to the unknown token or a fallback byte, which can stand for
// any character.
func (m *bpe) joinsStandIn(spelling string) bool {
	return strings.Contains(spelling, metaspace) &&
		(strings.Contains(spelling, m.unknown+metaspace) || strings.Contains(spelling, "<0x"))
}

// firstWord returns text up to the first space that follows something else, to which no token joins it.
func (m *bpe) firstWord(text string) string {
	for at := 1; at < len(text); at++ {
		if strings.HasPrefix(text[at:], metaspace) && !m.joins[text[at-1]] && !strings.HasSuffix(text[:at], metaspace) {
			return text[:at]
		}
	}
	return text
}

// appendWords appends the tokens of text, and may stop once there are more than limit ids. A SentencePiece pipeline
// doesn't split its text, but merging word by word is several times faster, so that is done where the result is the same.
func (m *bpe) appendWords(ids []int32, text string, w *word, limit int) (_ []int32, err error) {
	if !m.wordByWord {
		return m.appendWord(ids, text, w, limit)
	}
	for text != "" && err == nil && len(ids) <= limit {
		first := m.firstWord(text)
		ids, err = m.appendWord(ids, first, w, limit)
		text = text[len(first):]
	}
	return ids, err
}

func (m *bpe) id(spelling []byte) int32 {
	if id, ok := m.ids[string(spelling)]; ok {
		return id
	}
	return noToken
}

// readMerges streams the list, to avoid allocating hundreds of thousands of strings that are needed only as ids.
func (m *bpe) readMerges(list jsontext.Value) error {
	m.merges = make(map[pair]merge, len(m.ids))
	d := jsontext.NewDecoder(bytes.NewBuffer(list))
	if _, err := d.ReadToken(); err != nil {
		return damaged(err)
	}
	var joined []byte
	for rank := int32(0); d.PeekKind() != ']'; rank++ {
		var cut int
		var err error
		if joined, cut, err = readMerge(d, joined[:0]); err != nil {
			return damaged(fmt.Errorf("merge %d: %w", rank, err))
		}
		left, right, id := m.id(joined[:cut]), m.id(joined[cut:]), m.id(joined)
		if left == noToken || right == noToken || id == noToken {
			return damaged(fmt.Errorf("the merge of %q and %q needs a token that the vocab lacks", joined[:cut], joined[cut:]))
		}
		m.merges[pair{left, right}] = merge{rank, id}
	}
	return nil
}

// readMerge reads "a b" or ["a", "b"] into the empty buffer as ab, and says where b starts.
func readMerge(d *jsontext.Decoder, buffer []byte) (joined []byte, cut int, err error) {
	if d.PeekKind() != '[' {
		if joined, err = appendString(d, buffer); err != nil {
			return nil, 0, err
		}
		if cut = bytes.IndexByte(joined, ' '); cut < 0 {
			return nil, 0, fmt.Errorf("%q is not two tokens", joined)
		}
		return append(joined[:cut], joined[cut+1:]...), cut, nil
	}
	if _, err = d.ReadToken(); err != nil {
		return nil, 0, err
	}
	if joined, err = appendString(d, buffer); err != nil {
		return nil, 0, err
	}
	cut = len(joined)
	if joined, err = appendString(d, joined); err != nil {
		return nil, 0, err
	}
	if d.PeekKind() != ']' {
		return nil, 0, errors.New("it has more than two tokens")
	}
	_, err = d.ReadToken()
	return joined, cut, err
}

// appendWord appends the tokens of text, using w as scratch space.
func (m *bpe) appendWord(ids []int32, text string, w *word, limit int) ([]int32, error) {
	if known, ok := w.cache.word(text); ok {
		return append(ids, known...), w.meter.Spend(wordSteps + len(known)*scanSteps)
	}
	if err := w.begin(text); err != nil {
		return nil, err
	}
	w.reset(text, m.byteLevel)
	id := m.id(w.spelling)
	if id != noToken && (m.ignoreMerges || m.whole[id].Load()) {
		return append(ids, id), nil
	}
	if err := m.addCharacters(w); err != nil {
		return nil, err
	}
	start := len(ids)
	ids, err := w.appendMerged(ids, m.merges, firstWindow, limit)
	switch {
	case err != nil:
		return nil, err
	case len(ids) == start+1 && ids[start] == id:
		m.whole[id].Store(true)
	case len(ids) <= limit:
		w.cache.keepWord(text, ids[start:])
	}
	return ids, nil
}

// addCharacters gives w the ids that merging starts from.
func (m *bpe) addCharacters(w *word) error {
	// An unknown token is added only at the next known character, so that a run of them can fuse. Fallback bytes in
	// between therefore come first, as in the tokenizers library.
	waiting := int32(noToken)
	for rest := w.spelling; len(rest) > 0; {
		r, size := utf8.DecodeRune(rest)
		character := rest[:size]
		rest = rest[size:]
		var id int32
		if r < alphabetEnd {
			id = m.chars[r]
		} else if err := w.meter.Spend(2 * lookupSteps); err != nil {
			return err
		} else {
			id = m.id(character)
		}
		if id != noToken {
			w.add(waiting)
			w.add(id)
			waiting = noToken
			continue
		}
		if m.addFallback(w, character) || m.unknown == "" {
			continue
		}
		if !m.fuseUnknowns {
			w.add(waiting)
		}
		var known bool
		if waiting, known = m.ids[m.unknown]; !known {
			return fmt.Errorf("the text needs the unk_token %q, which the vocabulary lacks", m.unknown)
		}
	}
	w.add(waiting)
	return nil
}

// addFallback adds the character as bytes, if each of them has a token.
func (m *bpe) addFallback(w *word, character []byte) bool {
	if slices.ContainsFunc(character, func(b byte) bool { return m.fallback[b] == noToken }) {
		return false
	}
	for _, b := range character {
		w.add(m.fallback[b])
	}
	return true
}
