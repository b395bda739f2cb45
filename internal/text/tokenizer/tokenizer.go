// Package tokenizer encodes and decodes text with the pipeline of a Hugging Face tokenizer.json.
//
// [Load] reads that file (load.go, steps.go) or vocab.txt, and those beside it (config.go, overrides.go, classes.go).
// Encoding then goes through added.go, normalizer.go (with bert.go and precompiled.go), pretokenizer.go (with pattern.go
// and scan.go), one model of bpe.go (with word.go), wordpiece.go and unigram.go, and postprocessor.go.
// limits.go has its prices, and the limits on the file.
// Decoding looks each id up in pieces.go's table, and a [Stream] does so token by token, watching for stop words.
//
// A token's spelling is its text in tokenizer.json. A control token is an added token that users must not be able to
// write, such as one that opens a turn: its spelling is ordinary text in a plain [Part].
package tokenizer

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/meter"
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
	splitsAtSpaces   bool // see preTokenizerChain.splitsAtSpaces
	model            wordModel
	bpe              *bpe    // the model, if it is BPE; only that is slow enough to need a [Cache]
	prefix, suffix   []int32 // what the post-processor puts around the text
	pair             Pair
	lossy            bool // see [Tokenizer.Lossy]

	decoder decoder
	pieces  pieceTable

	added     []addedToken
	spellings addedMatcher // of all added tokens, before normalization
	control   idSet
	named     map[string]string // spellings by role, such as "eos_token"
	eos       int32
}

// EncodeOptions adjusts Encode.
type EncodeOptions struct {
	// AddSpecial adds the tokens that the model expects around raw text, usually a BOS. A rendered
	// chat template already has them.
	AddSpecial bool
	// Limit, unless it is 0, stops encoding with [ErrTooLong] as soon as the text is known to have more tokens.
	Limit int
	// Cache, if it is not nil, speeds up texts that overlap earlier ones. It does not change the result.
	Cache *Cache
}

// ErrTooLong reports a text of more tokens than [EncodeOptions.Limit].
var ErrTooLong = errors.New("the text has too many tokens")

// Lossy reports whether one token may stand for any amount of text, as with WordPiece, which drops white space and has
// one token for an unknown word. The lengths of tokens' pieces then say nothing about that of their text.
func (t *Tokenizer) Lossy() bool { return t.lossy }

// MaxBytes bounds the length of a text of so many tokens. It is [math.MaxInt] if t is lossy. Otherwise it assumes, as
// holds for real vocabularies, that no character is dropped and no run of characters fuses into one unknown token.
func (t *Tokenizer) MaxBytes(tokens int) int {
	const shrinkage = 4 // NFKC can make one byte of four
	if t.lossy {
		return math.MaxInt
	}
	if len(t.normalizers) > 0 {
		return tokens * t.pieces.longest * shrinkage
	}
	return tokens * t.pieces.longest
}

// WordTokens is how many tokens a part of a word can have, when the whole word is one unknown token for being too long.
func (t *Tokenizer) WordTokens() int {
	if m, ok := t.model.(*wordPiece); ok {
		return m.maxCharacters
	}
	return 0
}

// ValidText replaces each run of bytes that is not UTF-8 with one U+FFFD, as Encode does.
func ValidText(text string) string {
	if utf8.ValidString(text) { // several times faster than the repair's own scan
		return text
	}
	return strings.ToValidUTF8(text, replacement)
}

// Encode returns the ids of text, in which a special token's spelling stands for that token.
// A run of bytes that is not UTF-8 counts as one U+FFFD. The work is charged to the [meter.Meter] of ctx.
func (t *Tokenizer) Encode(ctx context.Context, text string, o EncodeOptions) ([]int32, error) {
	return t.encode(ctx, ValidText(text), nil, o)
}

