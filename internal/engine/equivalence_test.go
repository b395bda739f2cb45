package engine

import (
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// setup is a model on a backend. Neither backend's results depend on how rows are batched, so every
// comparison here is exact.
type setup struct {
	*testing.T
	backend kernels.Backend
	dir     string
	format  kernels.Format
}

// kindsOfAttention names models with rotation, a sliding window, learned positions, and sinks and experts.
func kindsOfAttention() []string {
	return []string{"llama", "mistral", "gpt2", "gpt-oss", fixture.TinyMXFP4}
}

func eachSetup(t *testing.T, models []string, test func(setup)) {
	for _, name := range models {
		t.Run(name+"/ref", func(t *testing.T) { test(setup{t, ref.New(), fixture.Tiny(t, name), kernels.AsStored}) })
		formats := []kernels.Format{kernels.AsStored, kernels.Int8, kernels.FP8, kernels.Int4}
		if strings.HasPrefix(name, "gpt-oss") {
			formats = formats[:1] // the two fixtures are the experts' two formats
		}
		for _, format := range formats {
			t.Run(name+"/cpu/"+format.String(), func(t *testing.T) {
				test(setup{t, openCPU(t, 2), fixture.Tiny(t, name), format})
			})
		}
	}
}

func openCPU(t *testing.T, threads int) kernels.Backend {
	t.Helper()
	backend, err := cpu.New(cpu.Options{Threads: threads})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { backend.Close() })
	return backend
}

// run gives each wave of requests in turn to a new engine.
func (s setup) run(o Options, overlap bool, waves ...[]Request) (outcomes []outcome, stats Stats) {
	s.Helper()
	o.Format = s.format
	e := open(s.T, &rig{Backend: s.backend, overlap: overlap}, s.dir, o)
	defer e.Close()
	for _, wave := range waves {
		outcomes = append(outcomes, generate(s.T, e, wave...)...)
	}
	stats = e.Stats()
	wantHealthy(s.T, e)
	return outcomes, stats
}

// solo runs each request whole, cold and alone.
func (s setup) solo(requests []Request) []outcome {
	s.Helper()
	outcomes, _ := s.run(Options{NoPrefixCache: true}, false, slices.Collect(slices.Chunk(requests, 1))...)
	return outcomes
}

func sameToken(a, b Token) bool {
	return a.Candidate == b.Candidate && slices.Equal(a.TopLogprobs, b.TopLogprobs)
}

func sameChoice(a, b Delta) bool {
	return a.Text == b.Text && a.Finish == b.Finish && a.Rejected == b.Rejected && slices.EqualFunc(a.Tokens, b.Tokens, sameToken)
}

func wantSame(t *testing.T, what string, got, want []outcome) {
	t.Helper()
	for i := range want {
		g, w := got[i], want[i]
		if !slices.EqualFunc(g.scores, w.scores, sameToken) || !slices.EqualFunc(g.choices, w.choices, sameChoice) ||
			g.PromptTokens != w.PromptTokens || g.OutputTokens != w.OutputTokens {
			t.Fatalf("%s, request %d:\n got %+v\nwant %+v", what, i, g, w)
		}
	}
}

// mixed is a workload with every kind of request.
func mixed() []Request {
	penalised := sampled(ids(1, 8), 2, 20)
	penalised.RepetitionPenalty, penalised.FrequencyPenalty, penalised.PresencePenalty = new(1.3), new(1.5), new(0.5)
	penalised.Temperature, penalised.TopLogprobs, penalised.Stream = new(0.3), 2, true
	scored := sampled(ids(2, 21), 1, 12)
	scored.PromptLogprobs, scored.TopLogprobs = true, 3
	greedy := sampled(ids(3, 17), 1, 24)
	greedy.Temperature = new(0.0)
	bestOf := sampled(ids(4, 13), 1, 10)
	bestOf.BestOf, bestOf.TopK = new(int64(3)), new(int64(1<<32+1))
	stopping := sampled(ids(5, 3), 3, 14)
	stopping.StoppingWords, stopping.MinOutputTokens, stopping.Stream = []string{"e", "t"}, new(int64(2)), true
	onlyScored := sampled(ids(6, 9), 1, 0)
	onlyScored.PromptLogprobs = true
	return []Request{penalised, greedy, bestOf, scored, stopping, onlyScored, sampled(ids(7, 1), 4, 1)}
}

