package tokenizer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/unicode/norm"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/meter"
)

func sequence(key, step string, n int) string {
	return fmt.Sprintf(`{"type": "Sequence", %q: [%s]}`, key, strings.Join(slices.Repeat([]string{step}, n), ","))
}

const doubling = `{"type": "Replace", "pattern": {"String": "h"}, "content": "hh"}`

func TestFilesPastALimitAreRefused(t *testing.T) {
	for want, edit := range map[string]func(*sketch){
		"limit of 64 members":   func(s *sketch) { s.normalizer = sequence("normalizers", `{"type": "NFC"}`, 65) },
		"the decoder lengthens": func(s *sketch) { s.decoder = sequence("decoders", doubling, 60) },
		"limit of 1024 bytes":   func(s *sketch) { s.tokens = append(s.tokens, strings.Repeat("h", 1025)) },
		"limit of 1024 tokens": func(s *sketch) {
			s.postProcessor = strings.Replace(bosTemplate, "[0]", "["+strings.Repeat("0,", 1024)+"0]", 1)
		},
		"limit of 16384 bytes": func(s *sketch) {
			s.normalizer = sequence("normalizers", `{"type": "Replace", "pattern": {"Regex": "`+strings.Repeat("h", 9000)+`"}}`, 2)
		},
		"of one character": func(s *sketch) { s.preTokenizer = `{"type": "Metaspace", "replacement": "  "}` },
		`the added token "h": `: func(s *sketch) {
			s.added, s.normalizer = `[{"content": "h", "normalized": true}]`, sequence("normalizers", doubling, 60)
		},
	} {
		s := byteLevelSketch()
		edit(&s)
		_, err := parse(s.json(t), config{})
		testutil.ErrorContains(t, err, want)
	}
}

// Each of these takes far more steps than it has, whichever stage does the work.
func TestEveryStageIsMetered(t *testing.T) {
	hs, backtracks := strings.Repeat("h", 50_000), `{"Regex": "(?:h|hh?)+i"}`
	for name, c := range map[string]struct {
		edit func(*sketch)
		text string
	}{
		"split": {func(s *sketch) {
			s.preTokenizer = `{"type": "Split", "behavior": "Isolated", "pattern": ` + backtracks + `}`
		}, hs[:100]},
		"replace":      {func(s *sketch) { s.normalizer = `{"type": "Replace", "content": "", "pattern": ` + backtracks + `}` }, hs[:100]},
		"added tokens": {func(s *sketch) { s.added = `[{"content": "` + hs[:1000] + `i"}]` }, hs},
		"marks":        {func(s *sketch) { s.normalizer = `{"type": "NFC"}` }, strings.Repeat("h"+strings.Repeat("\u0301\u0323", 100), 200)},
		"one word":     {func(*sketch) {}, strings.Repeat("hi", 1<<20)},
		"words":        {func(*sketch) {}, strings.Repeat("hihi ", 1<<20)},
	} {
		s := byteLevelSketch()
		c.edit(&s)
		tok := s.build(t)
		_, err := tok.Encode(meter.WithLimit(20e6).Attach(t.Context()), c.text, EncodeOptions{})
		testutil.ErrorContains(t, err, "limit of 20 million steps")

		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := tok.Encode(ctx, c.text, EncodeOptions{}); !errors.Is(err, context.Canceled) {
			t.Errorf("%s, cancelled: got %v", name, err)
		}
	}
}

func TestStretchesNormalizeAsTheWholeText(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	parts := []string{"e", "\u0301", "\u0323", "\u1112", "\u1161", "\u11ab", "ㅎ", "ㅏ", "ｶ", "\uff9e", "\u0b47", "\u0b3e", "\u0f73", "ﬁ", "é", "<", "\u0338"}
	for form, decomposed := range map[norm.Form]norm.Form{norm.NFC: norm.NFD, norm.NFD: norm.NFD, norm.NFKC: norm.NFKD, norm.NFKD: norm.NFKD} {
		for range 500 {
			text := strings.Repeat(" ", stretchBytes-random.IntN(12)) + randomText(random, 10, parts...)
			if got := testutil.Must(unicodeForm(form, decomposed)(meter.New(0), text)); got != form.String(text) {
				t.Fatalf("form %d makes %+q of %+q", form, strings.TrimSpace(got), strings.TrimSpace(text))
			}
		}
	}
}

func TestLongWordsAreCached(t *testing.T) {
	tok, cache := byteLevelSketch().build(t), &Cache{}
	steps := func(text string) int {
		ctx, m := meter.Of(t.Context(), 0)
		testutil.Equal(t, testutil.Must(tok.Encode(ctx, text, EncodeOptions{Cache: cache})), encode(t, tok, text))
		return m.Spent()
	}
	word := strings.Repeat("hi", 1000)
	if first, second := steps("1"+word), steps("2"+word); second > first/4 {
		t.Errorf("the word takes %d steps, and then %d", first, second)
	}
}

func TestATokenThatHoldsASpaceJoinsOnlyItsOwnWords(t *testing.T) {
	for merge, wordByWord := range map[string]bool{"> ▁": true, "i ▁": true, "漢 ▁hi": true, "<0x31> ▁": false, "<unk> ▁": false} {
		s := sentencePieceSketch(">", "漢")
		s.merges = append([]string{merge, "▁ ▁"}, s.merges...)
		s.model["byte_fallback"] = !strings.HasPrefix(merge, "<unk>")
		tok, unsplit, cache := s.build(t), s.build(t), &Cache{}
		testutil.Equal(t, tok.bpe.wordByWord, wordByWord, merge)
		unsplit.bpe.wordByWord = false
		random := rand.New(rand.NewPCG(9, 10))
		for range 500 {
			text := randomText(random, 20, "hi", "h", "i", " ", " ", ">", "漢", ".", "1")
			testutil.Equal(t, encode(t, tok, text), encode(t, unsplit, text), text)
			checkCache(t, tok, cache, text)
		}
	}
}

func TestSpelledFindsNestedTokens(t *testing.T) {
	s := byteLevelSketch()
	s.added = `[{"content": "a"}, {"content": "aa"}, {"content": "aab"}, {"content": "ab"}, {"content": "aaa"}]`
	testutil.Equal(t, testutil.Must(s.build(t).Spelled(t.Context(), "aab aab")), map[string]bool{"a": true, "aa": true, "aab": true, "ab": true})
}
