package reward

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func penstockThatAnswers(t *testing.T, status int, body string, o Options) *Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	o.URL = server.URL + o.URL
	c := testutil.Must(New(o))
	t.Cleanup(c.Close)
	return c
}

func TestAReplyThatAnEarlierReleaseCutIsPartlyRead(t *testing.T) {
	c := penstockThatAnswers(t, http.StatusOK, `{"predictions": [{"candidates": [
		{"reward": 1, "reward_input": " two three\n"},
		{"reward": 1, "reward_input": "You: Hi\nAda: one two\n"},
		{"reward": 1, "reward_input": "You: Hi\nAda: one You : two\n"}]}]}`, Options{})
	rewards, summary := c.Score(t.Context(), replying([]string{"Hi"}, "one two three", " one two ", "one\nYou: two"))
	testutil.NoError(t, summary.Err)
	testutil.Equal(t, []bool{rewards[0].Partial, rewards[1].Partial, rewards[2].Partial}, []bool{true, false, false})
}

func TestARefusalSaysWhatToChange(t *testing.T) {
	old := penstockThatAnswers(t, http.StatusBadRequest, `{"error": "reward_label is not a known field", "code": "INVALID_REQUEST"}`, Options{})
	_, err := scores(t, old, "a")
	testutil.ErrorContains(t, err, "too old to take reward_label")
	locked := penstockThatAnswers(t, http.StatusUnauthorized, `{"error": "Unauthorized"}`, Options{KeySetting: "--judge-api-key"})
	_, err = scores(t, locked, "a")
	testutil.ErrorContains(t, err, "give its key with --judge-api-key")
}

func TestAGatewayThatQuotesTheRequestShowsCallersNoKey(t *testing.T) {
	const refusal = `{"error": {"message": "Bearer sesame may not use /classify?token=abracadabra", "code": 403}}`
	_, err := scores(t, penstockThatAnswers(t, http.StatusForbidden, refusal, Options{URL: "/classify?token=abracadabra", APIKey: "sesame"}), "a")
	if testutil.ErrorContains(t, err, "may not use"); strings.Contains(err.Error(), "sesame") || strings.Contains(err.Error(), "abracadabra") {
		t.Errorf("a secret is in %q", err)
	}
}
