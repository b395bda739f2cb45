package server

import (
	"encoding/json/v2"
	"net/http"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const feedbackPath = "/v1/feedback"

func feedbackMessage(t *testing.T, body obj) *penstockv1.FeedbackRequest {
	var message penstockv1.FeedbackRequest
	testutil.NoError(t, protojson.Unmarshal(testutil.Must(json.Marshal(body)), &message))
	return &message
}

func TestFeedbackIsRecordedWithoutAModelOrItsCall(t *testing.T) {
	h := listenRecording(t, Options{APIKeys: testutil.TempFile(t, "keys.yaml", threeKeys)})
	c, ctx := h.as(t, "chat-sesame")
	rpc := penstockv1.NewInferenceClient(h.Conn)
	var want []record.Choice
	for _, sent := range []struct {
		body obj
		line record.Choice
	}{
		{obj{"id": "chatcmpl-A2", "chosen": 0}, record.Choice{ID: "chatcmpl-A2", Chosen: new(0)}},
		{obj{"id": "A", "chosen": 127, "input": 2}, record.Choice{ID: "A", Chosen: new(127), Input: 2}},
		{obj{"winner": "A", "loser": "B"}, record.Choice{Winner: "A", Loser: "B"}},
		{obj{"winner": "A", "loser": "B", "tie": true, "id": nil, "chosen": nil}, record.Choice{Winner: "A", Loser: "B", Tie: true}},
	} {
		testutil.Equal(t, h.Post(feedbackPath, sent.body).Status, http.StatusUnauthorized)
		_, err := rpc.Feedback(t.Context(), feedbackMessage(t, sent.body))
		testutil.Equal(t, status.Code(err), codes.Unauthenticated)

		testutil.Equal(t, parse[obj](t, c.Post(feedbackPath, sent.body)), obj{})
		testutil.Must(rpc.Feedback(ctx, feedbackMessage(t, sent.body)))
		sent.line.Format, sent.line.Caller = record.Format, "chat"
		want = append(want, sent.line, sent.line)
	}
	got := decodeLines[record.Choice](t, h.text(t, record.Feedback))
	for i := range got {
		testutil.Equal(t, got[i].Time.IsZero(), false, "it has no time")
		got[i].Time = time.Time{}
	}
	testutil.Equal(t, got, want)
}

func (h *harness) wantFeedbackRefused(t *testing.T, body obj, why string) {
	t.Helper()
	reply := h.Post(feedbackPath, body)
	testutil.Equal(t, reply.Status, http.StatusBadRequest, why)
	testutil.Contains(t, string(reply.Body), why)
	_, err := penstockv1.NewInferenceClient(h.Conn).Feedback(t.Context(), feedbackMessage(t, body))
	testutil.Equal(t, status.Code(err), codes.InvalidArgument, why)
	testutil.ErrorContains(t, err, why)
}

func TestBadFeedbackIsRefusedByField(t *testing.T) {
	h := listenRecording(t, Options{})
	for why, body := range map[string]obj{
		"id is required; send either":          {},
		"id is required: the id":               {"chosen": 1},
		"chosen is required with id":           {"id": "A"},
		"chosen must be from 0 to 127, not -1": {"id": "A", "chosen": -1},
		"to 127, not 128":                      {"id": "A", "chosen": 128},
		"id must be the id of a reply":         {"id": strings.Repeat("A", 65), "chosen": 0},
		"tie goes only with winner":            {"id": "A", "chosen": 0, "tie": true},
		"winner can't go with id":              {"chosen": 0, "winner": "A", "loser": "B"},
		"loser can't go with id":               {"id": "A", "chosen": 0, "loser": "B"},
		"loser is required":                    {"winner": "A"},
		"winner is required":                   {"loser": "A"},
		"loser must be another reply":          {"winner": "A", "loser": "A"},
		"winner must be the id of a reply":     {"winner": "A\n", "loser": "B"},
		"loser must be the id of a reply":      {"winner": "A", "loser": "<script>"},
		"input must be from 0":                 {"id": "A", "chosen": 0, "input": -1},
		", not 1000000":                        {"winner": "A", "loser": "B", "input": 1_000_000},
	} {
		h.wantFeedbackRefused(t, body, why)
	}
	for body, why := range map[string]string{
		`{"id": "A", "choice": 1}`: "choice is not a known field", `{"id": "A", "chosen": 1.5}`: "chosen must be", `{"id": 7, "chosen": 1}`: "id must be a string",
		`{"id": "A", "chosen": true}`: "chosen must be", `{"id": "A", "id": "B"}`: "id is given twice", `[]`: "body must be an object", ``: "body is empty",
	} {
		reply := h.Post(feedbackPath, body)
		testutil.Equal(t, reply.Status, http.StatusBadRequest, body)
		testutil.Contains(t, string(reply.Body), why)
	}
	testutil.Equal(t, h.text(t, record.Feedback), "", "the record")
}

func TestFeedbackNeedsARecord(t *testing.T) {
	listen(t).wantFeedbackRefused(t, obj{"id": "A", "chosen": 0}, "start it with --record")
}
