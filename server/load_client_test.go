package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
)

var (
	streamingProtocols = []protocol{completionsStream, chatStream, generateRPC}
	protocols          = append(streamingProtocols, completionsRoute, chatRoute, predictRoute, predictRPC)
)

// request generates every token, unless it meets a stop word.
type request struct {
	protocol    protocol
	id, prompt  string
	n           int64 // on the OpenAI routes, the choices; on the others, best_of
	tokens      int64
	seed        int64
	temperature float64
	stop        []string
	logprobs    bool // on the completions route, where they make the reply long
}

// answer is the part of a result that must not depend on the load.
type answer struct {
	choices []choice
	code    string // of the server's error
	// broken is a lost connection, and malformed a reply that no server should send.
	broken, malformed error
}

func (a answer) String() string {
	return fmt.Sprintf("{%q, code %q, broken: %v, malformed: %v}", a.choices, a.code, a.broken, a.malformed)
}

type choice struct{ text, finish string }

// dial gives a client with connections of its own.
func dial(t testing.TB, to addresses) *apiClient {
	c := newClient(to.HTTP, to.GRPC, dialTCP)
	t.Cleanup(c.Close)
	return c
}

func (r request) send(ctx context.Context, c *apiClient) answer {
	parameters := obj{"seed": r.seed, "temperature": r.temperature, "ignore_eos": true, "max_tokens": r.tokens, "stop": r.stop}
	if r.protocol.OpenAI {
		parameters["n"], parameters["return_token_ids"] = r.n, false
	} else {
		parameters["best_of"] = r.n
	}
	if r.logprobs {
		parameters = r.protocol.Logprobs(20, parameters)
	}
	return answerOf(c.Send(ctx, r.protocol, r.id, r.prompt, parameters))
}

func answerOf(r result) (a answer) {
	for _, c := range r.Choices {
		a.choices = append(a.choices, choice{c.Text(), strings.Join(c.Finishes, ", ")})
	}
	switch {
	case errors.Is(r.Err, errBroken):
		a.broken = r.Err
	case r.Code == noErrorInfo:
		a.broken, a.malformed = errors.New(r.Message), r.Err
	case r.Err == nil && !r.Protocol.GRPC && !statusAgrees(r):
		a.code, a.malformed = r.Code, fmt.Errorf("the status does not suit the body in %+v", r)
	default:
		a.code, a.malformed = r.Code, r.Err
	}
	return a
}

func statusAgrees(r result) bool {
	if r.Status == http.StatusOK { // a stream that has begun ends with its error
		return r.Code == "" || r.Protocol.Stream && len(r.Choices) > 0
	}
	return r.Code != "" && (r.Code == "QUEUE_FULL") == (r.Status == http.StatusTooManyRequests && r.Retry)
}