func TestSchedulingNeverChangesAReply(t *testing.T) {
	eachSetup(t, kindsOfAttention(), func(s setup) {
		want := s.solo(mixed())
		for _, c := range []struct {
			name     string
			options  Options
			overlap  bool
			preempts bool
		}{
			{name: "batched"},
			{name: "chunked", options: Options{MaxBatchTokens: 5}},
			{name: "narrow", options: Options{DecodeBatch: 2, PrefillBatch: 1}, overlap: true},
			{name: "overlap", overlap: true},
			{name: "preempted", options: Options{KVPages: 8, ReserveTokens: 1, MaxBatchTokens: 9}, preempts: true},
			{name: "preempted with overlap", options: Options{KVPages: 8, ReserveTokens: 1, NoPrefixCache: true}, overlap: true, preempts: true},
		} {
			got, stats := s.run(c.options, c.overlap, mixed())
			wantSame(s.T, c.name, got, want)
			if c.preempts != (stats.Preemptions > 0) {
				s.Errorf("%s: %d preemptions", c.name, stats.Preemptions)
			}
		}
	})
}

// The CPU's attention takes 256 positions at a time, and shares those segments out among idle threads.
func TestLongSequencesNeverChangeAReply(t *testing.T) {
	scored := sampled(ids(3, 600), 1, 3)
	scored.PromptLogprobs = true
	// Two groups decode across a segment's end, and the last request finds most of its prompt cached.
	requests := []Request{sampled(ids(1, 245), 3, 40), sampled(ids(2, 500), 7, 40), scored, sampled(ids(2, 530), 2, 8)}

	for _, name := range []string{"llama", "mistral", fixture.TinyMXFP4} {
		dir := fixture.Copy(t, fixture.Tiny(t, name))
		fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(c map[string]any) {
			c["max_position_embeddings"], c["sliding_window"] = 1024, 270 // which Llama ignores
		})
		for _, format := range []kernels.Format{kernels.AsStored, kernels.Int8} {
			t.Run(name+"/"+format.String(), func(t *testing.T) {
				for _, o := range []Options{
					{PageSize: 32, MaxBatchTokens: 1024},
					{PageSize: 50, MaxBatchTokens: 13}, // a page lies across each segment's end
					{PageSize: 8, KVPages: 110, ReserveTokens: 1},
				} {
					// The page size can choose attention's arithmetic.
					want, _ := setup{t, openCPU(t, 1), dir, format}.run(Options{PageSize: o.PageSize, NoPrefixCache: true}, false, slices.Collect(slices.Chunk(requests, 1))...)
					for _, threads := range []int{1, 2, 5} {
						s := setup{t, openCPU(t, threads), dir, format}
						what := fmt.Sprintf("%d threads, pages of %d", threads, o.PageSize)
						got, stats := s.run(o, false, requests[:3], requests[3:])
						wantSame(t, what, got, want)
						if small := o.KVPages > 0; small && stats.Preemptions == 0 || !small && got[3].CachedTokens < 480 {
							t.Errorf("%s: %+v", what, stats)
						}
					}
				}
			})
		}
	}
}

func TestCachedEqualsCold(t *testing.T) {
	eachSetup(t, kindsOfAttention(), func(s setup) {
		secondPage := ids(8, 9)
		scored := sampled(ids(3, 17), 1, 4)
		scored.PromptLogprobs = true
		warm := []Request{
			sampled(ids(1, 15), 1, 4), sampled(ids(2, 16), 2, 4), sampled(ids(3, 17), 1, 4),
			sampled(slices.Concat(ids(4, 8), secondPage), 1, 4), sampled(ids(5, 9), 1, 4),
		}
		again := append(warm[:3:3], sampled(slices.Concat(ids(5, 8), secondPage), 1, 4), sampled(ids(6, 17), 1, 4), scored)
		got, stats := s.run(Options{}, false, warm, again)
		wantSame(s.T, "cached", got[len(warm):], s.solo(again))
		for i, want := range []int{8, 8, 16, 8, 0, 0} {
			if cached := got[len(warm)+i].CachedTokens; cached != want {
				s.Errorf("request %d had %d tokens cached, want %d", i, cached, want)
			}
		}
		if stats.CachedTokens != 40 {
			s.Errorf("%d tokens were cached in all", stats.CachedTokens)
		}
	})
}

