package openai

import (
	"net/http"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

func (d Dialect) chat(w *httpserve.Exchange, r *http.Request) error {
	var request chatRequest
	m, err := d.readGeneration(w, r, params.Chat, &request, &request.openAIRequest)
	if err != nil {
		return err
	}
	if err := request.readMessages(m); err != nil {
		return err
	}
	return d.answer(w, r, m, &request.openAIRequest, &chatFormat{request: &request, tokenizer: m.Encoder.Tokenizer})
}

// chatFormat is the [choiceFormat] of the chat route.
type chatFormat struct {
	request   *chatRequest
	tokenizer *tokenizer.Tokenizer
}

func (f *chatFormat) names() (idPrefix, whole, chunk string) {
	return "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (f *chatFormat) hasLogprobs() bool { return wire.IsTrue(f.request.Logprobs) }

// opensEmpty is for OpenAI's Python client, which counts the logprobs of a choice's first chunk twice.
func (f *chatFormat) opensEmpty() bool { return f.hasLogprobs() }

func (f *chatFormat) appendContent(dst []byte, choice *choice, d *engine.Delta) ([]byte, error) {
	switch {
	case !wire.IsTrue(f.request.Stream):
		dst = append(dst, `"message":{"role":"assistant",`...)
	case !choice.started:
		dst = append(dst, `"delta":{"role":"assistant",`...)
	default:
		dst = append(dst, `"delta":{`...)
	}
	if d.Reasoning != "" {
		dst = append(wire.AppendString(append(dst, `"reasoning_content":`...), d.Reasoning), ',')
	}
	// Some clients take any content, even an empty one, for the end of the reasoning.
	if wire.IsTrue(f.request.Stream) && d.Reasoning != "" && d.Text == "" {
		dst = append(dst, `"content":null`...)
	} else {
		dst = wire.AppendString(append(dst, `"content":`...), d.Text)
	}
	dst = append(dst, `},"logprobs":`...)
	if !f.hasLogprobs() {
		return append(dst, "null"...), nil
	}
	return wire.AppendJSON(dst, newChatLogprobs(f.tokenizer, d.Tokens))
}
