package server

import (
	"cmp"
	"fmt"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/text/conversations"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// instances are the inputs of a predict call.
type instances []*penstockv1.Instance

func instanceField(index int) string { return fmt.Sprintf("instances[%d]", index) }

// spell is half of the predict route's [adapter].
func (list instances) spell(field engine.Field, index int) string {
	switch instance := list[index]; {
	case field != engine.FieldPrompt:
		return "parameters." + string(field)
	case instance.GetShorthand() || isConversation(instance):
		return instanceField(index)
	case instance.Text != nil:
		return instanceField(index) + ".text"
	default:
		return instanceField(index) + ".input_ids"
	}
}

func isConversation(i *penstockv1.Instance) bool {
	return cmp.Or(i.BotName, i.UserName, i.Memory, i.Prompt) != nil || len(i.GetChatHistory()) > 0
}

// input checks the form of an instance.
func (list instances) input(index int) (in input, err error) {
	instance, forms := list[index], 0
	for _, given := range []bool{instance.Text != nil, len(instance.GetInputIds()) > 0, isConversation(instance)} {
		if given {
			forms++
		}
	}
	if forms != 1 {
		return in, invalid(instanceField(index), "must have either text, or at least one of input_ids, or a conversation, and only one of them")
	}
	if isConversation(instance) {
		in.conversation, err = conversationOf(instance, instanceField(index)+".")
		return in, err
	}
	return input{text: instance.Text, ids: instance.GetInputIds()}, nil
}

// conversationOf reads fields whose names have a prefix.
func conversationOf(instance *penstockv1.Instance, prefix string) (*formatter.Conversation, error) {
	switch {
	case instance.GetBotName() == "":
		return nil, invalid(prefix+"bot_name", "is required in a conversation, to say who replies")
	case len(instance.GetChatHistory()) > maxMessages:
		return nil, invalid(prefix+"chat_history", "%s", tooMany(maxMessages))
	}
	for i, turn := range instance.GetChatHistory() {
		if turn.GetSender() == "" {
			return nil, invalid(fmt.Sprintf("%schat_history[%d].sender", prefix, i), "is required: bot_name for the bot's turn, or anything else for the user's")
		}
	}
	return conversations.FromInstance(instance), nil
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
