package openai

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/reasoning"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// chatInput is what a chat template is applied to.
type chatInput struct {
	Messages             messages                  `json:"messages"`
	AddGenerationPrompt  *bool                     `json:"add_generation_prompt"`
	ContinueFinalMessage bool                      `json:"continue_final_message"`
	ReasoningEffort      *string                   `json:"reasoning_effort"`
	Variables            map[string]jsontext.Value `json:"chat_template_kwargs"`

	unknownFields map[string]bool // the fields of messages that render has never heard of
}

func (in *chatInput) render(m *serving.Model, limit int) ([]int32, []prompt.Message, error) {
	if len(in.Messages) == 0 {
		return nil, nil, wire.Invalid("messages", "must list at least one message")
	}
	turns := make([]prompt.Message, len(in.Messages))
	in.unknownFields = map[string]bool{}
	for i, fields := range in.Messages {
		message, unknown, err := prompt.ReadMessage(i, fields)
		if fault, ok := errors.AsType[*prompt.MessageError](err); ok {
			return nil, nil, wire.Invalid(fault.Path("messages"), "%s", fault.Cause)
		}
		for path := range unknown {
			in.unknownFields["messages[]."+path] = true
		}
		turns[i] = message
	}
	if in.ContinueFinalMessage && in.AddGenerationPrompt != nil && *in.AddGenerationPrompt {
		return nil, nil, wire.Invalid("continue_final_message", "keeps the last turn open, so add_generation_prompt must be false or left out")
	}
	variables, err := in.variables(m.Info.Reasoning)
	if err != nil {
		return nil, nil, err
	}
	options := prompt.RenderOptions{
		AddGenerationPrompt:  wire.OrTrue(in.AddGenerationPrompt) && !in.ContinueFinalMessage,
		ContinueFinalMessage: in.ContinueFinalMessage, Variables: variables,
	}
	tokens, err := m.Engine.ChatPromptWithin(turns, options, limit)
	return tokens, turns, err
}

// maxVariableBytes is small because a template may loop over a variable, or repeat it for every message.
const maxVariableBytes = 1024

func (in *chatInput) variables(format reasoning.Format) (map[string]jsontext.Value, error) {
	for _, name := range slices.Sorted(maps.Keys(in.Variables)) {
		field, value := fmt.Sprintf("chat_template_kwargs.%.100s", name), in.Variables[name]
		switch {
		case prompt.Reserved(name):
			return nil, wire.Invalid(field, "is the server's to give the template; leave it out")
		case len(value) > maxVariableBytes:
			return nil, wire.Invalid(field, "must be at most %d bytes of JSON, not %d", maxVariableBytes, len(value))
		case json.Unmarshal(value, new(any), jsontext.AllowInvalidUTF8(true)) != nil:
			return nil, wire.Invalid(field, "must hold only finite numbers")
		}
	}
	if in.ReasoningEffort == nil {
		return in.Variables, nil
	}
	effort, efforts := *in.ReasoningEffort, []string{"none", "minimal", "low", "medium", "high", "xhigh"}
	if format == reasoning.Harmony {
		efforts = []string{"low", "medium", "high"}
	}
	if !slices.Contains(efforts, effort) {
		return nil, wire.Invalid("reasoning_effort", "must be one of %s, not %.40q", strings.Join(efforts, ", "), effort)
	}
	variables := map[string]jsontext.Value{}
	if effort == "none" { // in the words of the templates that have only a switch
		variables["enable_thinking"] = jsontext.Value("false")
	}
	maps.Copy(variables, in.Variables)
	variables["reasoning_effort"] = wire.AppendString(nil, effort)
	return variables, nil
}

type messages []prompt.Fields

func (m *messages) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	return wire.DecodeBounded(dec, wire.MaxMessages, (*[]prompt.Fields)(m))
}
