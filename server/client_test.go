package server

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// protocol is one way to ask for a reply. Tests spell parameters as the OpenAI routes do.
type protocol struct {
	name               string
	openAI, chat, grpc bool
	stream             bool
}

var (
	completionsRoute  = protocol{name: "completions", openAI: true}
	completionsStream = protocol{name: "completions SSE", openAI: true, stream: true}
	chatRoute         = protocol{name: "chat", openAI: true, chat: true}
	chatStream        = protocol{name: "chat SSE", openAI: true, chat: true, stream: true}
	predictRoute      = protocol{name: "predict"}
	predictRPC        = protocol{name: "Predict RPC", grpc: true}
	generateRPC       = protocol{name: "Generate RPC", grpc: true, stream: true}

	openAIProtocols = []protocol{completionsRoute, completionsStream, chatRoute, chatStream}
	// idProtocols take a prompt as it is, and as ids too.
	idProtocols  = []protocol{completionsRoute, completionsStream, predictRoute, predictRPC, generateRPC}
	allProtocols = append([]protocol{chatRoute, chatStream}, idProtocols...)
)

const predictPath = "/v1/models/" + testModel + ":predict"

// each runs a test on each protocol, and after each checks that the server is none the worse.
func (h *harness) each(t *testing.T, protocols []protocol, test func(t *testing.T, p protocol)) {
	t.Helper()
	for _, p := range protocols {
		t.Run(p.name, func(t *testing.T) {
			defer h.gate.open()
			test(t, p)
			h.checkHealthy(t)
		})
	}
}

// FieldName gives a parameter's name on the protocol.
func (p protocol) FieldName(name string) string {
	if p.openAI {
		return name
	}
	return cmp.Or(map[string]string{"max_tokens": "max_output_tokens", "min_tokens": "min_output_tokens", "stop": "stopping_words"}[name], name)
}

// logprobs adds to parameters the request for logprobs with that many alternatives.
func (p protocol) logprobs(alternatives int, parameters obj) obj {
	if p.chat {
		return with(parameters, obj{"logprobs": true, "top_logprobs": alternatives})
	}
	return with(parameters, obj{"logprobs": alternatives})
}

func with(base, more obj) obj {
	both := obj{}
	maps.Copy(both, base)
	maps.Copy(both, more)
	return both
}

func userSays(content any) []obj { return []obj{{"role": "user", "content": content}} }

// request builds the path and body for a prompt, which is a string or ids.
func (p protocol) request(prompt any, parameters obj) (path string, body obj) {
	if p.openAI {
		body = with(obj{"model": testModel, "return_token_ids": true, "stream": p.stream, "stream_options": obj{"include_usage": true}}, parameters)
		if p.chat {
			return "/v1/chat/completions", with(obj{"messages": userSays(prompt)}, body)
		}
		return "/v1/completions", with(obj{"prompt": prompt}, body)
	}
	instance, spelled := obj{"input_ids": prompt}, obj{}
	if _, isText := prompt.(string); isText {
		instance = obj{"text": prompt}
	}
	for name, value := range parameters {
		spelled[p.FieldName(name)] = value
	}
	return predictPath, obj{"instances": []obj{instance}, "parameters": spelled}
}

// result is what any protocol's answer comes to.
type result struct {
	protocol  protocol
	err       error // the answer was not well formed, or never came
	requestID string

	status               int // HTTP
	rpcCode              codes.Code
	code, message, field string
	retry                bool

	choices                                  []choiceResult
	promptTokens, outputTokens, cachedTokens int
	reasoningTokens                          int
}

type choiceResult struct {
	chunks    []string
	reasoning string
	finishes  []string
	ids       []int64
	logprobs  []float64 // NaN for null
}

func (c choiceResult) text() string { return strings.Join(c.chunks, "") }

func (h *harness) ask(t *testing.T, p protocol, prompt any, parameters obj) result {
	t.Helper()
	r := h.send(context.Background(), p, "", prompt, parameters)
	if r.err != nil {
		t.Fatal(r.err)
	}
	return r
}

// start asks in the background.
func (h *harness) start(ctx context.Context, p protocol, id string, prompt any, parameters obj) <-chan result {
	done := make(chan result, 1)
	go func() { done <- h.send(ctx, p, id, prompt, parameters) }()
	return done
}

func (h *harness) send(ctx context.Context, p protocol, id string, prompt any, parameters obj) result {
	path, body := p.request(prompt, parameters)
	if p.grpc {
		request := &penstockv1.PredictRequest{Name: testModel}
		if err := protojson.Unmarshal(testutil.Must(json.Marshal(body)), request); err != nil {
			return result{err: err}
		}
		return h.callRPC(metadata.AppendToOutgoingContext(ctx, "x-request-id", id), p, request)
	}
	reply, err := h.do(ctx, http.MethodPost, path, body, http.Header{"X-Request-Id": {id}})
	if err != nil {
		return result{err: err}
	}
	return p.read(reply)
}

