package client

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json/v2"
	"strings"

	"google.golang.org/protobuf/proto"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// openAISender calls /completions or /chat/completions. Only the first takes token ids.
type openAISender struct {
	endpoint
	model        string
	stream, chat bool
}

type completionRequest struct {
	Model    string        `json:"model"`
	Prompt   any           `json:"prompt"`
	Messages []chatMessage `json:"messages"`
	// Few servers rank, so N asks for every sample. best_of only overrides a server's own default.
	N         *int64 `json:"n"`
	MaxTokens any    `json:"max_tokens"`
	MinTokens *int64 `json:"min_tokens"`
	// Parameters are those that OpenAI's API names as the predict route does.
	*penstockv1.Parameters
	Stop          []string        `json:"stop"`
	Stream        bool            `json:"stream"`
	StreamOptions map[string]bool `json:"stream_options"`
}

// completion is a whole reply, or one event of a stream.
type completion struct {
	Choices []struct {
		FinishReason string `json:"finish_reason"`
		Text         string `json:"text"`
		Message      struct {
			Content string `json:"content"`
		} `json:"message"`
	} `json:"choices"`
	Usage *struct {
		PromptTokens     int `json:"prompt_tokens"`
		CompletionTokens int `json:"completion_tokens"`
		Details          struct {
			CachedTokens int `json:"cached_tokens"`
		} `json:"prompt_tokens_details"`
	} `json:"usage"`
	Fingerprint string `json:"system_fingerprint"`
	Error       any    `json:"error"`
}

// tally counts the choices that have finished, and those of them that did so before their limit.
type tally struct{ finished, early int }

func (t *tally) add(c completion, reply *Reply) {
	for _, choice := range c.Choices {
		if choice.FinishReason != "" {
			t.finished++
			if choice.FinishReason != "length" {
				t.early++
			}
		}
	}
	if u := c.Usage; u != nil {
		reply.InputTokens, reply.OutputTokens, reply.CachedTokens = u.PromptTokens, u.CompletionTokens, u.Details.CachedTokens
	}
}

func (s openAISender) send(ctx context.Context, request *penstockv1.PredictRequest, reply *Reply) error {
	instance, p := request.GetInstances()[0], request.GetParameters()
	same := proto.CloneOf(p)
	same.MaxOutputTokens, same.MinOutputTokens, same.MaxInputTokens, same.StoppingWords, same.Details = nil, nil, nil, nil, nil
	message := completionRequest{Model: s.model, Parameters: same, N: p.BestOf, MinTokens: p.MinOutputTokens}
	if p.MaxOutputTokens != nil || !s.chat { // /completions stops at 16 tokens, unless the limit is null
		message.MaxTokens = p.MaxOutputTokens
	}
	switch {
	case s.chat:
		message.Messages = messagesOf(instance)
	case instance.Text != nil:
		message.Prompt = instance.GetText()
	case instance.BotName != nil:
		message.Prompt, message.Stop = Text(instance), []string{"\n" + userName(instance) + ":", "\n" + instance.GetBotName() + ":"}
	default:
		message.Prompt = instance.GetInputIds()
	}
	receive := s.whole
	if s.stream {
		message.Stream, message.StreamOptions, receive = true, map[string]bool{"include_usage": true}, s.streamed
	}
	got, err := receive(ctx, message, reply)
	if err != nil {
		return err
	}

	// Some servers count the tokens of every choice, some of one, and some give no count.
	choices, tokens, counted := max(1, int(p.GetBestOf())), int(p.GetMaxOutputTokens()), reply.OutputTokens
	switch {
	case got.finished == 0:
		return fail(causeBadReply, "no choice has a finish_reason")
	case got.finished < choices:
		return fail(causeShortReply, "%d of %d choices; if this server lacks n, use --best-of 1", got.finished, choices)
	case p.GetIgnoreEos() && counted < choices*tokens && (got.early > 0 || counted > 0 && counted < tokens):
		return fail(causeShortReply, "a choice ended before its %d tokens, in spite of ignore_eos", tokens)
	}
	reply.setPerToken(tokens)
	return nil
}

func (s openAISender) whole(ctx context.Context, message completionRequest, reply *Reply) (got tally, err error) {
	var c completion
	err = s.call(ctx, message, &c)
	got.add(c, reply)
	if reply.Version = c.Fingerprint; len(c.Choices) > 0 {
		reply.Prediction = &penstockv1.Prediction{Text: strings.TrimSpace(c.Choices[0].Text + c.Choices[0].Message.Content)}
	}
	return got, err
}

func (s openAISender) streamed(ctx context.Context, message completionRequest, reply *Reply) (got tally, err error) {
	body, err := s.open(ctx, message)
	if err != nil {
		return got, err
	}
	defer body.Close()
	choices := max(1, int(message.GetBestOf()))
	lines := bufio.NewScanner(body)
	lines.Buffer(nil, maxReplyBytes)
	for lines.Scan() {
		data, isData := bytes.CutPrefix(lines.Bytes(), []byte("data:"))
		if data = bytes.TrimSpace(data); !isData || len(data) == 0 || string(data) == "[DONE]" {
			continue
		}
		if onlyTokens(data) {
			reply.noteTokens()
			continue
		}
		var c completion
		if json.Unmarshal(data, &c, lenient) != nil {
			return got, parseError(causeBadReply, data)
		}
		if c.Error != nil {
			return got, parseError("stream error", data)
		}
		if len(c.Choices) > 0 && got.finished < choices { // the usage may come with an empty choice
			reply.noteTokens()
		}
		got.add(c, reply)
	}
	return got, lines.Err()
}

// onlyTokens is true of an event with no finish reason and no usage, as nearly all are. Not parsing them leaves more
// processor time to the server that is being measured.
func onlyTokens(event []byte) bool {
	return bytes.Contains(event, []byte(`"finish_reason":null`)) &&
		!bytes.Contains(event, []byte(`"finish_reason":"`)) && !bytes.Contains(event, []byte(`"usage":{`))
}
