package engine

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

func tinyReward(t *testing.T) RewardOptions {
	return RewardOptions{Dir: fixture.Classifier(t, "gpt2-1").Dir}
}

// bestOf asks for the best of several seeded replies to a raw text.
func bestOf(candidates, maxTokens int64) Request {
	r := sampled(ids(1, 12), 1, maxTokens)
	r.BestOf, r.Score = &candidates, scoreAfterOpening
	return r
}

const opening = "The water runs down"

// scoreAfterOpening has the generator's reward model read each candidate as the continuation of the opening.
func scoreAfterOpening(ctx context.Context, generator *Engine, candidates []string) (rewards []Reward, _ Summary) {
	var request Request
	for _, text := range candidates {
		request.Inputs = append(request.Inputs, testutil.Must(generator.Rewards()[0].Tokenizer().Encode(context.Background(), opening+text, tokenizer.EncodeOptions{AddSpecial: true})))
	}
	replies, err := generator.Rewards()[0].Submit(ctx, request)
	if err != nil {
		return nil, Summary{Err: err}
	}
	events := replies[0].Next()
	for i, logits := range events[0].Logits {
		rewards = append(rewards, Reward{Score: float64(logits[0]), Input: opening + candidates[i]})
	}
	return rewards, *events[len(events)-1].Summary
}

// deltas gives an unstreamed reply's choices as they arrive.
func deltas(t *testing.T, e *Engine, r Request) (choices []*Delta, summary *Summary) {
	t.Helper()
	for _, event := range submit(t.Context(), t, e, r)[0].Next() {
		if summary = event.Summary; summary == nil {
			choices = append(choices, event.Delta)
		}
	}
	return choices, summary
}

func TestTheRewardModelRanksTheChoices(t *testing.T) {
	for _, overlap := range []bool{false, true} {
		reward := tinyReward(t)
		e := open(t, &rig{Backend: openCPU(t, 1), overlap: overlap}, fixture.Tiny(t, "llama"), Options{Rewards: []RewardOptions{reward}})
		alone := open(t, openCPU(t, 1), reward.Dir, Options{})
		request := bestOf(7, 4)
		request.N, request.Stream = 2, true
		choices, summary := deltas(t, e, request)
		if len(choices) != 7 || summary.Err != nil || summary.Scoring == nil {
			t.Fatalf("got %d choices and %+v", len(choices), summary)
		}
		var inputs [][]int32
		for i, c := range choices {
			input, _ := alone.Tokenizer().Encode(t.Context(), opening+c.Text, tokenizer.EncodeOptions{AddSpecial: true})
			want := Reward{Score: float64(classify(t, alone, Request{Prompt: input})[0][0]), Input: opening + c.Text}
			if !reflect.DeepEqual(*c.Reward, want) || c.Rejected != (i >= 2) || i > 0 && want.Score > choices[i-1].Reward.Score {
				t.Errorf("choice %d is %+v with %+v, want %+v", i, c, c.Reward, want)
			}
			inputs = append(inputs, input)
		}
		shared := len(sharedPrefix(inputs))
		want := len(slices.Concat(inputs...)) - 6*shared
		if got := e.Rewards()[0].Stats().PrefillTokens; shared < 3 || got != int64(want) || e.Stats().PrefillTokens != 12 {
			t.Errorf("the reward model computed %d tokens, want %d; the generator has %+v", got, want, e.Stats())
		}
	}
}

// The pool holds both conversations and one turn's candidates, but not the losers of another turn too.
func TestLosersPushNoConversationOutOfTheCache(t *testing.T) {
	for _, overlap := range []bool{false, true} {
		e := open(t, &rig{Backend: openCPU(t, 1), overlap: overlap}, fixture.Tiny(t, "llama"), Options{KVPages: 20})
		turn := func(prompt []int32) []int32 {
			request := bestOf(7, 17)
			request.Prompt, request.Score = prompt, nil
			choices, _ := deltas(t, e, request)
			return slices.Concat(prompt, tokenIDs(choices[0].Tokens))
		}
		first := turn(ids(1, 16))
		turn(ids(2, 16))
		next := generate(t, e, sampled(first, 1, 1))[0]
		testutil.Equal(t, next.CachedTokens, 32, "cached tokens of the prompt and the winner")
	}
}

