package frontend

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

type countedMemory struct{ atomic.Int64 }

func (m *countedMemory) Charge(bytes int) error {
	m.Add(int64(bytes))
	return nil
}

func TestInputsStayChargedWhileOtherScorersWork(t *testing.T) {
	e := open(t, fixture.Tiny(t, "llama"), engine.Options{Rewards: []engine.RewardOptions{{Dir: fixture.Classifier(t, "gpt2-1").Dir}}})
	scorer := testutil.Must(NewLocalScorer(e, 0, submission.Reward{}))
	var memory countedMemory
	var charged, kept int
	request := engine.Request{Prompt: []int32{1, 105}, Score: func(ctx context.Context, _ *engine.Engine, candidates []string) ([]engine.Reward, engine.Summary) {
		before := memory.Load()
		rewards, summary := scorer.Score(ctx, ScoreRequest{formatter.Source{Text: "The water runs down to the mill."}, candidates, "", e})
		charged = int(memory.Load() - before)
		for _, reward := range rewards {
			kept += len(reward.Input)
		}
		return rewards, summary
	}}
	request.BestOf, request.MaxOutputTokens = new(int64(4)), new(int64(2))
	events := testutil.Must(e.Submit(engine.WithCall(t.Context(), &engine.Call{Memory: &memory}), request))[0].Next()
	if kept == 0 || charged < kept {
		t.Errorf("inputs of %d bytes were charged as %d", kept, charged)
	}
	testutil.Equal(t, int(memory.Load()), engine.Charged(events), "what is left charged")
}
