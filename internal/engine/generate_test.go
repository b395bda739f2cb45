package engine

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

func TestHowAChoiceEnds(t *testing.T) {
	declared := fixture.Script{Pieces: []string{"hi", fixture.ID(7), "more"}, EndTokens: []int32{2, 7}}
	fox := fixture.Script{Pieces: []string{"red", " fo", "x r", "uns"}}
	for name, c := range map[string]struct {
		script  fixture.Script
		request Request
		text    string
		finish  FinishReason
		tokens  int
	}{
		"EOS":                   {fox, Request{}, "red fox runs", FinishStop, 5},
		"EOS as the last token": {fox, Request{MaxOutputTokens: new(int64(5))}, "red fox runs", FinishStop, 5},
		"a declared end":        {declared, Request{}, "hi", FinishStop, 2},
		"beside a stop word":    {declared, Request{StoppingWords: []string{"zz"}}, "hi", FinishStop, 2},
		"ends ignored":          {declared, Request{IgnoreEOS: new(true), MaxOutputTokens: new(int64(5))}, "himorehi", FinishLength, 5},
		"a stop word":           {fox, Request{StoppingWords: []string{"fox"}}, "red ", FinishStop, 3},
		"cut in a stop word":    {fox, Request{StoppingWords: []string{"fox"}, MaxOutputTokens: new(int64(2))}, "red fo", FinishLength, 2},
		"EOS in a stop word":    {fox, Request{StoppingWords: []string{"runs!"}}, "red fox runs", FinishStop, 5},
		"a stop too early":      {fox, Request{StoppingWords: []string{"fox", "un"}, MinOutputTokens: new(int64(3))}, "red fox r", FinishStop, 4},
	} {
		t.Run(name, func(t *testing.T) {
			for _, overlap := range []bool{false, true} {
				e := open(t, &rig{Backend: ref.New(), overlap: overlap}, fixture.Scripted(t, c.script), Options{})
				c.request.Prompt, c.request.Temperature = []int32{1}, new(0.0)
				streamed := c.request
				streamed.Stream = true
				for _, got := range generate(t, e, c.request, streamed) {
					if choice := got.choices[0]; choice.Text != c.text || choice.Finish != c.finish ||
						len(choice.Tokens) != c.tokens || got.OutputTokens != c.tokens {
						t.Errorf("got %+v", got)
					}
				}
				if generated := e.Stats().GeneratedTokens; generated != int64(2*c.tokens) {
					t.Errorf("%d tokens were counted", generated)
				}
				wantHealthy(t, e)
			}
		})
	}
}

func TestTheTokenizersEOSEndsAChoice(t *testing.T) {
	dir := fixture.Copy(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"hi", fixture.ID(7), "more"}}))
	fixture.EditJSON(t, filepath.Join(dir, "tokenizer_config.json"), func(c map[string]any) { c["eos_token"] = "<|end|>" })
	got := generate(t, open(t, ref.New(), dir, Options{}), Request{Prompt: []int32{1}, Temperature: new(0.0)})
	if text := got[0].choices[0].Text; text != "hi" {
		t.Errorf("got %q", text)
	}
}

func TestMinTokensBansTheEnd(t *testing.T) {
	e := open(t, ref.New(), fixture.Scripted(t, fixture.Script{Pieces: []string{"hi"}}), Options{})
	for minTokens := range int64(4) {
		r := Request{Prompt: []int32{1}, Temperature: new(0.0), MinOutputTokens: &minTokens, LogitBias: []kernels.Bias{{Token: 2, Value: 100}}}
		if tokens := tokenIDs(generate(t, e, r)[0].choices[0].Tokens); slices.Index(tokens, 2) != int(minTokens) {
			t.Errorf("a minimum of %d gave %v", minTokens, tokens)
		}
	}
}

func TestFiltersAtTheirLimits(t *testing.T) {
	e := openTiny(t, Options{})
	with := func(edit func(*Request)) []outcome {
		r := sampled(ids(1, 5), 1, 12)
		edit(&r)
		return generate(t, e, r)
	}
	unfiltered, greedy := with(func(*Request) {}), with(func(r *Request) { r.Temperature = new(0.0) })
	if sameChoice(unfiltered[0].choices[0], greedy[0].choices[0]) {
		t.Fatal("sampling is greedy")
	}
	wantSame(t, "top_p 1", with(func(r *Request) { r.TopP = new(1.0) }), unfiltered)
	for _, k := range []int64{-1, 513, 1<<32 + 1} {
		wantSame(t, "no top_k", with(func(r *Request) { r.TopK = &k }), unfiltered)
	}
	for _, tiny := range []float64{0, 1e-12, 1e-300} {
		wantSame(t, "a tiny top_p", with(func(r *Request) { r.TopP = &tiny }), greedy)
		wantSame(t, "a tiny temperature", with(func(r *Request) { r.Temperature = &tiny }), greedy)
	}
	wantSame(t, "min_p 1", with(func(r *Request) { r.MinP = new(1.0) }), greedy)
	wantSame(t, "top_k 1", with(func(r *Request) { r.TopK = new(int64(1)) }), greedy)
}

