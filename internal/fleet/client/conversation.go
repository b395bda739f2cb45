package client

import (
	"cmp"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// The OpenAI routes have no formatter, so a conversation is written out here.

// Text writes a conversation as the default formatter would.
func Text(c *penstockv1.Instance) string {
	var text strings.Builder
	text.WriteString(c.GetBotName() + "'s Persona: " + c.GetMemory() + "\n####\n" + c.GetPrompt() + "\n<START>\n")
	for _, turn := range c.GetChatHistory() {
		text.WriteString(Line(c, turn))
	}
	return text.String() + c.GetBotName() + ":"
}

// Line is a turn's part of [Text].
func Line(c *penstockv1.Instance, turn *penstockv1.Turn) string {
	speaker := userName(c)
	switch Role(c, turn) {
	case formatter.RoleBot:
		speaker = c.GetBotName()
	case formatter.RoleSystem:
		speaker = "System"
	}
	return speaker + ": " + turn.GetMessage() + "\n"
}

// Role tells whose turn it is, as a server would.
func Role(c *penstockv1.Instance, turn *penstockv1.Turn) string {
	return (&formatter.Conversation{BotName: c.GetBotName(), UserName: userName(c)}).Role(turn.GetSender())
}

func userName(c *penstockv1.Instance) string {
	return cmp.Or(c.GetUserName(), formatter.DefaultUserName)
}

type chatMessage struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// messagesOf makes text one message of the user's.
func messagesOf(c *penstockv1.Instance) (messages []chatMessage) {
	if c.Text != nil {
		return []chatMessage{{formatter.RoleUser, c.GetText()}}
	}
	system := c.GetMemory() + "\n\n" + c.GetPrompt()
	if !strings.EqualFold(c.GetBotName(), formatter.RoleBot) {
		system = "You are " + c.GetBotName() + ".\n\n" + strings.TrimSpace(system)
	}
	if system = strings.TrimSpace(system); system != "" {
		messages = append(messages, chatMessage{formatter.RoleSystem, system})
	}
	for _, turn := range c.GetChatHistory() {
		role := Role(c, turn)
		if role == formatter.RoleTool { // OpenAI's servers take that role only in answer to a call
			role = formatter.RoleUser
		}
		if last := len(messages) - 1; last >= 0 && messages[last].Role == role { // many templates demand that roles alternate
			messages[last].Content += "\n" + turn.GetMessage()
		} else {
			messages = append(messages, chatMessage{role, turn.GetMessage()})
		}
	}
	return messages
}
