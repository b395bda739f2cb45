package openai

import (
	"encoding/json/jsontext"
	"maps"
	"net/http"
	"slices"
	"strconv"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

type chatRequest struct {
	openAIRequest
	chatInput
}

// prompt gives the ids that chat and /tokenize agree on.
func (r *chatRequest) prompt(m *serving.Model, limit int) ([]int32, []prompt.Message, error) {
	if params.Or(r.TopLogprobs, 0) != 0 && !wire.IsTrue(r.Logprobs) {
		return nil, nil, wire.Invalid("top_logprobs", "needs logprobs to be true, and is at most %d", params.MaxTopLogprobs)
	}
	if r.EnableThinking != nil {
		const name = "enable_thinking"
		value := jsontext.Value(strconv.FormatBool(*r.EnableThinking))
		if other, given := r.Variables[name]; given && other.Kind() != value.Kind() {
			return nil, nil, wire.Invalid(r.Spell(name), "disagrees with chat_template_kwargs.%s; send only one", name)
		}
		variables := params.Members{name: value}
		maps.Copy(variables, r.Variables)
		r.Variables = variables
	}
	tokens, turns, err := r.render(m, limit)
	if err != nil {
		return nil, nil, err
	}
	r.Unknown = append(r.Unknown, slices.Sorted(maps.Keys(r.unknownFields))...)
	return tokens, turns, r.CheckPrompt(m, tokens)
}

func (d Dialect) chat(w *httpserve.Exchange, r *http.Request) error {
	body, err := w.ReadBody(r)
	if err != nil {
		return err
	}
	var request chatRequest
	m, err := d.readOpenAI(r.Context(), body, params.Chat, &request, &request.openAIRequest)
	if err != nil {
		return err
	}
	one, err := request.EngineRequest(m)
	if err != nil {
		return err
	}
	tokens, turns, err := request.prompt(m, m.Engine.ReadLimit())
	if err != nil {
		return err
	}
	if last := len(turns) - 1; request.ContinueFinalMessage && turns[last].Role == "assistant" { // a reward model reads the whole turn
		one.ReplyStart, turns = turns[last].Content, turns[:last]
	}
	one.Prompt, one.Source, one.Chat = engine.IDs(tokens), formatter.ChatSource(turns), true
	format := &chatFormat{request: &request, tokenizer: m.Engine.Tokenizer()}
	return d.answerOpenAI(w, r, m, &request.openAIRequest, []engine.Request{one}, format)
}

// chatFormat is the [choiceFormat] of the chat route.
type chatFormat struct {
	request   *chatRequest
	tokenizer *tokenizer.Tokenizer
}

func (f *chatFormat) names() (idPrefix, whole, chunk string) {
	return "chatcmpl-", "chat.completion", "chat.completion.chunk"
}

func (f *chatFormat) FieldName(field engine.Field, _ int) string {
	if field == engine.FieldPrompt {
		return "messages"
	}
	return f.request.Spell(string(field))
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