func (h *harness) callRPC(ctx context.Context, p protocol, request *penstockv1.PredictRequest) result {
	r := result{protocol: p}
	client, header := penstockv1.NewInferenceClient(h.conn), metadata.MD{}
	var err error
	if p.stream {
		var stream grpc.ServerStreamingClient[penstockv1.GenerateResponse]
		for stream, err = client.Generate(ctx, request, grpc.Header(&header)); err == nil; {
			var message *penstockv1.GenerateResponse
			if message, err = stream.Recv(); err == nil {
				r.addPrediction(int(message.GetIndex()), message.GetText(), message.GetPrediction())
			}
		}
	} else {
		var reply *penstockv1.PredictResponse
		reply, err = client.Predict(ctx, request, grpc.Header(&header))
		r.addPredictions(reply)
	}
	r.requestID = strings.Join(header.Get("x-request-id"), ",")
	if err == nil || errors.Is(err, io.EOF) {
		return r
	}
	st := status.Convert(err)
	r.rpcCode, r.message, r.code = st.Code(), st.Message(), "(no ErrorInfo)"
	for _, detail := range st.Details() {
		switch detail := detail.(type) {
		case *errdetails.ErrorInfo:
			r.code, r.field = detail.GetReason(), detail.GetMetadata()["field"]
		case *errdetails.RetryInfo:
			r.retry = true
		}
	}
	return r
}

func (r *result) choice(index int) *choiceResult {
	for len(r.choices) <= index {
		r.choices = append(r.choices, choiceResult{})
	}
	return &r.choices[index]
}

func (r *result) addPredictions(reply *penstockv1.PredictResponse) {
	for i, prediction := range reply.GetPredictions() {
		r.addPrediction(i, prediction.GetText(), prediction)
	}
}

func (r *result) addPrediction(index int, text string, last *penstockv1.Prediction) {
	c := r.choice(index)
	c.chunks = append(c.chunks, text)
	if last == nil {
		return
	}
	if last.GetText() != c.text() {
		r.err = fmt.Errorf("the pieces %q are not the prediction %q", c.chunks, last.GetText())
	}
	c.finishes = append(c.finishes, last.GetFinishReason())
	r.promptTokens += int(last.GetInputTokens())
	r.outputTokens += int(last.GetOutputTokens())
	r.cachedTokens += int(last.GetCachedTokens())
}

func (p protocol) read(reply response) result {
	r := result{protocol: p, status: reply.status, requestID: reply.header.Get("X-Request-Id"), retry: reply.header.Get("Retry-After") != ""}
	wantType := "application/json"
	switch {
	case p.stream && reply.status == http.StatusOK:
		wantType, r.err = "text/event-stream", r.addEvents(string(reply.body))
	case p.openAI:
		r.err = r.addOpenAI(reply.body)
	case reply.status == http.StatusOK:
		var predictions penstockv1.PredictResponse
		r.err = protojson.Unmarshal(reply.body, &predictions)
		r.addPredictions(&predictions)
	default:
		var body map[string]string
		r.err = json.Unmarshal(reply.body, &body)
		r.code, r.message = body["code"], body["error"]
	}
	if got := reply.header.Get("Content-Type"); got != wantType || r.err != nil {
		r.err = errors.Join(r.err, fmt.Errorf("in a reply of status %d and type %q: %s", reply.status, got, reply.body))
	}
	return r
}

func (r *result) addEvents(stream string) error {
	for r.code == "" && stream != "data: [DONE]\n\n" {
		event, rest, ended := strings.Cut(stream, "\n\n")
		data, isData := strings.CutPrefix(event, "data: ")
		if !ended || !isData {
			return errors.New("the stream has neither [DONE] nor an error at its end")
		}
		if err := r.addOpenAI([]byte(data)); err != nil {
			return err
		}
		stream = rest
	}
	if r.code != "" && stream != "" {
		return errors.New("the error is not the last event")
	}
	return nil
}

type wireTurn struct {
	Role      string `json:"role"`
	Content   string `json:"content"`
	Reasoning string `json:"reasoning_content"`
}

type chatCandidate struct {
	Token   string  `json:"token"`
	Logprob float32 `json:"logprob"`
	Bytes   []int   `json:"bytes"`
}

type wireReply struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	Fingerprint string `json:"system_fingerprint"`
	Model       string `json:"model"`
	Choices     []struct {
		Index    int      `json:"index"`
		Text     string   `json:"text"`
		Message  wireTurn `json:"message"`
		Delta    wireTurn `json:"delta"`
		IDs      []int64  `json:"token_ids"`
		Finish   *string  `json:"finish_reason"`
		Logprobs struct {
			Tokens  []string             `json:"tokens"`
			Values  []*float64           `json:"token_logprobs"`
			Top     []map[string]float64 `json:"top_logprobs"`
			Offsets []int                `json:"text_offset"`
			Content []struct {
				chatCandidate
				Top []chatCandidate `json:"top_logprobs"`
			} `json:"content"`
		} `json:"logprobs"`
	} `json:"choices"`
	Usage *struct {
		Prompt     int `json:"prompt_tokens"`
		Completion int `json:"completion_tokens"`
		Total      int `json:"total_tokens"`
		Details    struct {
			Cached int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
		Output struct {
			Reasoning int `json:"reasoning_tokens"`
		} `json:"completion_tokens_details"`
	} `json:"usage"`
	Error *struct {
		Message string `json:"message"`
		Type    string `json:"type"`
		Param   string `json:"param"`
		Code    string `json:"code"`
	} `json:"error"`
}

