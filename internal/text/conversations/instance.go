package conversations

import (
	"cmp"

	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// FromInstance converts a predict instance to the formatter's conversation.
func FromInstance(instance *penstockv1.Instance) *formatter.Conversation {
	c := &formatter.Conversation{
		BotName: instance.GetBotName(), UserName: *cmp.Or(instance.UserName, new(formatter.DefaultUserName)),
		Memory: instance.GetMemory(), Prompt: instance.GetPrompt(),
	}
	for _, turn := range instance.GetChatHistory() {
		c.History = append(c.History, formatter.Message{Sender: turn.GetSender(), Text: turn.GetMessage()})
	}
	return c
}
