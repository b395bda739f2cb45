// Package tokenizer turns text into token ids and back, as the BPE pipeline in a Hugging Face
// tokenizer.json describes, and decodes a reply token by token while watching for stop words.
package tokenizer

import (
	"fmt"
	"maps"
	"strings"
)

const (
	noToken     = -1
	replacement = "\uFFFD"
)

// Tokenizer is safe for concurrent use. Its fields are in the order that text
// passes through them.
type Tokenizer struct {
	rawTokens        addedMatcher // found in the text as given
	normalizers      []normalizer
	normalizedTokens addedMatcher // found in the normalized text
	preTokenizers    []preTokenizer
	model            *bpe
	prefix, suffix   []int32 // what the post-processor puts around the text

	decoder decoder
	pieces  pieceTable

	named map[string]string // spellings by role, such as "eos_token"
	eos   int32
}

// EncodeOptions adjusts Encode.
type EncodeOptions struct {
	// AddSpecial adds the tokens that the model expects around raw text, usually a BOS. A rendered
	// chat template already has them.
	AddSpecial bool
}

// Encode returns the ids of text, in which a special token's spelling stands for that token.
// A run of bytes that is not UTF-8 counts as one U+FFFD.
func (t *Tokenizer) Encode(text string, o EncodeOptions) ([]int32, error) {
	return t.encode(strings.ToValidUTF8(text, replacement), nil, o)
}

func (t *Tokenizer) encode(text string, plain spans, o EncodeOptions) ([]int32, error) {
	e := encoding{Tokenizer: t, plain: plain, ids: make([]int32, 0, len(text)/4+len(t.prefix)+len(t.suffix))}
	if o.AddSpecial {
		e.ids = append(e.ids, t.prefix...)
	}
	if err := t.rawTokens.split(segment{text: text, first: true}, plain, e.addToken, e.addRaw); err != nil {
		return nil, fmt.Errorf("tokenizing: %w", err)
	}
	if o.AddSpecial {
		e.ids = append(e.ids, t.suffix...)
	}
	return e.ids, nil
}

// Surround returns the tokens that EncodeOptions.AddSpecial puts before and after a text. The
// caller must not change them.
func (t *Tokenizer) Surround() (before, after []int32) { return t.prefix, t.suffix }

// BOS returns the token that EncodeOptions.AddSpecial puts first, if there is one.
func (t *Tokenizer) BOS() (int32, bool) {
	if len(t.prefix) == 0 {
		return noToken, false
	}
	return t.prefix[0], true
}

// EOS returns the eos_token of the tokenizer's configuration, if there is one.
func (t *Tokenizer) EOS() (int32, bool) { return t.eos, t.eos != noToken }

// SpecialTokens returns the spellings of bos_token, eos_token and the like, for chat templates.
func (t *Tokenizer) SpecialTokens() map[string]string { return maps.Clone(t.named) }

// segment is a stretch of text that no token crosses.
type segment struct {
	text   string
	first  bool // it starts the whole input
	offset int  // where it starts in the text that it was sliced from
}

func (s segment) slice(start, end int) segment {
	return segment{s.text[start:end], s.first && start == 0, s.offset + start}
}

// encoding is the state of one call to Encode.
type encoding struct {
	*Tokenizer
	plain spans
	ids   []int32
	word  word
}

func (e *encoding) addToken(id int32) { e.ids = append(e.ids, id) }

func (e *encoding) addRaw(s segment) error {
	text, err := normalize(e.normalizers, s.text)
	if err != nil {
		return err
	}
	plain := e.plain
	if text != s.text && len(e.normalizedTokens.tokens) > 0 {
		if plain, err = plain.normalized(s, e.normalizers); err != nil {
			return err
		}
	}
	s.text = text
	return e.normalizedTokens.split(s, plain, e.addToken, func(s segment) error {
		return e.addSplit(s, e.preTokenizers)
	})
}

// addSplit passes s through the remaining pre-tokenizers, depth first, so that the words of a long
// text are never all held at once.
func (e *encoding) addSplit(s segment, remaining []preTokenizer) (err error) {
	if len(remaining) == 0 {
		e.ids, err = e.model.appendWords(e.ids, s.text, &e.word)
		return err
	}
	return remaining[0](s, func(s segment) error { return e.addSplit(s, remaining[1:]) })
}
