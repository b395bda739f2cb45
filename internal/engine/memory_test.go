package engine

import (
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

func TestAllThatIsChargedGoesWithTheEventsOrIsGivenBack(t *testing.T) {
	e := open(t, ref.New(), fixture.Tiny(t, "llama"), Options{Reward: tinyReward(t)})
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
