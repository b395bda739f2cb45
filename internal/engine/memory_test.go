package engine

import (
	"context"
	"sync"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// ledger is a [Memory] without a bound.
type ledger struct {
	mutex      sync.Mutex
	held, most int
}

func (l *ledger) Charge(bytes int) error {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.held += bytes
	l.most = max(l.most, l.held)
	return nil
}

func TestOnlyABatchOfACallsCandidatesIsScoredAtOnce(t *testing.T) {
	const candidates, bytes = maxScoring / 2, 1 << 30
	e := open(t, ref.New(), fixture.Tiny(t, "llama"), Options{})
	var memory ledger
	proceed := make(chan struct{})
	r := bestOf(candidates, 1)
	r.Score = func(ctx context.Context, _ *Engine, texts []string) ([]Reward, Summary) {
		err := Hold(ctx, bytes)
		<-proceed
		return make([]Reward, len(texts)), Summary{Err: err}
	}
	replies := submit(WithCall(t.Context(), &Call{Memory: &memory}), t, e, r, r, r, r)
	testutil.WaitFor(t, "all to wait for scores", func() bool {
		memory.mutex.Lock()
		held := memory.held
		memory.mutex.Unlock()
		return held > 2*bytes && e.Stats().Scoring == len(replies)
	})
	close(proceed)
	for _, reply := range replies {
		events := reply.Next()
		testutil.NoError(t, events[len(events)-1].Summary.Err)
	}
	testutil.Equal(t, []int{memory.most / bytes, memory.held / bytes}, []int{2, 0}, "prompts scored at once, and at the end")
}

func TestAllThatIsChargedGoesWithTheEventsOrIsGivenBack(t *testing.T) {
	e := open(t, ref.New(), fixture.Tiny(t, "llama"), Options{Rewards: []RewardOptions{tinyReward(t)}})
	streamed := sampled(ids(1, 4), 3, 5)
	streamed.Stream, streamed.TopLogprobs, streamed.TurnStarts = true, 4, []string{"\nYou:"}
	for _, r := range []Request{sampled(ids(1, 4), 3, 5), streamed, bestOf(3, 5)} {
		var memory ledger
		reply := submit(WithCall(t.Context(), &Call{Memory: &memory}), t, e, r)[0]
		charged, kept := 0, 0
		for events := reply.Next(); events != nil; events = reply.Next() {
			charged += Charged(events)
			for _, event := range events {
				if event.Delta != nil {
					kept += event.Delta.Bytes()
				}
			}
		}
		testutil.Equal(t, memory.held, charged, "bytes held at the end")
		if kept == 0 || charged < kept || memory.most < charged+3*branchBytes {
			t.Errorf("the deltas hold %d bytes, and came with %d of the %d that were charged", kept, charged, memory.most)
		}
	}
}
