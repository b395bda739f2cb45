package tokenizer

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/meter"
)

func TestScannersMatchTheirExpressions(t *testing.T) {
	matches := func(p pattern, text string) (found []span) {
		if err := p(meter.New(0), text, func(start, end int) error { found = append(found, span{start, end}); return nil }); err != nil {
			t.Fatal(err)
		}
		return found
	}
	parts := strings.Split("' ' s S ſ t re RE ve m ll lL l d a A É ǅ ʰ ª é 漢 1 23 ½ ٣ . - / 🦊 \u0301 \u093e \u200b \x00 \x1c \ufffd", " ")
	parts = append(parts, " ", " ", " ", "\t", "\n", "\r", "\v", "\u0085", "\u00a0", "\u2028", "\u3000", "\u180e")
	for expression, scanner := range scanners {
		engine, err := regexPattern(expression)
		if err != nil {
			t.Fatal(err)
		}
		random := rand.New(rand.NewPCG(1, 2))
		for range 5000 {
			text := randomText(random, 12, parts...)
			if got, want := matches(scanner, text), matches(engine, text); !slices.Equal(got, want) {
				t.Fatalf("%s finds %v in %q, and its scanner %v", expression, want, text, got)
			}
		}
	}
}

// Random merges of few letters make the tokens at a window's end depend on what follows.
func TestWindowsGiveTheTokensOfTheWholeWord(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 500 {
		merges := map[pair]merge{}
		for rank := range int32(30) {
			merges[pair{random.Int32N(2 + rank/2), random.Int32N(2 + rank/2)}] = merge{random.Int32N(100)*30 + rank, 2 + rank}
		}
		w := word{meter: meter.New(0)}
		for len(w.characters) < 300 {
			w.characters = append(w.characters, slices.Repeat([]int32{random.Int32N(2)}, 1+random.IntN(1+random.IntN(40)))...)
		}
		want := testutil.Must(w.appendMerged(nil, merges, len(w.characters), math.MaxInt))
		for _, window := range []int{2, 4, 9, 16, 50} {
			if got := testutil.Must(w.appendMerged(nil, merges, window, math.MaxInt)); !slices.Equal(got, want) {
				t.Fatalf("windows of %d make %v of %v, want %v", window, got, w.characters, want)
			}
		}
	}
}

func checkCache(t *testing.T, tok *Tokenizer, cache *Cache, text string) {
	t.Helper()
	if got, err := tok.Encode(t.Context(), text, EncodeOptions{Cache: cache}); err != nil || !slices.Equal(got, encode(t, tok, text)) {
		t.Fatalf("with a cache, %q is %q, %v", text, show(tok, got), err)
	}
}

func TestACacheChangesNothing(t *testing.T) {
	sketches := []sketch{byteLevelSketch("i h", "hi ", ". h"), sentencePieceSketch()}
	for _, preTokenizer := range []string{"", `{"type": "ByteLevel"}`, `{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}`} {
		other := sketches[0]
		other.preTokenizer, other.merges = preTokenizer, []string{"i Ġ"}
		sketches = append(sketches, other)
	}
	random := rand.New(rand.NewPCG(5, 6))
	for _, s := range sketches {
		tok, cache := s.build(t), &Cache{}
		for range 500 {
			checkCache(t, tok, cache, randomText(random, 20, "hi", "h", "i", " ", " ", ".", "\n", "1", "'s", "<s>"))
		}
	}
}

func TestACacheStaysSmall(t *testing.T) {
	live := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	tok := byteLevelSketch().build(t)
	// The first texts differ in a short sentence, and the second are one sentence each.
	for _, unit := range []string{"hi. hi ", "1"} {
		cache, before := &Cache{}, live()
		for i := range 40 {
			if _, err := tok.Encode(t.Context(), strings.Repeat(unit, 100_000/len(unit))+strconv.Itoa(i), EncodeOptions{Cache: cache}); err != nil {
				t.Fatal(err)
			}
		}
		if held := live() - before; held > 2*maxShelfBytes*5/4 || len(cache.sentences.ids) == 0 {
			t.Errorf("%d sentences of %q hold %d bytes", len(cache.sentences.ids), unit, held)
		}
	}
}

var endless = map[string]string{"word": "hi", "words": "hi ", "spaces": " ", "special tokens": "</s>", "digits": "1", "han": "漢"}

