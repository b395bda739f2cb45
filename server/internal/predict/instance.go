package predict

import (
	"fmt"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/submission"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// instances are the inputs of a predict call.
type instances []*penstockv1.Instance

func instanceField(index int) string { return fmt.Sprintf("instances[%d]", index) }

// FieldName is half of the predict route's [adapter].
func (list instances) FieldName(field engine.Field, index int) string {
	switch instance := list[index]; {
	case field != engine.FieldPrompt:
		return "parameters." + string(field)
	case instance.GetShorthand() || serving.IsConversation(instance):
		return instanceField(index)
	case instance.Text != nil:
		return instanceField(index) + ".text"
	default:
		return instanceField(index) + ".input_ids"
	}
}

// input checks the form of an instance.
func (list instances) input(index int) (in serving.Input, err error) {
	instance, forms := list[index], 0
	for _, given := range []bool{instance.Text != nil, len(instance.GetInputIds()) > 0, serving.IsConversation(instance)} {
		if given {
			forms++
		}
	}
	if forms != 1 {
		return in, wire.Invalid(instanceField(index), "must have either text, or at least one of input_ids, or a conversation, and only one of them")
	}
	if serving.IsConversation(instance) {
		in.Conversation, err = serving.ConversationOf(instance, instanceField(index)+".")
		return in, err
	}
	return serving.Input{Text: instance.Text, IDs: instance.GetInputIds()}, nil
}

func formatterOf(f *penstockv1.Formatter) submission.Formatter {
	settings := submission.Formatter{
		MemoryTemplate: (*submission.Template)(f.MemoryTemplate), PromptTemplate: (*submission.Template)(f.PromptTemplate),
		BotTemplate: (*submission.Template)(f.BotTemplate), UserTemplate: (*submission.Template)(f.UserTemplate),
		ResponseTemplate: (*submission.Template)(f.ResponseTemplate), TruncateByMessage: f.TruncateByMessage,
		SystemTemplate: (*submission.Template)(f.SystemTemplate), KeepPrompt: f.KeepPrompt,
	}
	if f.TruncationStep != nil {
		settings.TruncationStep = new(int(f.GetTruncationStep()))
	}
	return settings
}
