package server

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// tightlyScoredBy starts a [tight] server with a reward server.
func tightlyScoredBy(t *testing.T, scorer http.HandlerFunc) *harness {
	t.Helper()
	remote := httptest.NewServer(scorer)
	t.Cleanup(remote.Close)
	client := testutil.Must(reward.New(reward.Options{URL: remote.URL}))
	t.Cleanup(client.Close)
	h := listenWith(t, tight)
	h.ranking.scorer = client
	return h.load(t, tinyWithContext(t, 1<<14), engine.Options{KVPages: 1 << 11})
}

// continuing asks for the best of 128 ways to go on with a reply.
func continuing(replyStart string) obj {
	messages := append(userSays("hi"), obj{"role": "assistant", "content": replyStart})
	return obj{"messages": messages, "continue_final_message": true, "best_of": 128, "max_tokens": 1, "seed": 1}
}

func TestACallIsChargedWhileItWaitsForARewardServer(t *testing.T) {
	received := make(chan int64, 1)
	h := tightlyScoredBy(t, func(_ http.ResponseWriter, r *http.Request) {
		received <- testutil.Must(io.Copy(io.Discard, r.Body))
		<-r.Context().Done()
	})
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	done := h.Start(ctx, chatRoute, "", "", continuing(strings.Repeat("\x01", 500)))
	select {
	case r := <-done:
		t.Fatalf("nothing was scored: %+v", r)
	case body := <-received:
		if held := h.bytesHeld(); held < body+128*500 {
			t.Errorf("%d bytes are charged for the candidates and a body of %d", held, body)
		}
	}
	leave()
	<-done
	h.waitNothingHeld(t)
}

func TestRemoteScoringIsHeldToTheLimitOfACall(t *testing.T) {
	h := tightlyScoredBy(t, func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength > 1<<20 {
			t.Errorf("a body of %d bytes was sent", r.ContentLength)
		}
		_, _ = io.WriteString(w, strings.Repeat(" ", 2<<20))
	})
	for name, replyStart := range map[string]string{"candidates": strings.Repeat("the ", 2500), "body": strings.Repeat("\x01", 2000), "reply": "a"} {
		t.Run(name, func(t *testing.T) {
			h.Ask(t, chatRoute, "", continuing(replyStart)).neverFits(t, "1 MiB")
			h.waitNothingHeld(t)
		})
	}
}