func TestLimit(t *testing.T) {
	for _, tok := range []*Tokenizer{byteLevelSketch().build(t), sentencePieceSketch().build(t)} {
		for name, unit := range endless {
			text := strings.Repeat(unit, 10_000)
			want, _ := tok.Encode(t.Context(), text, EncodeOptions{AddSpecial: true})
			if got, err := tok.Encode(t.Context(), text, EncodeOptions{AddSpecial: true, Limit: len(want)}); err != nil || !slices.Equal(got, want) {
				t.Errorf("%s, at the limit: got %d tokens and %v, want %d", name, len(got), err, len(want))
			}
			if _, err := tok.Encode(t.Context(), text, EncodeOptions{AddSpecial: true, Limit: len(want) - 1}); !errors.Is(err, ErrTooLong) {
				t.Errorf("%s, past the limit: got %v", name, err)
			}
			var err error
			text = strings.Repeat(text, 100)
			if n := testutil.AllocatedBy(func() { _, err = tok.Encode(t.Context(), text, EncodeOptions{Limit: 1000}) }); !errors.Is(err, ErrTooLong) || n > 64<<10 {
				t.Errorf("%s, far past the limit: got %v, having allocated %d bytes", name, err, n)
			}
		}
	}
}

func TestALongTextIsCountedInStretches(t *testing.T) {
	long := strings.Repeat("h", 1000)
	s := byteLevelSketch(long) // so length alone settles nothing
	s.normalizer = `{"type": "NFC"}`
	tok, fits := s.build(t), strings.Repeat(long+"\n", 500)
	if ids, err := tok.Encode(t.Context(), fits, EncodeOptions{Limit: 1000}); err != nil || len(ids) != 1000 {
		t.Errorf("got %d tokens and %v", len(ids), err)
	}
	var err error
	marks := strings.Repeat("\u0301\u0323", 4<<20)
	if n := testutil.AllocatedBy(func() { _, err = tok.Encode(t.Context(), marks, EncodeOptions{Limit: 10_000}) }); !errors.Is(err, errMarks) || n > 8<<20 {
		t.Errorf("got %v, having allocated %d bytes", err, n)
	}
}

func TestATextOfLongTokensFitsItsLimit(t *testing.T) {
	digits, spaces := byteLevelSketch("۱۳۹"), sentencePieceSketch()
	digits.preTokenizer = fmt.Sprintf(`{"type": "Sequence", "pretokenizers": [{"type": "Split", "pattern": {"Regex": %q}, "behavior": "Isolated"},
		{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}`, llama3Words)
	spaces.merges = []string{"▁ ▁", "▁▁ ▁▁"}
	for unit, s := range map[string]sketch{"۱۳۹": digits, "▁▁▁▁": spaces} {
		const tokens = 40_000
		if ids, err := s.build(t).Encode(t.Context(), strings.Repeat(unit, tokens), EncodeOptions{Limit: tokens}); err != nil || len(ids) != tokens {
			t.Errorf("%s: got %d tokens and %v", unit, len(ids), err)
		}
	}
}

func TestMemoryIsLinear(t *testing.T) {
	for _, tok := range []*Tokenizer{byteLevelSketch().build(t), sentencePieceSketch().build(t)} {
		for name, unit := range endless {
			usual := strings.Repeat(unit, 6000/len(unit))
			tenfold := strings.Repeat(usual, 10)
			if ratio := float64(testutil.AllocatedBy(func() { encode(t, tok, tenfold) })) / float64(testutil.AllocatedBy(func() { encode(t, tok, usual) })); !(ratio <= 15) {
				t.Errorf("ten times the %s take %.1f times the memory", name, ratio)
			}
		}
	}
}

func TestAStreamMayShowSpecialTokens(t *testing.T) {
	tok := byteLevelSketch().build(t)
	s := tok.NewStream(nil, NewStops([]string{"b"}))
	s.ShowSpecial = true
	if chunks, _ := run(s, encode(t, tok, "a<s>c</s>b"), 0); strings.Join(chunks, "") != "a<s>c</s>" {
		t.Errorf("got %q", chunks)
	}
}

// BenchmarkRefuse reads 16 MiB for a model with a context of 131072 tokens.
func BenchmarkRefuse(b *testing.B) {
	cases := readCases(b)
	units := map[string]string{"prose": cases.Prose, "word": "ab", "spaces": " ", "lines": " \n", "capitals": "A", "marks": "\u0301\u0323"}
	for _, name := range cases.names() {
		b.Run(name, func(b *testing.B) {
			tok := parseReference(b, name)
			for kind, unit := range units {
				text := strings.Repeat(unit, 16<<20/len(unit))
				b.Run(kind, func(b *testing.B) {
					b.ReportAllocs()
					for b.Loop() {
						if _, err := tok.Encode(b.Context(), text, EncodeOptions{Limit: 2 * 131072}); err != nil && !errors.Is(err, ErrTooLong) {
							b.Fatal(err)
						}
					}
				})
			}
		})
	}
}
