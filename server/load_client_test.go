package server

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/metadata"
)

// route is a protocol or a way of V2.
type route interface {
	send(context.Context, *apiClient, request) answer
}

var (
	streamingRoutes = []route{completionsStream, chatStream, generateRPC, generateEvents, inferStreamRPC}
	routes          = append(streamingRoutes, completionsRoute, chatRoute, predictRoute, predictRPC,
		generateRoute, inferJSON, inferBinary, inferTypedRPC, inferRawRPC)
)

// request generates every token, unless it meets a stop word.
type request struct {
	route       route
	id, prompt  string
	n           int64 // the choices, or on the predict routes best_of
	tokens      int64
	seed        int64
	temperature float64
	stop        []string
	logprobs    bool // which make the reply long; not on the predict routes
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

func (r request) send(ctx context.Context, c *apiClient) answer { return r.route.send(ctx, c, r) }

func (r request) parameters() obj {
	return obj{"seed": r.seed, "temperature": r.temperature, "ignore_eos": true, "max_tokens": r.tokens, "stop": r.stop}
}

func (p protocol) send(ctx context.Context, c *apiClient, r request) answer {
	parameters := r.parameters()
	if p.OpenAI {
		parameters["n"], parameters["return_token_ids"] = r.n, false
	} else {
		parameters["best_of"] = r.n
	}
	if r.logprobs {
		parameters = p.Logprobs(20, parameters)
	}
	return answerOf(c.Send(ctx, p, r.id, r.prompt, parameters))
}

func (w v2Way) send(ctx context.Context, c *apiClient, r request) answer {
	parameters := with(r.parameters(), obj{"n": r.n})
	if r.logprobs {
		parameters["logprobs"] = 20
	}
	ask := asking(r.prompt, parameters).with(obj{"stream": w.manyMessages, "return_finish_reason": true, "return_logprobs": r.logprobs})
	got := c.askV2(metadata.AppendToOutgoingContext(ctx, "x-request-id", r.id), w, ask)
	switch {
	case got.code == noErrorInfo:
		return answer{broken: errors.New(got.message)}
	case got.err != nil && got.status == 0: // no whole reply came
		return answer{broken: got.err}
	}
	a := answer{code: got.code, malformed: got.err}
	for _, response := range got.responses {
		for i, text := range response["text_output"] {
			if i == len(a.choices) {
				a.choices = append(a.choices, choice{})
			}
			a.choices[i] = choice{a.choices[i].text + text.(string), response["finish_reason"][i].(string)}
		}
	}
	return a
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