func TestTheRewardModelKeepsTheRepliesThatReturn(t *testing.T) {
	e := openTiny(t, Options{Rewards: []RewardOptions{tinyReward(t)}, PageSize: 1})
	inputs := [][]int32{{1, 2, 2}, {1, 3, 3}, {1, 4, 4}, {1, 5, 5}}
	request := bestOf(4, 8)
	request.N = 2
	request.Score = func(ctx context.Context, _ *Engine, _ []string) ([]Reward, Summary) {
		events := testutil.Must(e.Rewards()[0].Submit(ctx, Request{Inputs: inputs, Rivals: true}))[0].Next()
		return []Reward{{Score: 9, Partial: true}, {Score: 2}, {Score: 1}, {Score: 3}}, *events[1].Summary
	}
	deltas(t, e, request)
	for i, want := range []int{1, 3, 1, 3} {
		_, summary := deltas(t, e.Rewards()[0], Request{Prompt: append(inputs[i], 9)})
		testutil.Equal(t, summary.CachedTokens, want, fmt.Sprint("cached tokens of input ", i))
	}
}

func TestNothingIsScoredWithoutAChoice(t *testing.T) {
	e := openTiny(t, Options{Rewards: []RewardOptions{tinyReward(t)}})
	generate(t, e, sampled(ids(1, 5), 3, 4), bestOf(1, 4), bestOf(3, 0))
	if stats := e.Rewards()[0].Stats(); stats.PrefillTokens != 0 {
		t.Errorf("the reward model has %+v", stats)
	}
}

func TestAnEmptyReplyWinsOnlyIfAllAreEmpty(t *testing.T) {
	shortest := func(_ context.Context, _ *Engine, candidates []string) (rewards []Reward, _ Summary) {
		for _, text := range candidates {
			rewards = append(rewards, Reward{Score: -float64(len(text))})
		}
		return rewards, Summary{}
	}
	e := open(t, ref.New(), fixture.Scripted(t, fixture.Script{Pieces: []string{"  ", "word"}}), Options{})
	const eos, a = 2, 105
	// The bias makes EOS as likely as the script, so that replies end after no, one or two tokens.
	request := Request{Prompt: []int32{1, a}, BestOf: new(int64(32)), Seed: new(int64(1)), LogitBias: []kernels.Bias{{Token: eos, Value: 24}}, Score: shortest}
	choices, _ := deltas(t, e, request)
	if best, worst := choices[0].Text, choices[31].Text; best != "  word" || worst != "  " {
		t.Errorf("the best reply is %q, and the worst %q", best, worst)
	}
	request.MaxOutputTokens = new(int64(1))
	if choices, _ := deltas(t, e, request); choices[0].Text != "" || choices[0].Reward == nil {
		t.Errorf("among empty replies the best is %+v", choices[0])
	}
}

func TestAnEmptyReplyLosesWithoutARewardModelToo(t *testing.T) {
	e := open(t, ref.New(), fixture.Scripted(t, fixture.Script{Pieces: []string{" \u200b"}}), Options{})
	const a, b = 105, 106
	// The bias makes the model's unlikeliest reply as frequent as its blank one.
	request := Request{Prompt: []int32{1, a}, BestOf: new(int64(7)), MaxOutputTokens: new(int64(1)), Seed: new(int64(1)), LogitBias: []kernels.Bias{{Token: b, Value: 24}}}
	if choices, _ := deltas(t, e, request); choices[0].Text != "b" || choices[6].Text != " \u200b" {
		t.Errorf("the best reply is %q, and the worst %q", choices[0].Text, choices[6].Text)
	}
}

