package server

import (
	"math"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// OK checks for success, and for one finish reason on each choice.
func (r result) OK(t *testing.T) result {
	t.Helper()
	if r.Err != nil || r.Code != "" || len(r.Choices) == 0 || r.RequestID == "" {
		t.Fatalf("want success, got %+v", r)
	}
	for i, c := range r.Choices {
		if len(c.Finishes) != 1 {
			t.Fatalf("choice %d has the finish reasons %q", i, c.Finishes)
		}
	}
	return r
}

// Says checks for success, and for the first choice's text and finish reason.
func (r result) Says(t *testing.T, text, finish string) result {
	t.Helper()
	r.OK(t)
	testutil.Equal(t, r.Choices[0].Text(), text, "text")
	testutil.Equal(t, r.Choices[0].Finishes[0], finish, "finish reason")
	return r
}

// Fails checks a row of the error table, and that the message mentions some words.
func (r result) Fails(t *testing.T, code string, httpStatus int, rpcCode codes.Code, mentions ...string) result {
	t.Helper()
	if r.Err != nil || r.Code != code || r.RequestID == "" ||
		r.Protocol.GRPC && r.RPCCode != rpcCode || !r.Protocol.GRPC && r.Status != httpStatus {
		t.Fatalf("want %s (%d, %v), got %+v", code, httpStatus, rpcCode, r)
	}
	for _, word := range mentions {
		if !strings.Contains(r.Message, word) {
			t.Errorf("the message %q does not mention %q", r.Message, word)
		}
	}
	return r
}

// Invalid checks for INVALID_REQUEST.
func (r result) Invalid(t *testing.T, mentions ...string) result {
	t.Helper()
	return r.Fails(t, "INVALID_REQUEST", http.StatusBadRequest, codes.InvalidArgument, mentions...)
}

// SameAs checks for the same text, ids and usage, and for logprobs that are the same to the bit.
func (r result) SameAs(t *testing.T, want result) {
	t.Helper()
	r.OK(t)
	testutil.Equal(t, []int{len(r.Choices), r.PromptTokens, r.OutputTokens, r.ReasoningTokens}, []int{len(want.OK(t).Choices), want.PromptTokens, want.OutputTokens, want.ReasoningTokens}, "usage")

	for i, c := range r.Choices {
		w := want.Choices[i]
		testutil.Equal(t, []any{c.Text(), c.Reasoning, c.IDs, c.Finishes, len(c.Logprobs)}, []any{w.Text(), w.Reasoning, w.IDs, w.Finishes, len(w.Logprobs)}, "choice")
		for j, got := range c.Logprobs {
			if math.Float64bits(got) != math.Float64bits(w.Logprobs[j]) {
				t.Errorf("choice %d, token %d: logprob %v, want %v", i, j, got, w.Logprobs[j])
			}
		}
	}
}

// NotReady checks for NOT_READY, as a reply or at the end of a stream.
func (r result) NotReady(t *testing.T, why string) {
	t.Helper()
	status := http.StatusServiceUnavailable
	if len(r.Choices) > 0 { // a stream that had begun
		status = http.StatusOK
	}
	r.Fails(t, "NOT_READY", status, codes.Unavailable, why)
}

// TooLong checks for CONTEXT_TOO_LONG.
func (r result) TooLong(t *testing.T, mentions ...string) {
	t.Helper()
	r.Fails(t, "CONTEXT_TOO_LONG", http.StatusBadRequest, codes.InvalidArgument, mentions...)
}

// Reasons checks the reasoning, the answer and the finish reason of every choice.
func (r result) Reasons(t *testing.T, reasoning, answer, finish string) result {
	t.Helper()
	for _, c := range r.OK(t).Choices {
		testutil.Equal(t, []string{c.Reasoning, c.Text(), c.Finishes[0]}, []string{reasoning, answer, finish}, "reasoning, answer and finish")
	}
	return r
}
