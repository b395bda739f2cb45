package bench

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// probes are the requests before the first level: for ranking, and for the length of a token.
const probes = 2

// serveRanked answers "winner N" to call N, with a reward if ranks says so. It keeps the histories that it was sent.
func serveRanked(t *testing.T, ranks func(call int) bool) (Options, chan []*penstockv1.Turn) {
	histories := make(chan []*penstockv1.Turn, 100)
	o := serve(t, kserveModels, func(call int, w http.ResponseWriter, r *http.Request) {
		var request penstockv1.PredictRequest
		if err := json.UnmarshalRead(r.Body, &request); err != nil {
			t.Error(err)
		}
		if call >= probes {
			histories <- request.GetInstances()[0].GetChatHistory()
		}
		reward := "null"
		if ranks(call) {
			reward = "0"
		}
		fmt.Fprintf(w, `{"predictions": [{"text": "winner %d", "finish_reason": "length", "output_tokens": 70, "reward": %s}]}`, call, reward)
	})
	o.Workload, _, _ = NamedWorkload("ranked-turns")
	return o, histories
}

func always(int) bool { return true }

func TestWinnersJoinTheHistory(t *testing.T) {
	o, histories := serveRanked(t, always)
	o.Samples = o.Workload.Turns + 1
	if l := mustProfile(t, o).Levels[0]; l.Errors != 0 || len(histories) != o.Samples {
		t.Fatalf("got %+v from %d turns", l, len(histories))
	}
	for call := range o.Samples {
		history, turn := <-histories, call%o.Workload.Turns
		if len(history) != min(2*turn+1, messagesSent) {
			t.Fatalf("turn %d has %d messages", turn, len(history))
		}
		if want := fmt.Sprint("winner ", probes+call-1); turn > 0 && history[len(history)-2].GetMessage() != want {
			t.Fatalf("turn %d follows %v, want %q", turn, history[len(history)-2], want)
		}
	}
}

func TestOnPredictionSeesTheDetailsOfSuccessfulReplies(t *testing.T) {
	o := serve(t, kserveModels, func(call int, w http.ResponseWriter, r *http.Request) {
		var request penstockv1.PredictRequest
		if err := json.UnmarshalRead(r.Body, &request); err != nil || call == 1 {
			w.WriteHeader(http.StatusInternalServerError)
			return
		}
		fmt.Fprintf(w, `{"predictions": [{"finish_reason": "length", "output_tokens": 70, "model_input": "%d %v"}]}`, call, request.GetParameters().GetDetails())
	})
	var seen []string
	o.Workload, o.Samples = Chat7(), 3
	o.OnPrediction = func(p *penstockv1.Prediction, _ time.Duration) { seen = append(seen, p.GetModelInput()) }
	if mustProfile(t, o); !slices.Equal(seen, []string{"0 true", "2 true"}) {
		t.Errorf("it saw %q", seen)
	}
}

func TestOngoingConversationsAreMeasuredFromTheirSecondTurn(t *testing.T) {
	o, histories := serveRanked(t, always)
	o.Workload.Ongoing, o.Concurrency, o.Samples = true, []int{3}, 6
	if l := mustProfile(t, o).Levels[0]; l.Samples != 6 || len(histories) != 9 {
		t.Fatalf("got %+v from %d turns", l, len(histories))
	}
	for call := range 9 {
		history := <-histories
		var winner int
		_, err := fmt.Sscanf(history[len(history)-2].GetMessage(), "winner %d", &winner)
		if len(history) != messagesSent || (err == nil) != (call >= 3) {
			t.Errorf("call %d has %d messages, and ends with %v", call, len(history), history[len(history)-2:])
		}
	}
}

func TestRecordedLinesOutliveTheWinners(t *testing.T) {
	o, histories := serveRanked(t, always)
	o.Conversations, o.Samples = mustRead(t, recorded), 4
	mustProfile(t, o)
	for len(histories) > 0 {
		if history := <-histories; slices.ContainsFunc(history, func(turn *penstockv1.Turn) bool { return len(turn.GetMessage()) > 1 }) {
			t.Errorf("got %v", history)
		}
	}
}

func TestUnrankedRepliesAreNotCounted(t *testing.T) {
	o, histories := serveRanked(t, func(int) bool { return false })
	summary, err := Profile(t.Context(), o)
	if testutil.ErrorContains(t, err, "does not rank its replies with a reward model"); len(summary.Levels)+len(histories) > 0 {
		t.Errorf("it went on to measure %+v", summary.Levels)
	}
	o.URL += "/v1"
	_, err = Profile(t.Context(), o)
	testutil.ErrorContains(t, err, "can't use the OpenAI route")

	o, _ = serveRanked(t, func(call int) bool { return call != probes+1 })
	o.Samples = 3
	if l := mustProfile(t, o).Levels[0]; l.ErrorsByCause["unranked"] != 1 || l.OutputTokens != 2*70 {
		t.Errorf("got %+v", l)
	}
}

func TestASeedRepeatsTheMessagesAndTheSampling(t *testing.T) {
	play := func(seed uint64) (messages []string, seeds []int64) {
		requests := make(chan *penstockv1.PredictRequest, 100)
		o := serve(t, kserveModels, func(call int, w http.ResponseWriter, r *http.Request) {
			var request penstockv1.PredictRequest
			if err := json.UnmarshalRead(r.Body, &request); err != nil {
				t.Error(err)
			}
			if call >= probes {
				requests <- &request
			}
			fmt.Fprint(w, `{"predictions": [{"text": "winner", "finish_reason": "length", "output_tokens": 70, "reward": 0}]}`)
		})
		o.Workload, _, _ = NamedWorkload("ranked-turns")
		o.Samples, o.Seed = 2, seed
		mustProfile(t, o)
		for turn := range o.Samples {
			request := <-requests
			messages = append(messages, request.GetInstances()[0].GetChatHistory()[2*turn].GetMessage())
			seeds = append(seeds, request.GetParameters().GetSeed())
		}
		return messages, seeds
	}
	for _, pair := range [][2]uint64{{1, 1}, {1, 2}, {0, 0}} {
		messages, seeds := play(pair[0])
		otherMessages, otherSeeds := play(pair[1])
		testutil.Equal(t, slices.Equal(messages, otherMessages), pair == [2]uint64{1, 1}, fmt.Sprint("equal messages with ", pair))
		testutil.Equal(t, slices.Equal(seeds, otherSeeds), pair[0] == pair[1], fmt.Sprint("equal sampling with ", pair))
		testutil.Equal(t, slices.Equal(seeds, []int64{0, 0}), pair[0] == 0, fmt.Sprint("unseeded sampling with ", pair))
	}
}
