package server

import (
	"bytes"
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// noErrorInfo is the code of an RPC that failed without one of the server's.
const noErrorInfo = "(no ErrorInfo)"

// errBroken is in the error of an HTTP reply that was cut short, and was sound until then.
var errBroken = errors.New("the connection was lost")

// result is what any protocol's answer comes to.
type result struct {
	Protocol  protocol
	Err       error // the answer was not well formed, or never came
	RequestID string

	Status               int // HTTP
	RPCCode              codes.Code
	Code, Message, Field string
	Retry                bool

	Choices                                  []choiceResult
	PromptTokens, OutputTokens, CachedTokens int
	ReasoningTokens                          int
}

// choiceResult is one choice or prediction, with its text in the chunks that it came in.
type choiceResult struct {
	Chunks    []string
	Reasoning string
	Finishes  []string
	IDs       []int64
	Logprobs  []float64 // NaN for null
}

// Text is the chunks together.
func (c choiceResult) Text() string { return strings.Join(c.Chunks, "") }

// Texts has the text of each choice.
func (r result) Texts() (texts []string) {
	for _, c := range r.Choices {
		texts = append(texts, c.Text())
	}
	return texts
}

// Choice gives the choice at an index, adding empty ones up to it.
func (r *result) Choice(index int) *choiceResult {
	for len(r.Choices) <= index {
		r.Choices = append(r.Choices, choiceResult{})
	}
	return &r.Choices[index]
}

func (r *result) addPredictions(reply *penstockv1.PredictResponse) {
	for i, prediction := range reply.GetPredictions() {
		r.addPrediction(i, prediction.GetText(), prediction)
	}
}

func (r *result) addPrediction(index int, text string, last *penstockv1.Prediction) {
	c := r.Choice(index)
	c.Chunks = append(c.Chunks, text)
	if last == nil {
		return
	}
	if last.GetText() != c.Text() {
		r.Err = fmt.Errorf("the pieces %q are not the prediction %q", c.Chunks, last.GetText())
	}
	c.Finishes = append(c.Finishes, last.GetFinishReason())
	r.PromptTokens += int(last.GetInputTokens())
	r.OutputTokens += int(last.GetOutputTokens())
	r.CachedTokens += int(last.GetCachedTokens())
}

func (p protocol) Read(reply response) result {
	r := result{Protocol: p, Status: reply.Status, RequestID: reply.Header.Get("X-Request-Id"), Retry: reply.Header.Get("Retry-After") != ""}
	wantType := "application/json"
	switch {
	case p.Stream && reply.Status == http.StatusOK:
		wantType, r.Err = "text/event-stream", r.addEvents(string(reply.Body))
	case p.OpenAI:
		r.Err = r.addOpenAI(reply.Body)
	case reply.Status == http.StatusOK:
		var predictions penstockv1.PredictResponse
		r.Err = protojson.Unmarshal(reply.Body, &predictions)
		r.addPredictions(&predictions)
	default:
		var body map[string]string
		r.Err = json.Unmarshal(reply.Body, &body)
		r.Code, r.Message = body["code"], body["error"]
	}
	if got := reply.Header.Get("Content-Type"); got != wantType || r.Err != nil {
		r.Err = errors.Join(r.Err, fmt.Errorf("in a reply of status %d and type %q: %s", reply.Status, got, reply.Body))
	}
	return r
}

// readBroken takes what came of a reply before its connection was lost.
func (p protocol) readBroken(reply response, cause error) result {
	r := result{Protocol: p}
	if end := bytes.LastIndex(reply.Body, []byte("\n\n")); end >= 0 && p.Stream && reply.Status == http.StatusOK {
		r.Err = r.addEvents(string(reply.Body[:end+2]))
	}
	if r.Err == nil || errors.Is(r.Err, errUnended) {
		r.Err = fmt.Errorf("%w: %w", errBroken, cause)
	}
	return r
}

var errUnended = errors.New("the stream has neither [DONE] nor an error at its end")

func (r *result) addEvents(stream string) error {
	for r.Code == "" && stream != "data: [DONE]\n\n" {
		event, rest, ended := strings.Cut(stream, "\n\n")
		data, isData := strings.CutPrefix(event, "data: ")
		if !ended {
			return errUnended
		}
		if !isData {
			return fmt.Errorf("%q is not an event", event)
		}
		if err := r.addOpenAI([]byte(data)); err != nil {
			return err
		}
		stream = rest
	}
	if r.Code != "" && stream != "" {
		return errors.New("the error is not the last event")
	}
	return nil
}

type openAITurn struct {
	Role      string `json:"role"`
	Content   string `json:"content"`
	Reasoning string `json:"reasoning_content"`
}

// chatCandidate is a token in a chat reply's logprobs.
type chatCandidate struct {
	Token   string  `json:"token"`
	Logprob float32 `json:"logprob"`
	Bytes   []int   `json:"bytes"`
}

// openAIReply has every member of a reply, a chunk or an error of the OpenAI routes.
type openAIReply struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	Fingerprint string `json:"system_fingerprint"`
	Variant     string `json:"variant"`
	Model       string `json:"model"`
	Choices     []struct {
		Index    int                `json:"index"`
		Text     string             `json:"text"`
		Message  openAITurn         `json:"message"`
		Delta    openAITurn         `json:"delta"`
		IDs      []int64            `json:"token_ids"`
		Reward   *float64           `json:"reward"`
		Rewards  map[string]float64 `json:"rewards"`
		Finish   *string            `json:"finish_reason"`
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
	Candidates []obj    `json:"candidates"`
	Skipped    []string `json:"skipped_rewards"`
	Usage      *struct {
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
	var reply openAIReply
	if err := json.Unmarshal(data, &reply, json.RejectUnknownMembers(true)); err != nil {
		return err
	}
	if e := reply.Error; e != nil {
		r.Code, r.Message, r.Field = e.Code, e.Message, e.Param
	}
	for _, piece := range reply.Choices {
		c := r.Choice(piece.Index)
		if len(c.Finishes) > 0 {
			return fmt.Errorf("choice %d goes on after its finish reason", piece.Index)
		}
		c.Chunks = append(c.Chunks, piece.Text+piece.Message.Content+piece.Delta.Content)
		c.Reasoning += piece.Message.Reasoning + piece.Delta.Reasoning
		c.IDs = append(c.IDs, piece.IDs...)
		if piece.Finish != nil {
			c.Finishes = append(c.Finishes, *piece.Finish)
		}
		for _, value := range piece.Logprobs.Values {
			c.Logprobs = append(c.Logprobs, *cmp.Or(value, new(math.NaN())))
		}
		for _, token := range piece.Logprobs.Content {
			c.Logprobs = append(c.Logprobs, float64(token.Logprob))
		}
	}
	if u := reply.Usage; u != nil {
		r.PromptTokens, r.OutputTokens, r.CachedTokens, r.ReasoningTokens = u.Prompt, u.Completion, u.Details.Cached, u.Output.Reasoning
		if u.Total != u.Prompt+u.Completion {
			return errors.New("the usage does not add up")
		}
	}
	return nil
}
