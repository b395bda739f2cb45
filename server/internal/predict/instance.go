package predict

import (
	"fmt"

	"github.com/penstock-llm/penstock/internal/submission"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

func instanceField(index int) string { return fmt.Sprintf("instances[%d]", index) }

// inputOf checks the form of the instance that came in the named field.
func inputOf(instance *penstockv1.Instance, field string) (in serving.Input, err error) {
	forms := 0
	for _, given := range []bool{instance.Text != nil, len(instance.GetInputIds()) > 0, serving.IsConversation(instance)} {
		if given {
			forms++
		}
	}
	in = serving.Input{Field: field, Text: instance.Text, IDs: instance.GetInputIds(), Candidates: instance.GetCandidates()}
	switch {
	case forms != 1:
		err = wire.Invalid(field, "must have either text, or at least one of input_ids, or a conversation, and only one of them")
	case serving.IsConversation(instance):
		in.Conversation, err = serving.ConversationOf(instance, field+".")
	case in.Text == nil:
		in.Field += ".input_ids"
	case !instance.GetShorthand() && len(in.Candidates) == 0: // otherwise there is no member that is alone at fault
		in.Field += ".text"
	}
	return in, err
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