func (t *Tokenizer) encode(ctx context.Context, text string, plain spans, o EncodeOptions) ([]int32, error) {
	likelyTokens := len(text) / 4
	if o.Limit > 0 {
		likelyTokens = 0 // the text may be far longer than its caller wants
	}
	_, m := meter.Of(ctx, likelyTokens)
	if o.Limit > 0 && t.surelyExceeds(m, text, plain, o.Limit) {
		return nil, ErrTooLong
	}
	e := t.newEncoding(m, plain, cmp.Or(o.Limit, math.MaxInt), o.Cache)
	e.ids = make([]int32, 0, min(len(text)/3, e.limit)+len(t.prefix)+len(t.suffix))
	if o.AddSpecial {
		e.ids = append(e.ids, t.prefix...)
	}
	if err := e.add(segment{text: text, first: true}); err != nil {
		return nil, err
	}
	if o.AddSpecial {
		e.ids = append(e.ids, t.suffix...)
	}
	return e.ids, e.checkLimit()
}

// surelyExceeds reports whether text certainly has more than limit tokens. It counts a long text in chunks, because a
// normalizer or a pattern would read the whole text before the first token came out.
func (t *Tokenizer) surelyExceeds(m *meter.Meter, text string, plain spans, limit int) bool {
	const chunk = 64 << 10
	margin := t.pieces.longest + 64 + 2*t.WordTokens() // more than the tokens that a cut between chunks can add
	if len(text) > t.MaxBytes(limit) {
		return true
	}
	if len(text) <= 4*limit+chunk {
		return false
	}
	e, whole, tokens := t.newEncoding(m, plain, math.MaxInt, &Cache{}), segment{text: text, first: true}, 0
	for start, end := 0, 0; start < len(text) && tokens <= limit; start = end {
		end = start + cutNear(text[start:], chunk)
		if e.ids = e.ids[:0]; e.add(whole.slice(start, end)) != nil {
			return false // encoding will report it
		}
		tokens += len(e.ids) - margin
		if len(text) <= 8*limit && tokens*len(text) < limit*end { // it is likely to fit, so don't encode it twice
			return false
		}
	}
	return tokens > limit
}

// cutNear returns an offset near n that splits neither a character nor a group of three digits. Some patterns take
// digits in threes, so a cut inside a group would regroup the rest of the number.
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
		if token, _ := tokens.longest(spelling, len(spelling)); token != nil && token.Content == spelling {
			return token.id, true
		}
	}
	return noToken, false
}

// SpecialTokens returns the spellings of bos_token, eos_token and the like, for chat templates.
func (t *Tokenizer) SpecialTokens() map[string]string { return maps.Clone(t.named) }

// segment is a piece of the input that no token crosses.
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
	meter *meter.Meter
	plain spans
	ids   []int32
	limit int
	word  word
	// addWords passes a segment through the pre-tokenizers, depth first, so that the words of a long
	// text are never all held at once.
	addWords func(segment) error
}

func (t *Tokenizer) newEncoding(m *meter.Meter, plain spans, limit int, cache *Cache) *encoding {
	e := &encoding{Tokenizer: t, meter: m, plain: plain, limit: limit}
	if t.bpe == nil {
		cache = nil
	}
	e.word.meter, e.word.cache, e.word.control = m, cache, t.control
	e.addWords = e.addWord
	if cache != nil && t.bpe.wordByWord {
		e.addWords = e.withCache(cache, metaspace, e.addWords)
	}
	for _, stage := range slices.Backward(t.preTokenizers) {
		next := e.addWords
		e.addWords = func(s segment) error { return stage(m, s, next) }
	}
	if cache != nil && t.splitsAtSpaces && !t.bpe.wordByWord {
		e.addWords = e.withCache(cache, " ", e.addWords)
	}
	return e
}

func (e *encoding) add(s segment) error {
	if err := e.meter.Spend(len(s.text) * copySteps); err != nil {
		return err
	}
	return e.rawTokens.split(e.meter, s, e.plain, e.addToken, e.addRaw)
}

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
	text, err := normalize(e.meter, e.normalizers, s.text)
	if err != nil {
		return err
	}
	plain := e.plain
	if text != s.text && len(e.normalizedTokens.tokens) > 0 {
		if plain, err = plain.normalized(e.meter, s, e.normalizers); err != nil {
			return err
		}
	}
	s.text = text
	return e.normalizedTokens.split(e.meter, s, plain, e.addToken, e.addWords)
}

func (e *encoding) addWord(s segment) (err error) {
	if e.ids, err = e.model.appendWords(e.ids, s.text, &e.word, e.limit); err != nil {
		return err
	}
	return e.checkLimit()
}