func TestSeeds(t *testing.T) {
	e := openTiny(t, Options{})
	r := sampled(ids(1, 5), 4, 16)
	r.Seed = nil
	first := generate(t, e, r, r)
	if seed := first[0].Seed; seed < 0 || seed >= 1<<53 || seed == first[1].Seed {
		t.Errorf("the random seeds are %d and %d", seed, first[1].Seed)
	}
	r.Seed, r.Stream = &first[0].Seed, true
	wantSame(t, "replayed", generate(t, e, r), first[:1])

	r.Seed = new(int64(0))
	zero := generate(t, e, r)[0]
	if zero.Seed != 0 || len(slices.CompactFunc(zero.choices, sameChoice)) != 4 {
		t.Errorf("seed 0 gave %+v", zero)
	}
}

func TestBestOfRanksByMeanLogprob(t *testing.T) {
	e := openTiny(t, Options{})
	all := sampled(ids(1, 5), 6, 16)
	all.StoppingWords = []string{"e", "a"} // so that lengths differ
	best := all
	best.N, best.BestOf, best.Stream = 2, new(int64(all.N)), true
	got := generate(t, e, all, best)
	mean := func(c Delta) (mean float64) {
		for _, token := range c.Tokens {
			mean += float64(token.Logprob) / float64(len(c.Tokens))
		}
		return mean
	}
	for rank, c := range got[1].choices {
		if c.Rejected != (rank >= 2) || rank > 0 && !(mean(c) <= mean(got[1].choices[rank-1])) {
			t.Errorf("rank %d is %+v", rank, c)
		}
		c.Rejected = false
		if !slices.ContainsFunc(got[0].choices, func(other Delta) bool { return sameChoice(c, other) }) {
			t.Errorf("rank %d was never sampled", rank)
		}
	}
	if len(got[1].choices) != 6 || got[1].OutputTokens != got[0].OutputTokens {
		t.Errorf("got %+v", got[1])
	}
}

func TestNoOutput(t *testing.T) {
	e := openTiny(t, Options{})
	for _, length := range []int{1, 3} {
		for _, scored := range []bool{false, true} {
			r := sampled(ids(1, length), 2, 0)
			r.PromptLogprobs, r.Stream = scored, length == 3
			got := generate(t, e, r)[0]
			if len(got.choices) != 2 || got.choices[1].Finish != FinishLength || got.OutputTokens != 0 ||
				scored != (got.scores != nil) || scored && len(got.scores) != length-1 {
				t.Errorf("%+v gave %+v", r, got)
			}
		}
	}
	wantHealthy(t, e)
}

func TestAGroupIsOneGroupOnTheDevice(t *testing.T) {
	var groups []kernels.Group
	var steps []int
	device := &rig{Backend: ref.New(), onForward: func(b *kernels.Batch) error {
		groups = append(groups, b.Groups...)
		return nil
	}}
	e := open(t, device, fixture.Tiny(t, "llama"), Options{})
	e.OnStep(func(tokens int) { steps = append(steps, tokens) })
	generate(t, e, sampled(ids(1, 20), 7, 3))
	if !slices.Equal(steps, []int{20, 7, 7}) || len(groups) != 3 || groups[2].SharedPages != 2 || len(groups[2].Branches) != 7 {
		t.Errorf("steps of %v tokens had the groups %+v", steps, groups)
	}
}

func TestRandomWeightsNeedOnlyTheConfig(t *testing.T) {
	dir := t.TempDir()
	config, err := os.ReadFile(filepath.Join(fixture.Tiny(t, "llama"), "config.json"))
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "config.json"), config, 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(ref.New(), dir, Options{}); err == nil {
		t.Error("opened a folder with no weights")
	}
	e := open(t, ref.New(), dir, Options{RandomWeights: true})
	parts := testutil.Must(e.Processor().Template.RenderParts(t.Context(), []prompt.Message{{Role: "user", Content: "hi"}}, prompt.RenderOptions{}))
	tokens := testutil.Must(e.Tokenizer().EncodeParts(t.Context(), parts, tokenizer.EncodeOptions{}))
	if got := generate(t, e, sampled(tokens, 1, 8))[0]; got.choices[0].Text == "" {
		t.Errorf("got %+v", got)
	}
}