// Scoring a choice as part of a longer prompt computes it with no sharing, and no decoding.
func TestSharedEqualsUnshared(t *testing.T) {
	eachSetup(t, append(fixture.TinyNames(), fixture.TinyMXFP4), func(s setup) {
		prompt := ids(1, 27)
		group, stats := s.run(Options{}, false, []Request{sampled(prompt, 7, 9)})
		if stats.PrefillTokens != 27 || stats.GeneratedTokens != 63 {
			s.Errorf("the prompt was not computed just once: %+v", stats)
		}
		var whole []Request
		for _, choice := range group[0].choices {
			r := sampled(slices.Concat(prompt, tokenIDs(choice.Tokens)), 1, 0)
			r.PromptLogprobs = true
			whole = append(whole, r)
		}
		for i, alone := range s.solo(whole) {
			if got, want := group[0].choices[i].Tokens, alone.scores[len(prompt)-1:]; !slices.EqualFunc(got, want, sameToken) {
				s.Fatalf("choice %d:\n got %v\nwant %v", i, got, want)
			}
		}
	})
}

func TestLongOutputsInASmallPool(t *testing.T) {
	eachSetup(t, []string{"llama"}, func(s setup) {
		for n, maxTokens := range map[int64]int64{1: 40, 2: 33} { // two of 33 tokens just fit
			var requests []Request
			for i := range 4 {
				r := sampled(ids(i, 8), n, maxTokens)
				r.RepetitionPenalty, r.FrequencyPenalty, r.TopLogprobs, r.Stream = new(1.2), new(0.4), 1, true
				requests = append(requests, r)
			}
			got, stats := s.run(Options{KVPages: 10, ReserveTokens: 4}, false, requests)
			wantSame(s.T, "preempted", got, s.solo(requests))
			if stats.Preemptions == 0 {
				s.Errorf("n=%d: nothing was preempted", n)
			}
		}
	})
}

func TestPromptLogprobsAreTheModelsOwn(t *testing.T) {
	e := openTiny(t, Options{})
	plain := sampled(ids(1, 6), 1, 1)
	plain.PromptLogprobs, plain.TopLogprobs = true, 5
	shaped := plain
	shaped.TopK, shaped.Temperature = new(int64(1)), new(0.5)
	got := generate(t, e, plain, shaped)
	if !slices.Equal(tokenIDs(got[1].scores), plain.Prompt[1:]) || !slices.EqualFunc(got[0].scores, got[1].scores, sameToken) {
		t.Errorf("the prompt's scores are %v and %v", got[0].scores, got[1].scores)
	}
	token := got[1].choices[0].Tokens[0]
	if token.Candidate != token.TopLogprobs[0] || token.Logprob >= 0 || math.IsInf(float64(token.Logprob), 0) ||
		len(token.TopLogprobs) != 5 || !slices.Equal(token.TopLogprobs, got[0].choices[0].Tokens[0].TopLogprobs) {
		t.Errorf("got %v, beside %v", token, got[0].choices[0].Tokens[0])
	}
}

func TestFP8CacheHasMeasuredScales(t *testing.T) {
	want, _ := setup{t, ref.New(), fixture.Tiny(t, "llama"), kernels.AsStored}.run(Options{FP8Cache: true}, false, mixed())
	huge := setup{t, ref.New(), fixture.Rescaled(t, "llama", 2048), kernels.AsStored}
	got, _ := huge.run(Options{FP8Cache: true, MaxBatchTokens: 3, KVPages: 8, ReserveTokens: 1}, false, mixed())
	wantSame(t, "huge keys and values", got, want)
}
