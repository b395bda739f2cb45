package openai

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/reasoning"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

func (d Dialect) chat(w *httpserve.Exchange, r *http.Request) error {
	var request chatRequest
	m, err := d.readGeneration(w, r, params.Chat, &request, &request.openAIRequest)
	if err != nil {
		return err
	}
	if err := request.readMessages(r.Context(), m); err != nil {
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

func (cw *choiceWriter) appendMessage(dst []byte, choice *choice, d *engine.Delta) []byte {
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
		return append(dst, "null"...)
	}
	return cw.appendChatLogprobs(dst, d.Tokens)
}

// chatRequest is the body of the chat route.
type chatRequest struct {
	openAIRequest
	Messages             messages       `json:"messages"`
	AddGenerationPrompt  *bool          `json:"add_generation_prompt"`
	ContinueFinalMessage bool           `json:"continue_final_message"`
	ReasoningEffort      *string        `json:"reasoning_effort"`
	Variables            params.Members `json:"chat_template_kwargs"`
}

// readMessages makes the messages, and the template's variables, the request's one input.
func (r *chatRequest) readMessages(ctx context.Context, m *serving.Model) error {
	switch {
	case params.Or(r.TopLogprobs, 0) > 0 && !wire.IsTrue(r.Logprobs):
		return wire.Invalid("top_logprobs", "needs logprobs to be true, and is at most %d", params.MaxTopLogprobs)
	case len(r.Messages) == 0:
		return wire.Invalid("messages", "must list at least one message")
	case r.ContinueFinalMessage && wire.IsTrue(r.AddGenerationPrompt):
		return wire.Invalid("continue_final_message", "keeps the last turn open, so add_generation_prompt must be false or left out")
	}
	turns, unknown, err := r.Messages.read(ctx)
	if err != nil {
		return err
	}
	r.Messages = nil // their maps take more than the turns
	variables, err := r.variables(m.Info.Reasoning)
	r.Unknown = append(r.Unknown, unknown...)
	r.Inputs = []serving.Input{{Field: "messages", Chat: &serving.Chat{
		Messages: turns, Variables: variables,
		AddGenerationPrompt: params.Or(r.AddGenerationPrompt, true) && !r.ContinueFinalMessage, ContinueFinalMessage: r.ContinueFinalMessage,
	}}}
	return err
}

const (
	maxVariables = 256
	// maxVariableBytes is small because a template may loop over a variable, or repeat it for every message.
	maxVariableBytes = 1024
)

// variables are chat_template_kwargs, with the fields that stand for some of them.
func (r *chatRequest) variables(format reasoning.Format) (params.Members, error) {
	if err := checkVariables(r.Variables); err != nil {
		return nil, err
	}
	variables := params.Members{}
	maps.Copy(variables, r.Variables)
	const thinking = "enable_thinking"
	if r.EnableThinking != nil {
		value := jsontext.Value(strconv.FormatBool(*r.EnableThinking))
		if other, given := variables[thinking]; given && other.Kind() != value.Kind() {
			return nil, wire.Invalid(r.FieldName(thinking), "disagrees with chat_template_kwargs.%s; send only one", thinking)
		}
		variables[thinking] = value
	}
	if r.ReasoningEffort == nil {
		return variables, nil
	}
	effort, efforts := *r.ReasoningEffort, []string{"none", "minimal", "low", "medium", "high", "xhigh"}
	if format == reasoning.Harmony {
		efforts = []string{"low", "medium", "high"}
	}
	if !slices.Contains(efforts, effort) {
		return nil, wire.Invalid("reasoning_effort", "must be one of %s, not %.40q", strings.Join(efforts, ", "), effort)
	}
	if _, given := variables[thinking]; !given && effort == "none" { // in the words of the templates that have only a switch
		variables[thinking] = jsontext.Value("false")
	}
	variables["reasoning_effort"] = wire.AppendString(nil, effort)
	return variables, nil
}

func checkVariables(variables params.Members) error {
	if len(variables) > maxVariables {
		return wire.Invalid("chat_template_kwargs", "%s", wire.TooMany(maxVariables))
	}
	for _, name := range slices.Sorted(maps.Keys(variables)) {
		field, value := fmt.Sprintf("chat_template_kwargs.%.100s", name), variables[name]
		switch {
		case prompt.Reserved(name):
			return wire.Invalid(field, "is the server's to give the template; leave it out")
		case len(value) > maxVariableBytes:
			return wire.Invalid(field, "must be at most %d bytes of JSON, not %d", maxVariableBytes, len(value))
		case json.Unmarshal(value, new(any), jsontext.AllowInvalidUTF8(true)) != nil:
			return wire.Invalid(field, "must hold only finite numbers")
		}
	}
	return nil
}

type messages []prompt.Fields

func (m *messages) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	return wire.DecodeBounded(dec, wire.MaxMessages, (*[]prompt.Fields)(m))
}

// read also gives the paths of the fields that we have never heard of.
func (m messages) read(ctx context.Context) (turns []prompt.Message, unknown []string, _ error) {
	paths := map[string]bool{}
	for i, fields := range m {
		message, strays, err := prompt.ReadMessage(ctx, i, fields)
		if fault, ok := errors.AsType[*prompt.MessageError](err); ok {
			return nil, nil, wire.Invalid(fault.Path("messages"), "%s", fault.Cause)
		} else if err != nil {
			return nil, nil, err
		}
		for path := range strays {
			paths["messages[]."+path] = true
		}
		turns = append(turns, message)
	}
	return turns, slices.Sorted(maps.Keys(paths)), nil
}