func TestAReplyReadInPartComesAfterThoseReadWhole(t *testing.T) {
	scored := func(text string, score float64, partial bool) choice {
		return choice{text: []byte(text), reward: &Reward{Score: score, Partial: partial}}
	}
	want := []choice{scored("good", 2, false), scored("bad", 1, false), scored("long", 4, true), scored("longer", 3, true), scored("", 5, false)}
	if !slices.IsSortedFunc(want, bestFirst) {
		t.Errorf("the order is %v", slices.SortedFunc(slices.Values(want), bestFirst))
	}
}

func TestAScorersFailureIsTheRequests(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for code, score := range map[Code]func() error{
		CodeQueueFull: func() error { return &Error{Code: CodeQueueFull} },
		CodeInternal:  func() error { panic("a bug") },
		CodeCancelled: func() error { cancel(); return errors.New("interrupted") },
	} {
		e, request := openTiny(t, Options{}), bestOf(3, 2)
		request.Score = func(context.Context, *Engine, []string) ([]Reward, Summary) { return nil, Summary{Err: score()} }
		caller := map[bool]context.Context{true: ctx, false: t.Context()}[code == CodeCancelled]
		o := read(t, submit(caller, t, e, request)[0])
		if wantCode(t, o.Err, code); len(o.choices) > 0 {
			t.Errorf("%s came with the choices %+v", code, o.choices)
		}
		wantHealthy(t, e)
	}
}

// TestModelsTakeTurns leaves its record unguarded, so the race detector sees any second goroutine.
func TestModelsTakeTurns(t *testing.T) {
	for _, overlap := range []bool{false, true} {
		var steps []byte
		queued := make(chan struct{})
		backend := &rig{Backend: ref.New(), overlap: overlap, onForward: func(*kernels.Batch) error { <-queued; return nil }}
		reward := tinyReward(t)
		e := open(t, backend, fixture.Tiny(t, "llama"), Options{Rewards: []RewardOptions{reward}, MaxBatchTokens: 4})
		e.OnStep(func(int) { steps = append(steps, 'g') })
		e.Rewards()[0].OnStep(func(int) { steps = append(steps, 'r') })
		generating := submit(t.Context(), t, e, sampled(ids(1, 2), 1, 30))
		scoring := submit(t.Context(), t, e.Rewards()[0], Request{Prompt: ids(2, 60)})
		close(queued)
		succeed(t, generating[0])
		scoring[0].Next()
		e.Close()
		if got := strings.Trim(string(steps), "g"); got != strings.Repeat("rg", 14)+"r" {
			t.Errorf("the steps were %s", steps)
		}
	}
}

func TestADeviceFailureFailsBothModels(t *testing.T) {
	lost := errors.New("the device is lost")
	backend := &rig{Backend: ref.New(), onCollect: func(result *kernels.Result) error {
		if len(result.Values) > 0 {
			return lost
		}
		return nil
	}}
	e := open(t, backend, fixture.Tiny(t, "llama"), Options{Rewards: []RewardOptions{tinyReward(t)}})
	err := read(t, submit(t.Context(), t, e, bestOf(3, 2))[0]).Err
	e.Close()
	if wantCode(t, err, CodeInternal); !errors.Is(err, lost) || !errors.Is(e.Err(), lost) || !errors.Is(e.Rewards()[0].Err(), lost) {
		t.Errorf("got %v, and the engines have %v and %v", err, e.Err(), e.Rewards()[0].Err())
	}
}

func TestClosingEndsARequestThatIsBeingScored(t *testing.T) {
	scoring, closing := make(chan struct{}), make(chan struct{})
	reward := tinyReward(t)
	pause := sync.OnceFunc(func() { close(scoring); <-closing })
	e := openTiny(t, Options{Rewards: []RewardOptions{reward}, MaxBatchTokens: 2})
	e.Rewards()[0].OnStep(func(int) { pause() })
	reply := submit(t.Context(), t, e, bestOf(2, 2))[0]
	<-scoring
	e.queue.close()
	close(closing)
	wantCode(t, read(t, reply).Err, CodeNotReady)
}

