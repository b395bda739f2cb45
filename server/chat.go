package server

import (
	"net/http"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/formatter"
	"github.com/penstock-llm/penstock/internal/tokenizer"
)

type chatRequest struct {
	openAIRequest
	chatInput
	Logprobs    bool  `json:"logprobs"`
	TopLogprobs int64 `json:"top_logprobs"`
}

func (s *Server) chat(w http.ResponseWriter, r *http.Request) error {
	var request chatRequest
	if err := readJSON(w, r, &request); err != nil {
		return err
	}
	m, err := s.accept(callFrom(r.Context()), request.Model)
	if err != nil {
		return err
	}
	one, err := request.engineRequest(m)
	if err != nil {
		return err
	}
	if request.TopLogprobs != 0 && !request.Logprobs {
		return invalid("top_logprobs", "needs logprobs to be true, and is at most %d", engine.MaxTopLogprobs)
	}
	tokens, turns, err := request.render(m, m.Engine.ReadLimit())
	if err != nil {
		return err
	}
	one.Prompt, one.Source, one.Chat = engine.IDs(tokens), formatter.ChatSource(turns), true
	one.TopLogprobs = request.TopLogprobs
	format := &chatFormat{request: &request, tokenizer: m.Engine.Tokenizer()}
	return s.answerOpenAI(w, r, m, &request.openAIRequest, []engine.Request{one}, format)
}

// chatFormat is the [choiceFormat] of the chat route.
type chatFormat struct {
	request   *chatRequest
	tokenizer *tokenizer.Tokenizer
}

func (f *chatFormat) names() (idPrefix, whole, chunk string) {
	return "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (f *chatFormat) spell(field engine.Field, _ int) string {
	if field == engine.FieldPrompt {
		return "messages"
	}
	return f.request.spell(field)
}

func (f *chatFormat) hasLogprobs() bool { return f.request.Logprobs }

// opensEmpty is for OpenAI's Python client, which counts the logprobs of a choice's first chunk twice.
func (f *chatFormat) opensEmpty() bool { return f.hasLogprobs() }

func (f *chatFormat) appendContent(dst []byte, choice *choice, d *engine.Delta) ([]byte, error) {
	switch {
	case !f.request.Stream:
		dst = append(dst, `"message":{"role":"assistant",`...)
	case !choice.started:
		dst = append(dst, `"delta":{"role":"assistant",`...)
	default:
		dst = append(dst, `"delta":{`...)
	}
	if d.Reasoning != "" {
		dst = append(appendString(append(dst, `"reasoning_content":`...), d.Reasoning), ',')
	}
	// Some clients take any content, even an empty one, for the end of the reasoning.
	if f.request.Stream && d.Reasoning != "" && d.Text == "" {
		dst = append(dst, `"content":null`...)
	} else {
		dst = appendString(append(dst, `"content":`...), d.Text)
	}
	dst = append(dst, `},"logprobs":`...)
	if !f.hasLogprobs() {
		return append(dst, "null"...), nil
	}
	return appendJSON(dst, newChatLogprobs(f.tokenizer, d.Tokens))
}
