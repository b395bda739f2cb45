package openai

import (
	"net/http"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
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
	return d.answer(w, r, m, &request.openAIRequest, chatFormat(wire.IsTrue(request.Logprobs)))
}

func chatFormat(logprobs bool) choiceFormat {
	return choiceFormat{
		idPrefix: "chatcmpl-", wholeKind: "chat.completion", chunkKind: "chat.completion.chunk",
		hasLogprobs: logprobs, appendContent: (*choiceWriter).appendMessage,
		opensEmpty: logprobs, // OpenAI's Python client counts the logprobs of a choice's first chunk twice
	}
}

func (cw *choiceWriter) appendMessage(dst []byte, choice *choice, d *engine.Delta) ([]byte, error) {
	switch {
	case !wire.IsTrue(cw.request.Stream):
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
	if wire.IsTrue(cw.request.Stream) && d.Reasoning != "" && d.Text == "" {
		dst = append(dst, `"content":null`...)
	} else {
		dst = wire.AppendString(append(dst, `"content":`...), d.Text)
	}
	dst = append(dst, `},"logprobs":`...)
	if !cw.hasLogprobs {
		return append(dst, "null"...), nil
	}
	return wire.AppendJSON(dst, newChatLogprobs(cw.tokenizer, d.Tokens))
}