func TestPoolsShareTheBudget(t *testing.T) {
	const budget = 400_000
	reward := tinyReward(t)
	reward.MaxInputTokens = 40
	e := open(t, &rig{Backend: ref.New(), budget: budget}, fixture.Tiny(t, "llama"), Options{Rewards: []RewardOptions{reward}})
	g, r := e.Info(), e.Rewards()[0].Info()
	left := budget - int64(g.Pages)*g.PageBytes - int64(r.Pages)*r.PageBytes
	if left < 0 || left >= g.PageBytes || int64(r.Pages) != budget/4/r.PageBytes || r.Context != 40 {
		t.Errorf("the generator has %+v, and the reward model %+v", g, r)
	}
}

// TestOverloadWithSmallPools has groups wider than the reward model's pool, and cancels a third of
// them once scoring has begun.
func TestOverloadWithSmallPools(t *testing.T) {
	for _, overlap := range []bool{false, true} {
		doomed, cancel := context.WithCancel(t.Context())
		reward := tinyReward(t)
		e := open(t, &rig{Backend: openCPU(t, 1), overlap: overlap, budget: 80_000}, fixture.Tiny(t, "llama"), Options{Rewards: []RewardOptions{reward}, KVPages: 40})
		e.Rewards()[0].OnStep(func(int) { cancel() })
		if pages := e.Rewards()[0].Info().Pages; pages >= 12 {
			t.Fatalf("the reward model's %d pages hold a whole group", pages)
		}
		var replies []*Reply
		for i := range 30 {
			request := bestOf(12, 6)
			request.Seed = new(int64(i))
			if i%3 != 0 {
				replies = append(replies, submit(t.Context(), t, e, request)...)
			} else if _, err := e.Submit(doomed, request); err != nil {
				wantCode(t, err, CodeCancelled)
			}
		}
		for _, reply := range replies {
			if o := succeed(t, reply); len(o.choices) != 12 || o.Scoring == nil {
				t.Errorf("got %+v", o)
			}
		}
		generate(t, e, bestOf(12, 6))
		wantHealthy(t, e)
		if s := e.Rewards()[0].Stats(); s.Running+s.Waiting+s.PagesUsed != 0 {
			t.Errorf("afterwards the reward model has %+v", s)
		}
	}
}

func TestARewardModelsPoolMustHoldItsInputs(t *testing.T) {
	reward := RewardOptions{Dir: tinyReward(t).Dir, MaxInputTokens: 64}
	_, err := Open(&rig{Backend: ref.New(), budget: 40_000}, fixture.Tiny(t, "llama"), Options{PageSize: 8, Rewards: []RewardOptions{reward}})
	testutil.ErrorContains(t, err, "the reward model: "+ErrRewardShare.Error())
}

func TestTheRewardModelSharesTheArithmeticIfItCan(t *testing.T) {
	for format, want := range map[kernels.Format]string{kernels.Int8: "int8", kernels.FP8: "auto", kernels.AsStored: "auto"} {
		reward := tinyReward(t)
		reward.Format = format
		e := openTiny(t, Options{Format: kernels.Int4, Arithmetic: kernels.InInt8, Rewards: []RewardOptions{reward}})
		if got := e.Rewards()[0].Info().Activations; got != want || e.Info().Activations != "int8" {
			t.Errorf("a reward model in %v multiplies in %s, and the generator in %s", format, got, e.Info().Activations)
		}
		generate(t, e, bestOf(2, 2))
	}
	reward := tinyReward(t)
	reward.Format = kernels.Int8
	if _, err := Open(ref.New(), fixture.Tiny(t, "llama"), Options{Arithmetic: kernels.InInt8, Rewards: []RewardOptions{reward}}); !errors.Is(err, model.ErrArithmetic) {
		t.Errorf("a generator that can't use it gave %v", err)
	}
}
