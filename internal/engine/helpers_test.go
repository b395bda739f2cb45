package engine

import (
	"context"
	"errors"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// rig is a backend that a test can watch and interfere with.
type rig struct {
	kernels.Backend
	overlap bool
	budget  int64 // replaces the device's, unless zero
	// These run on the engine's goroutine, and their errors are the device's.
	onForward func(*kernels.Batch) error
	onSample  func([]kernels.Sample) error
	onCollect func(*kernels.Result) error
}

type riggedRunner struct {
	kernels.Runner
	rig *rig
}

func (r *rig) Device() kernels.Device {
	device := r.Backend.Device()
	device.Overlap = r.overlap
	if r.budget != 0 {
		device.KVBudget = r.budget
	}
	return device
}

func (r *rig) NewRunner(spec kernels.RunnerSpec) (kernels.Runner, error) {
	runner, err := r.Backend.NewRunner(spec)
	return riggedRunner{runner, r}, err
}

func (r riggedRunner) Forward(batch *kernels.Batch, body func(kernels.Ops)) error {
	if r.rig.onForward != nil {
		if err := r.rig.onForward(batch); err != nil {
			return err
		}
	}
	return r.Runner.Forward(batch, body)
}

func (r riggedRunner) Sample(samples []kernels.Sample, head func(kernels.Ops)) error {
	if r.rig.onSample != nil {
		if err := r.rig.onSample(samples); err != nil {
			return err
		}
	}
	return r.Runner.Sample(samples, head)
}

func (r riggedRunner) Collect() (*kernels.Result, error) {
	result, err := r.Runner.Collect()
	if err == nil && r.rig.onCollect != nil {
		err = r.rig.onCollect(result)
	}
	return result, err
}

// open starts an engine, with pages of 8 tokens unless the options say otherwise.
func open(t *testing.T, backend kernels.Backend, dir string, o Options) *Engine {
	t.Helper()
	if o.PageSize == 0 {
		o.PageSize = 8
	}
	e, err := Open(backend, dir, o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(e.Close)
	return e
}

func openTiny(t *testing.T, o Options) *Engine {
	t.Helper()
	return open(t, ref.New(), fixture.Tiny(t, "llama"), o)
}

// ids returns an ordinary prompt, different for each seed.
func ids(seed, count int) []int32 {
	prompt := make([]int32, count)
	for i := range prompt {
		prompt[i] = int32(10 + (seed*131+i*i*7+i*seed)%480)
	}
	return prompt
}

// sampled is a seeded request that generates every token.
func sampled(prompt []int32, n, maxTokens int64) Request {
	return Request{Prompt: prompt, N: int(n), MaxOutputTokens: &maxTokens, Seed: new(int64(11)), IgnoreEOS: new(true)}
}

// outcome is a reply with each choice's deltas joined.
type outcome struct {
	scores  []Token
	choices []Delta
	Summary
}

// read takes a whole reply, and checks the order of its events.
func read(t *testing.T, reply *Reply) (o outcome) {
	t.Helper()
	var events []Event
	for next := reply.Next(); next != nil; next = reply.Next() {
		events = append(events, next...)
	}
	for i, event := range events {
		switch last := i == len(events)-1; {
		case last != (event.Summary != nil):
			t.Fatalf("event %d of %d is %+v", i, len(events), event)
		case last:
			o.Summary = *event.Summary
		case i == 0 && event.PromptLogprobs != nil:
			o.scores = event.PromptLogprobs
		default:
			delta := event.Delta
			for len(o.choices) <= delta.Choice {
				o.choices = append(o.choices, Delta{Choice: len(o.choices)})
			}
			c := &o.choices[delta.Choice]
			if c.Finish != "" {
				t.Fatalf("choice %d goes on after it finished", delta.Choice)
			}
			c.Text, c.Tokens = c.Text+delta.Text, append(c.Tokens, delta.Tokens...)
			c.Finish, c.Rejected = delta.Finish, delta.Rejected
		}
	}
	if o.Err == nil && slices.ContainsFunc(o.choices, func(c Delta) bool { return c.Finish == "" }) {
		t.Fatalf("a choice never finished: %+v", o.choices)
	}
	return o
}

func submit(ctx context.Context, t *testing.T, e *Engine, requests ...Request) []*Reply {
	t.Helper()
	replies, err := e.Submit(ctx, requests...)
	if err != nil {
		t.Fatal(err)
	}
	return replies
}

func succeed(t *testing.T, reply *Reply) outcome {
	t.Helper()
	o := read(t, reply)
	if o.Err != nil {
		t.Fatal(o.Err)
	}
	return o
}

// generate runs requests together, and wants them to succeed.
func generate(t *testing.T, e *Engine, requests ...Request) (outcomes []outcome) {
	t.Helper()
	for _, reply := range submit(t.Context(), t, e, requests...) {
		outcomes = append(outcomes, succeed(t, reply))
	}
	return outcomes
}

func tokenIDs(tokens []Token) (list []int32) {
	for _, token := range tokens {
		list = append(list, token.Token)
	}
	return list
}

func wantCode(t *testing.T, err error, code Code) Error {
	t.Helper()
	got, ok := errors.AsType[*Error](err)
	if !ok || got.Code != code {
		t.Fatalf("got %v (%+v), want %s", err, got, code)
	}
	return *got
}

// wantHealthy checks that a plain request succeeds, and that nothing is held afterwards.
func wantHealthy(t *testing.T, e *Engine) {
	t.Helper()
	generate(t, e, sampled(ids(99, 3), 1, 2))
	if stats := e.Stats(); stats.Running+stats.Waiting+stats.PagesUsed != 0 {
		t.Errorf("the engine is not idle: %+v", stats)
	}
}
