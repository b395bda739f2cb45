package eval

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/quantize/corpus"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

func prose(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile(fixture.Testdata(t, "prose.txt"))
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func mustRun(t *testing.T, text string, subject Subject, o Options) Report {
	t.Helper()
	report, err := Run(ref.New(), corpus.Of(text), subject, o)
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func loss(r Report) float64 { return float64(r.Tokens) * math.Log(r.Perplexity) }

func TestPerplexityMatchesTransformers(t *testing.T) {
	for _, name := range []string{"llama", "gpt2"} {
		var want struct {
			PromptLength int       `json:"prompt_length"`
			Logprobs     []float64 `json:"logprobs"`
		}
		fixture.ReadJSON(t, fixture.Testdata(t, "reference", "tiny-"+name+".json"), &want)
		n, sum := want.PromptLength-1, 0.0
		for _, logprob := range want.Logprobs[:n] {
			sum -= logprob
		}
		got := mustRun(t, prose(t), Subject{Dir: fixture.Tiny(t, name)}, Options{MaxTokens: n})
		if got.Tokens != n || got.Window != 64 || got.Against != nil || !(math.Abs(loss(got)-sum)/float64(n) <= 0.005) {
			t.Errorf("%s: got %+v, want a perplexity of %v", name, got, math.Exp(sum/float64(n)))
		}
	}
}

// A window is longer than a step, and each must score as if it were a text of its own.
func TestWindowsStartAfresh(t *testing.T) {
	const window = stepRows + 7
	for _, name := range []string{"llama", "gpt2"} {
		subject := Subject{Dir: fixture.Tiny(t, name)}
		read, err := tokenize(corpus.Of(prose(t)), subject.Dir, math.MaxInt)
		hasBOS := read.bos != nil
		if err != nil || hasBOS != (name == "llama") {
			t.Fatalf("%s: BOS %v, error %v", name, hasBOS, err)
		}
		tokens := read.documents[0]
		want := 0.0
		for _, span := range [][2]int{{0, window}, {window, 2 * window}, {2 * window, 2*window + 5}} {
			alone := slices.Clone(tokens[span[0] : span[1]+1])
			if hasBOS {
				alone[0] = tokens[0]
			}
			want += lossTokenByToken(t, subject, alone)
		}
		var progress []int
		got := mustRun(t, prose(t), subject, Options{Window: window, MaxTokens: 2*window + 5,
			OnWindow: func(done, _ int) { progress = append(progress, done) }})
		if !(math.Abs(loss(got)-want) <= 1e-2) || !slices.Equal(progress, []int{window, 2 * window, 2*window + 5}) {
			t.Errorf("%s: loss %v, want %v; progress %v", name, loss(got), want, progress)
		}
	}
}

func lossTokenByToken(t *testing.T, subject Subject, tokens []int32) float64 {
	s, err := newScorer(ref.New(), subject, len(tokens))
	if err != nil {
		t.Fatal(err)
	}
	sum := 0.0
	for i, next := range tokens[1:] {
		rows, err := s.logits(tokens[i:i+1], i)
		if err != nil {
			t.Fatal(err)
		}
		sum -= newDistribution(rows[0]).logprob(int(next))
	}
	return sum
}

func TestEveryTokenIsScored(t *testing.T) {
	dir, text := fixture.Tiny(t, "llama"), strings.Repeat("Water runs downhill. ", 9)
	vocabulary, err := tokenizer.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	tokens, _ := vocabulary.Encode(t.Context(), text, tokenizer.EncodeOptions{})
	for _, limit := range []int{0, len(tokens), len(tokens) + 1, math.MaxInt} {
		if got := mustRun(t, text, Subject{Dir: dir}, Options{MaxTokens: limit}); got.Tokens != len(tokens) {
			t.Errorf("with a limit of %d: scored %d of %d", limit, got.Tokens, len(tokens))
		}
	}
}

func TestComparison(t *testing.T) {
	exact := Subject{Dir: fixture.Tiny(t, "llama")}
	o := Options{Against: &exact, MaxTokens: 100}
	same := mustRun(t, prose(t), exact, o)
	if *same.Against != (Comparison{Perplexity: same.Perplexity, KL: 0, Agreement: 1}) {
		t.Errorf("against itself: %+v", same.Against)
	}
	rounded := mustRun(t, prose(t), Subject{Dir: exact.Dir, Format: kernels.Int8}, o)
	if c := rounded.Against; c.Perplexity != same.Perplexity || rounded.Perplexity == same.Perplexity || c.KL <= 0 || !(c.KL <= 0.05) || !(c.Agreement >= 0.7) {
		t.Errorf("int8: %+v against %+v", rounded, c)
	}
}

func TestFP8CacheHasMeasuredScales(t *testing.T) {
	perplexity := func(factor float32) float64 {
		return mustRun(t, prose(t), Subject{Dir: fixture.Rescaled(t, "llama", factor), FP8Cache: true}, Options{MaxTokens: 60}).Perplexity
	}
	if got, want := perplexity(2048), perplexity(1); got != want {
		t.Errorf("huge keys and values give a perplexity of %v, want %v", got, want)
	}
}

func TestDivergence(t *testing.T) {
	ln := func(x float64) float32 { return float32(math.Log(x)) }
	never := float32(math.Inf(-1))
	reference := newDistribution([]float32{500 + ln(0.25), 500 + ln(0.75), never})
	padded := newDistribution([]float32{ln(0.5), ln(0.5), never, -100})
	want := 0.25*math.Log(0.25/0.5) + 0.75*math.Log(0.75/0.5)
	if got := reference.divergence(padded); !(math.Abs(got-want) < 1e-4) || reference.best != 1 || padded.best != 0 {
		t.Errorf("got %v, want %v; best tokens %d and %d", got, want, reference.best, padded.best)
	}
}

func TestRefusals(t *testing.T) {
	llama, gpt2 := Subject{Dir: fixture.Tiny(t, "llama")}, Subject{Dir: fixture.Tiny(t, "gpt2")}
	overflowing, narrow := Subject{Dir: fixture.Rescaled(t, "llama", 0x1p17)}, Subject{Dir: fixture.Copy(t, llama.Dir)}
	fixture.EditJSON(t, filepath.Join(narrow.Dir, "config.json"), func(c map[string]any) { c["vocab_size"] = 16 })
	for _, c := range []struct {
		text    string
		subject Subject
		o       Options
		want    string
	}{
		{"", llama, Options{}, "too short"},
		{"a", gpt2, Options{}, "too short"},
		{"some text", llama, Options{Window: 65}, "exceeds the context of 64"},
		{"some text", llama, Options{Against: &gpt2}, "tokenize the text differently"},
		{"some text", overflowing, Options{}, "not finite"},
		{"some text", narrow, Options{}, "has only 16"},
	} {
		if _, err := Run(ref.New(), corpus.Of(c.text), c.subject, c.o); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestALimitGivesTheFirstTokensOfTheWholeText(t *testing.T) {
	dir := fixture.Tiny(t, "llama")
	text := corpus.Of(strings.Repeat(prose(t), 1+300_000/len(prose(t))))
	all := testutil.Must(tokenize(text, dir, math.MaxInt)).documents[0]
	for _, limit := range []int{1, 1024, 20_000, len(all) - 2, len(all) + 5} {
		if got := testutil.Must(tokenize(text, dir, limit)).documents; len(got) != 1 || !slices.Equal(got[0], all[:min(limit+1, len(all))]) {
			t.Errorf("a limit of %d gives other tokens", limit)
		}
	}
	long := corpus.Of(strings.Repeat(prose(t), 32<<20/len(prose(t))))
	if n := testutil.AllocatedBy(func() { testutil.Must(tokenize(long, dir, 1024)) }); n > 8<<20 {
		t.Errorf("1024 tokens took %d bytes", n)
	}
}
