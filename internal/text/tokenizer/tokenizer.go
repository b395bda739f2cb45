// Package tokenizer turns text into token ids and back, as the BPE pipeline in a Hugging Face
// tokenizer.json describes, and decodes a reply token by token while watching for stop words.
package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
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
	seams            bool // the pre-tokenizers treat the two sides of a letter and a space apart
	model            *bpe
	prefix, suffix   []int32 // what the post-processor puts around the text

	decoder decoder
	pieces  pieceTable

	added   []addedToken
	control map[int32]bool
	named   map[string]string // spellings by role, such as "eos_token"
	eos     int32
}

// EncodeOptions adjusts Encode.
type EncodeOptions struct {
	// AddSpecial adds the tokens that the model expects around raw text, usually a BOS. A rendered
	// chat template already has them.
	AddSpecial bool
	// Limit, unless it is 0, fails a text of more tokens with [ErrTooLong], and soon.
	Limit int
	// Cache, if it is not nil, saves work and changes nothing.
	Cache *Cache
}

// ErrTooLong reports a text of more tokens than [EncodeOptions.Limit].
var ErrTooLong = errors.New("the text has too many tokens")

// MaxBytes is the longest text that so many tokens can stand for. It is meant for real
// vocabularies, which neither drop characters nor make one unknown token of a run.
func (t *Tokenizer) MaxBytes(tokens int) int {
	const shrinkage = 4 // NFKC can make one byte of four
	if len(t.normalizers) > 0 {
		return tokens * t.pieces.longest * shrinkage
	}
	return tokens * t.pieces.longest
}

// ValidText makes one U+FFFD of each run of bytes that is not UTF-8, as Encode does.
func ValidText(text string) string {
	if utf8.ValidString(text) { // several times faster than the repair's own scan
		return text
	}
	return strings.ToValidUTF8(text, replacement)
}

// Encode returns the ids of text, in which a special token's spelling stands for that token.
// A run of bytes that is not UTF-8 counts as one U+FFFD.
func (t *Tokenizer) Encode(text string, o EncodeOptions) ([]int32, error) {
	return t.encode(ValidText(text), nil, o)
}

func (t *Tokenizer) encode(text string, plain spans, o EncodeOptions) ([]int32, error) {
	if o.Limit > 0 && t.surelyExceeds(text, plain, o.Limit) {
		return nil, ErrTooLong
	}
	e := t.newEncoding(plain, cmp.Or(o.Limit, math.MaxInt), o.Cache)
	e.ids = make([]int32, 0, min(len(text)/3, e.limit)+len(t.prefix)+len(t.suffix))
	if o.AddSpecial {
		e.ids = append(e.ids, t.prefix...)
	}
	if err := e.add(segment{text: text, first: true}); err != nil {
		return nil, fmt.Errorf("tokenizing: %w", err)
	}
	if o.AddSpecial {
		e.ids = append(e.ids, t.suffix...)
	}
	return e.ids, e.checkLimit()
}

// surelyExceeds counts a long text a stretch at a time, since normalizing and splitting it would
// read all of it before they gave a token.
func (t *Tokenizer) surelyExceeds(text string, plain spans, limit int) bool {
	const stretch = 64 << 10
	margin := t.pieces.longest + 64 // more tokens than a cut adds
	if len(text) > t.MaxBytes(limit) {
		return true
	}
	if len(text) <= 4*limit+stretch {
		return false
	}
	e, whole, tokens := t.newEncoding(plain, math.MaxInt, &Cache{}), segment{text: text, first: true}, 0
	for start, end := 0, 0; start < len(text) && tokens <= limit; start = end {
		end = start + cutNear(text[start:], stretch)
		if e.ids = e.ids[:0]; e.add(whole.slice(start, end)) != nil {
			return false // encoding will report it
		}
		tokens += len(e.ids) - margin
	}
	return tokens > limit
}

// cutNear finds a place about n bytes into text that splits no character, nor any three digits that
// a pattern may keep together: that would regroup the whole rest of their number.
func cutNear(text string, n int) int {
	for n < len(text) && !utf8.RuneStart(text[n]) {
		n++
	}
	if n >= len(text) {
		return len(text)
	}
	number := text[len(strings.TrimRightFunc(text[:n], unicode.IsNumber)):n]
	for range utf8.RuneCountInString(number) % 3 {
		_, size := utf8.DecodeLastRuneInString(text[:n])
		n -= size
	}
	return n
}

// SpecialAffixes returns the tokens that EncodeOptions.AddSpecial puts before and after a text. The
// caller must not change them.
func (t *Tokenizer) SpecialAffixes() (before, after []int32) { return t.prefix, t.suffix }

// BOS returns the token that EncodeOptions.AddSpecial puts first, if there is one.
func (t *Tokenizer) BOS() (int32, bool) {
	if len(t.prefix) == 0 {
		return noToken, false
	}
	return t.prefix[0], true
}

// EOS returns the eos_token of the tokenizer's configuration, if there is one.
func (t *Tokenizer) EOS() (int32, bool) { return t.eos, t.eos != noToken }

// AddedToken returns the id of an added token, special or not, that has this spelling.
func (t *Tokenizer) AddedToken(spelling string) (int32, bool) {
	for _, tokens := range []*addedMatcher{&t.rawTokens, &t.normalizedTokens} {
		if token := tokens.longest(spelling, len(spelling)); token != nil && token.Content == spelling {
			return token.id, true
		}
	}
	return noToken, false
}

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
	limit int
	word  word
	// addWords passes a segment through the pre-tokenizers, depth first, so that the words of a long
	// text are never all held at once.
	addWords func(segment) error
}

func (t *Tokenizer) newEncoding(plain spans, limit int, cache *Cache) *encoding {
	e := &encoding{Tokenizer: t, plain: plain, limit: limit}
	e.addWords = e.addWord
	if cache != nil && t.model.spaceSplits {
		e.addWords = e.remembering(cache, metaspace, e.addWords)
	}
	for _, stage := range slices.Backward(t.preTokenizers) {
		next := e.addWords
		e.addWords = func(s segment) error { return stage(s, next) }
	}
	if cache != nil && t.seams && !t.model.spaceSplits {
		e.addWords = e.remembering(cache, " ", e.addWords)
	}
	return e
}

func (e *encoding) add(s segment) error { return e.rawTokens.split(s, e.plain, e.addToken, e.addRaw) }

func (e *encoding) checkLimit() error {
	if len(e.ids) > e.limit {
		return ErrTooLong
	}
	return nil
}

func (e *encoding) addToken(id int32) error {
	e.ids = append(e.ids, id)
	return e.checkLimit()
}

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
	return e.normalizedTokens.split(s, plain, e.addToken, e.addWords)
}

func (e *encoding) addWord(s segment) (err error) {
	if e.ids, err = e.model.appendWords(e.ids, s.text, &e.word, e.limit); err != nil {
		return err
	}
	return e.checkLimit()
}
