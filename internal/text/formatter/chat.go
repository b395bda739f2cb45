package formatter

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/prompt"
)

// ChatSource converts a chat's messages to a conversation. A first system message becomes the persona. The bot and the
// user each take the name of their last named message.
func ChatSource(messages []prompt.Message) *Source {
	c := &Conversation{BotName: "Assistant", UserName: "User"}
	for _, m := range messages {
		switch {
		case slices.Contains([]string{RoleSystem, RoleTool}, strings.ToLower(strings.TrimSpace(m.Name))): // such a name would claim that role's turns
		case m.Role == RoleBot:
			c.BotName = cmp.Or(m.Name, c.BotName)
		case m.Role == RoleUser:
			c.UserName = cmp.Or(m.Name, c.UserName)
		}
	}
	partner := c.BotName + "'s partner" // the user's own name can't be the sender, since it may equal the bot's
	for i, m := range messages {
		switch {
		case m.IsSystem() && i == 0 && m.Content != "": // an empty one stays a turn, which suppresses a template's default
			c.Memory = m.Content
		case m.IsSystem():
			c.History = append(c.History, Message{RoleSystem, m.Content})
		case m.Role == RoleBot:
			c.History = append(c.History, Message{c.BotName, m.Content})
		case m.Role == RoleTool:
			c.History = append(c.History, Message{RoleTool, m.Content})
		default:
			c.History = append(c.History, Message{partner, m.Content})
		}
	}
	return &Source{Conversation: c}
}

// Messages are what a reward model's chat template gets of c, before the reply, if nothing is cut.
func (c *Conversation) Messages() []prompt.Message {
	d, speakers := document{blocks: []block{{plainText, c.Memory}, {plainText, c.Prompt}}}, c.speakers()
	for _, m := range c.History {
		d.blocks = append(d.blocks, block{&template{role: speakers.role(m.Sender)}, m.Text})
	}
	return d.messages()
}

// render writes d with the chat template. If the template refuses or drops a turn, render retries with alternating
// roles, and then also without a system message.
func (e *encoder) render(d document) document {
	if e.bytes(d) > maxAddedBytes+d.valueBytes() && e.err == nil {
		e.err = errAdded
	}
	if e.err != nil {
		return document{}
	}
	messages, options := d.messages(), prompt.RenderOptions{MaxBytes: maxChatBytes}
	parts, err := e.chat.RenderParts(e.ctx, messages, options)
	for _, withSystem := range []bool{true, false} {
		if err != nil && !errors.Is(err, prompt.ErrTooLong) && e.meter.Err() == nil {
			parts, err = e.chat.RenderParts(e.ctx, alternate(messages, d.botName, withSystem), options)
		}
	}
	switch {
	case !e.spend(0):
	case errors.Is(err, prompt.ErrTooLong):
		e.err = errChat
	case err != nil:
		e.err = fmt.Errorf("%w: %w; write a reward_formatter to do without it", ErrChatTemplate, err)
	}
	written := document{blocks: make([]block, len(parts))}
	for i, part := range parts {
		if written.blocks[i] = (block{rawText, part.Text}); part.Plain {
			written.blocks[i].template = plainText
		}
	}
	return written
}

// ErrChatTemplate reports that a reward model's chat template refused a conversation, even with alternating roles.
var ErrChatTemplate = errors.New("the chat template refused the conversation")

// messages converts d for a chat template. The persona and the scenario become one system message.
func (d document) messages() (list []prompt.Message) {
	for _, b := range d.blocks {
		if role := b.template.role; role != "" {
			list = append(list, prompt.Message{Role: role, Content: b.value})
		} else if b.value != "" {
			list = merge(list, RoleSystem, b.value)
		}
	}
	if len(list) == 0 {
		return merge(list, RoleUser, "")
	}
	return joinMerged(list)
}

// alternate merges messages into what the strictest templates accept: an optional system message, then the user and
// the bot in turn. A greeting that the bot made before the user spoke joins the first message, after the bot's name.
func alternate(messages []prompt.Message, botName string, withSystem bool) (list []prompt.Message) {
	opening := RoleUser
	if withSystem && len(messages) > 0 && messages[0].Role == RoleSystem {
		opening = RoleSystem
	}
	userSpoke := false
	for i, m := range messages {
		isReply := m.Role == RoleBot && i == len(messages)-1
		switch userSpoke = userSpoke || m.Role == RoleUser; {
		case !userSpoke && isReply:
			list = merge(merge(list, RoleUser, ""), RoleBot, m.Content)
		case !userSpoke && m.Role == RoleBot:
			list = merge(list, opening, botName+": "+m.Content)
		case !userSpoke:
			list = merge(list, opening, m.Content)
		case m.Role == RoleBot:
			list = merge(list, RoleBot, m.Content)
		default:
			list = merge(list, RoleUser, m.Content)
		}
	}
	return joinMerged(list)
}

// merge adds text to the last message if that message has this role, and otherwise starts a new message.
func merge(list []prompt.Message, role, text string) []prompt.Message {
	if len(list) == 0 || list[len(list)-1].Role != role {
		return append(list, prompt.Message{Role: role, Content: text})
	}
	last := &list[len(list)-1]
	last.Parts = append(last.Parts, text)
	return list
}

// joinMerged moves the texts that merge left in each message's Parts to its Content.
func joinMerged(list []prompt.Message) []prompt.Message {
	for i, m := range list {
		if m.Parts != nil {
			texts := slices.DeleteFunc(slices.Insert(m.Parts, 0, m.Content), func(s string) bool { return s == "" })
			list[i] = prompt.Message{Role: m.Role, Content: strings.Join(texts, "\n\n")}
		}
	}
	return list
}
