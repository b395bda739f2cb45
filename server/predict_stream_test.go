package server

import (
	"bufio"
	"encoding/json/v2"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
)

func parseEvents(t *testing.T, stream string) (events []obj) {
	t.Helper()
	for data := range strings.SplitSeq(strings.TrimSuffix(stream, httpserve.EventEnd), httpserve.EventEnd) {
		var event obj
		testutil.NoError(t, json.Unmarshal([]byte(strings.TrimPrefix(data, httpserve.EventStart)), &event))
		events = append(events, event)
	}
	return events
}

func TestAPredictStreamJoinsToTheWholeReply(t *testing.T) {
	h := solo(t)
	request := obj{"instances": []obj{talk("m", "Hi"), {"text": "a"}}, "parameters": obj{"seed": 1, "max_output_tokens": 6, "details": true}}
	want := h.predict(t, request)

	reply := h.Post(predictPath, with(request, obj{"stream": true}))
	testutil.Equal(t, reply.Header.Get("Content-Type"), "text/event-stream")
	texts, got := make([]string, len(want)), make([]obj, len(want))
	for _, event := range parseEvents(t, testutil.Repeatable(string(reply.Body))) {
		i := int(event["index"].(float64))
		texts[i] += event["text"].(string)
		got[i], _ = event["prediction"].(obj)
	}
	testutil.Equal(t, got, want)
	testutil.Equal(t, []any{texts[0], texts[1]}, []any{want[0]["text"], want[1]["text"]}, "the joined pieces")
	testutil.Equal(t, h.predict(t, with(request, obj{"stream": false})), want, "with stream false")
}

func TestAPredictStreamSendsTextAsItComesAndEndsWithAnyFailure(t *testing.T) {
	h := listen(t).load(t, fixture.Scripted(t, fixture.Script{Pieces: []string{"red", " fox"}}), engine.Options{})
	predictRoute.Read(h.Post(predictPath, `{"instances": [], "stream": true}`)).Invalid(t, "instances")
	predictRoute.Read(h.Post(predictPath, `{"instances": ["a"], "stream": 1}`)).Invalid(t, "stream must be true or false")
	predictRoute.Read(h.Post(predictPath, `{"instances": ["a"], "parameters": {"stream": true}}`)).Invalid(t, "beside instances")

	h.gate.hold(reaches(2))
	reply, err := h.HTTP.Post(h.URL+predictPath, httpserve.JSONType, strings.NewReader(`{"instances": [{"text": "a"}], "stream": true}`))
	testutil.NoError(t, err)
	defer reply.Body.Close()
	events := bufio.NewReader(reply.Body)
	testutil.Contains(t, testutil.Must(events.ReadString('\n')), `data: {"index":0,"text":"red","version":"`+h.version(t))
	h.gate.openWith(errors.New("the device is on fire"))
	testutil.Contains(t, string(testutil.Must(io.ReadAll(events))), "\ndata: {\"error\":", `"code":"INTERNAL"`)
}

func TestAnEventLargerThanAPieceArrivesWhole(t *testing.T) {
	long := strings.Repeat("x", 1<<10)
	h := scripted(t, long[1:]+"a", long[1:]+"b", long[1:]+"c", long[1:]+"d")
	reply := h.Post(predictPath, obj{"instances": []obj{{"text": "a"}}, "parameters": obj{"best_of": 128, "max_output_tokens": 4, "details": true}, "stream": true})
	candidates := parseEvents(t, string(reply.Body))[0]["prediction"].(obj)["candidates"].([]any)
	testutil.Equal(t, len(candidates)*len(candidates[0].(obj)["text"].(string)), 2*httpserve.PieceBytes)
}

func TestDetailsHaveTimingsThatFitWithinTheCall(t *testing.T) {
	h := serveRanked(t, fixture.Tiny(t, "llama"), engine.Options{}, ranking{scorer: always(1)})
	for _, c := range []struct {
		parameters obj
		want       []string
	}{
		{obj{"max_output_tokens": 3}, nil},
		{obj{"max_output_tokens": 0, "details": true}, []string{"decode_ms", "prefill_ms", "queue_ms"}},
		{obj{"max_output_tokens": 3, "details": true}, []string{"decode_ms", "prefill_ms", "queue_ms"}},
		{obj{"max_output_tokens": 3, "details": true, "best_of": 2}, []string{"decode_ms", "prefill_ms", "queue_ms", "scoring_ms"}},
	} {
		start := time.Now()
		reply := parse[predictReply[struct {
			Timings map[string]float64 `json:"timings"`
		}]](t, h.Post(predictPath, obj{"instances": []obj{{"text": "a"}}, "parameters": c.parameters}))
		left, timings := 1000*time.Since(start).Seconds(), reply.Predictions[0].Timings
		testutil.Equal(t, slices.Sorted(maps.Keys(timings)), c.want)
		for _, ms := range timings {
			if left -= ms; ms < 0 || left < 0 {
				t.Errorf("%v gave %v", c.parameters, timings)
			}
		}
	}
}
