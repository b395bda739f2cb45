package load

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

type obj = map[string]any

type protocol int

const (
	completionsStream protocol = iota
	chatStream
	generateRPC
	completions
	chat
	predict
	predictRPC

	protocols          = int(iota)
	streamingProtocols = int(completions)
)

const (
	completionsPath = "/v1/completions"
	predictPath     = "/v1/models/model:predict"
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
	logprobs    bool   // on the completions route, where they make the reply long
	onEvent     func() // runs before each event of a stream is read, if it is not nil
}

// answer is what a client made of a reply.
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

func (a *answer) add(index int, text, finish string) {
	for len(a.choices) <= index {
		a.choices = append(a.choices, choice{})
	}
	c := &a.choices[index]
	if c.finish != "" {
		a.malformed = fmt.Errorf("choice %d goes on after it finished", index)
	}
	c.text, c.finish = c.text+text, finish
}

type client struct {
	addresses
	http *http.Client
	conn *grpc.ClientConn
}

// dial gives a client with connections of its own.
func dial(t testing.TB, to addresses) *client {
	c := &client{to, &http.Client{Transport: &http.Transport{}}, testutil.Must(grpc.NewClient(to.GRPC,
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))}
	t.Cleanup(func() {
		c.http.CloseIdleConnections()
		check(c.conn.Close())
	})
	return c
}

func (c *client) send(ctx context.Context, r request) answer {
	if r.onEvent == nil {
		r.onEvent = func() {}
	}
	if r.protocol == predictRPC || r.protocol == generateRPC {
		return c.sendRPC(metadata.AppendToOutgoingContext(ctx, "x-request-id", r.id), r)
	}
	path, body := r.body()
	reply, err := c.post(ctx, path, r.id, testutil.Must(json.Marshal(body)))
	if err != nil {
		return answer{broken: err}
	}
	defer reply.Body.Close()
	if reply.Header.Get("Content-Type") == "text/event-stream" {
		return readEvents(reply.Body, r.onEvent)
	}
	var a answer
	var data []byte
	if data, a.broken = io.ReadAll(reply.Body); a.broken != nil {
		return a
	}
	a.addJSON(data)
	full := reply.StatusCode == http.StatusTooManyRequests && reply.Header.Get("Retry-After") != ""
	if (a.code == "") != (reply.StatusCode == http.StatusOK) || (a.code == "QUEUE_FULL") != full {
		a.malformed = fmt.Errorf("status %d and %v came with %s", reply.StatusCode, reply.Header, data)
	}
	return a
}

func (c *client) post(ctx context.Context, path, id string, body []byte) (*http.Response, error) {
	post := testutil.Must(http.NewRequestWithContext(ctx, http.MethodPost, "http://"+c.HTTP+path, bytes.NewReader(body)))
	post.Header.Set("X-Request-Id", id)
	return c.http.Do(post)
}

func (r request) body() (path string, body obj) {
	body = obj{"seed": r.seed, "temperature": r.temperature, "ignore_eos": true}
	if r.protocol == predict {
		body["best_of"], body["max_output_tokens"], body["stopping_words"] = r.n, r.tokens, r.stop
		return predictPath, obj{"instances": []obj{{"text": r.prompt}}, "parameters": body}
	}
	body["n"], body["max_tokens"], body["stop"] = r.n, r.tokens, r.stop
	body["stream"] = r.protocol == completionsStream || r.protocol == chatStream
	if r.protocol == chat || r.protocol == chatStream {
		body["messages"] = []obj{{"role": "user", "content": r.prompt}}
		return "/v1/chat/completions", body
	}
	if body["prompt"] = r.prompt; r.logprobs {
		body["logprobs"] = 20
	}
	return completionsPath, body
}

// readEvents wants exactly one final event: [DONE], or an error.
func readEvents(stream io.Reader, onEvent func()) (a answer) {
	finals := 0
	for lines := bufio.NewReader(stream); ; {
		onEvent()
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) && finals == 0 {
			a.malformed = errors.New("the stream has no final event")
		}
		if err != nil {
			if !errors.Is(err, io.EOF) {
				a.broken = err
			}
			return a
		}
		data, isEvent := bytes.CutPrefix(bytes.TrimSpace(line), []byte("data: "))
		switch {
		case !isEvent:
		case finals > 0:
			a.malformed = fmt.Errorf("%s follows the final event", data)
		case string(data) == "[DONE]":
			finals++
		default:
			if a.addJSON(data); a.code != "" {
				finals++
			}
		}
	}
}

func (a *answer) addJSON(data []byte) {
	type part struct {
		Index          int
		Text           string
		Delta, Message struct{ Content string }
		Finish         string `json:"finish_reason"`
	}
	var reply, inner struct {
		Choices, Predictions []part
		Code                 string
		Error                jsontext.Value
	}
	err := json.Unmarshal(data, &reply, json.MatchCaseInsensitiveNames(true))
	if reply.Error.Kind() == jsontext.KindBeginObject {
		err = json.Unmarshal(reply.Error, &inner, json.MatchCaseInsensitiveNames(true))
	}
	a.code, a.malformed = reply.Code+inner.Code, cmp.Or(a.malformed, err)
	for _, p := range append(reply.Choices, reply.Predictions...) {
		a.add(p.Index, p.Text+p.Delta.Content+p.Message.Content, p.Finish)
	}
}

func (c *client) sendRPC(ctx context.Context, r request) (a answer) {
	message := &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{Text: &r.prompt}}, Parameters: &penstockv1.Parameters{
		Seed: &r.seed, Temperature: &r.temperature, IgnoreEos: new(true), BestOf: &r.n, MaxOutputTokens: &r.tokens, StoppingWords: r.stop,
	}}
	service := penstockv1.NewInferenceClient(c.conn)
	if r.protocol == predictRPC {
		reply, err := service.Predict(ctx, message)
		for i, p := range reply.GetPredictions() {
			a.add(i, p.GetText(), p.GetFinishReason())
		}
		return a.endedBy(err)
	}
	stream, err := service.Generate(ctx, message)
	for err == nil {
		r.onEvent()
		var event *penstockv1.GenerateResponse
		if event, err = stream.Recv(); err == nil {
			a.add(int(event.GetIndex()), event.GetText(), event.GetPrediction().GetFinishReason())
		}
	}
	return a.endedBy(err)
}

func (a answer) endedBy(err error) answer {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			a.code = info.GetReason()
		}
	}
	if a.code == "" && !errors.Is(err, io.EOF) {
		a.broken = err
	}
	return a
}