func (r *result) addOpenAI(data jsontext.Value) error {
	var reply wireReply
	if err := json.Unmarshal(data, &reply, json.RejectUnknownMembers(true)); err != nil {
		return err
	}
	if e := reply.Error; e != nil {
		r.code, r.message, r.field = e.Code, e.Message, e.Param
	}
	for _, piece := range reply.Choices {
		c := r.choice(piece.Index)
		if len(c.finishes) > 0 {
			return fmt.Errorf("choice %d goes on after its finish reason", piece.Index)
		}
		c.chunks = append(c.chunks, piece.Text+piece.Message.Content+piece.Delta.Content)
		c.reasoning += piece.Message.Reasoning + piece.Delta.Reasoning
		c.ids = append(c.ids, piece.IDs...)
		if piece.Finish != nil {
			c.finishes = append(c.finishes, *piece.Finish)
		}
		for _, value := range piece.Logprobs.Values {
			c.logprobs = append(c.logprobs, *cmp.Or(value, new(math.NaN())))
		}
		for _, token := range piece.Logprobs.Content {
			c.logprobs = append(c.logprobs, float64(token.Logprob))
		}
	}
	if u := reply.Usage; u != nil {
		r.promptTokens, r.outputTokens, r.cachedTokens, r.reasoningTokens = u.Prompt, u.Completion, u.Details.Cached, u.Output.Reasoning
		if u.Total != u.Prompt+u.Completion {
			return errors.New("the usage does not add up")
		}
	}
	return nil
}

// ok checks for success, and for one finish reason on each choice.
func (r result) ok(t *testing.T) result {
	t.Helper()
	if r.err != nil || r.code != "" || len(r.choices) == 0 || r.requestID == "" {
		t.Fatalf("want success, got %+v", r)
	}
	for i, c := range r.choices {
		if len(c.finishes) != 1 {
			t.Fatalf("choice %d has the finish reasons %q", i, c.finishes)
		}
	}
	return r
}

func (r result) says(t *testing.T, text, finish string) result {
	t.Helper()
	r.ok(t)
	testutil.Equal(t, r.choices[0].text(), text, "text")
	testutil.Equal(t, r.choices[0].finishes[0], finish, "finish reason")
	return r
}

// fails checks a row of the error table, and that the message mentions some words.
func (r result) fails(t *testing.T, code string, httpStatus int, rpcCode codes.Code, mentions ...string) result {
	t.Helper()
	if r.err != nil || r.code != code || r.requestID == "" ||
		r.protocol.grpc && r.rpcCode != rpcCode || !r.protocol.grpc && r.status != httpStatus {
		t.Fatalf("want %s (%d, %v), got %+v", code, httpStatus, rpcCode, r)
	}
	for _, word := range mentions {
		if !strings.Contains(r.message, word) {
			t.Errorf("the message %q does not mention %q", r.message, word)
		}
	}
	return r
}

func (r result) invalid(t *testing.T, mentions ...string) result {
	t.Helper()
	return r.fails(t, "INVALID_REQUEST", http.StatusBadRequest, codes.InvalidArgument, mentions...)
}

// sameAs checks for the same text, ids and usage. Logprobs may differ by rounding: keys and values
// are kept in 16 bits, and a reordered sum can tip one.
func (r result) sameAs(t *testing.T, want result) {
	t.Helper()
	const tolerance = 0.01
	r.ok(t)
	testutil.Equal(t, []int{len(r.choices), r.promptTokens, r.outputTokens, r.reasoningTokens}, []int{len(want.ok(t).choices), want.promptTokens, want.outputTokens, want.reasoningTokens}, "usage")

	for i, c := range r.choices {
		w := want.choices[i]
		testutil.Equal(t, []any{c.text(), c.reasoning, c.ids, c.finishes, len(c.logprobs)}, []any{w.text(), w.reasoning, w.ids, w.finishes, len(w.logprobs)}, "choice")
		for j, got := range c.logprobs {
			if math.Abs(got-w.logprobs[j]) > tolerance || math.IsNaN(got) != math.IsNaN(w.logprobs[j]) {
				t.Errorf("choice %d, token %d: logprob %v, want %v", i, j, got, w.logprobs[j])
			}
		}
	}
}

// ids is a prompt of n ordinary tokens. Prompts with different seeds differ from the first token on.
func ids(n, seed int) []int64 {
	prompt := make([]int64, n)
	for i := range prompt {
		prompt[i] = int64(40 + (seed*53+i*37)%400)
	}
	return prompt
}
