package conversations

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/spelling"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// entry has the fields of every supported form of entry.
type entry struct {
	Instances []entry `json:"instances"`
	Text      any     `json:"text"`

	BotName  *string `json:"bot_name"`
	UserName *string `json:"user_name"`
	Memory   *string `json:"memory"`
	Prompt   *string `json:"prompt"`
	History  []struct {
		Sender  string  `json:"sender"`
		Message *string `json:"message"`
	} `json:"chat_history"`

	Messages      []prompt.Fields `json:"messages"`
	Conversations []prompt.Fields `json:"conversations"`
	Conversation  jsontext.Value  `json:"conversation"` // a list of messages, or else an id

	Persona       string `json:"persona"`
	System        string `json:"system"`
	SystemPrompt  string `json:"system_prompt"`
	SystemMessage string `json:"system_message"`
	Scenario      string `json:"scenario"`

	Others map[string]jsontext.Value `json:",embed"` // any other keys, such as a data set's own
}

// checkSpelling refuses a typo that would silently drop the persona or the scenario, but allows a key such as persona_id.
func (e *entry) checkSpelling() error {
	for _, key := range slices.Sorted(maps.Keys(e.Others)) {
		meant := spelling.Nearest(key, []string{"memory", "persona", "scenario", "system", "system_prompt"})
		if meant != "" && len(key) <= len(meant)+1 && key != "person" && e.Others[key].Kind() == jsontext.KindString {
			return fmt.Errorf("%s is not a key of a conversation: did you mean %q?", key, meant)
		}
	}
	return nil
}

func readInstances(value jsontext.Value, texts bool) (instances []*penstockv1.Instance, err error) {
	var e entry
	err = json.Unmarshal(value, &e, json.MatchCaseInsensitiveNames(true))
	if mismatch, ok := errors.AsType[*json.SemanticError](err); ok && mismatch.JSONPointer == "" {
		return nil, errors.New("it is not a JSON object; " + conversationForm)
	} else if ok {
		return nil, fmt.Errorf("the value at %q has the wrong type; %s", mismatch.JSONPointer, conversationForm)
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return nil, fmt.Errorf("%q is given twice", syntax.JSONPointer)
	}
	if e.Instances == nil {
		instance, err := e.instance(texts)
		return []*penstockv1.Instance{instance}, err
	}
	for i := range e.Instances {
		instance, err := e.Instances[i].instance(texts)
		if err != nil {
			return nil, fmt.Errorf("instances[%d].%w", i, err)
		}
		instances = append(instances, instance)
	}
	return instances, nil
}

func (e *entry) instance(texts bool) (*penstockv1.Instance, error) {
	if err := e.checkSpelling(); err != nil {
		return nil, err
	}
	c := &penstockv1.Instance{
		BotName: e.BotName, UserName: e.UserName,
		Memory: extend(e.Memory, e.Persona, e.System, e.SystemPrompt, e.SystemMessage), Prompt: extend(e.Prompt, e.Scenario),
	}
	text, isText := e.Text.(string)
	switch key, list := e.messages(); {
	case e.History == nil && len(list) > 0:
		return c, addMessages(c, key, list)
	case texts && e.History == nil && isText:
		return &penstockv1.Instance{Text: &text}, nil
	case texts && e.History == nil && e.BotName == nil:
		return nil, errors.New(`text, messages or chat_history is missing; each line should be like {"text": "…"} or {"messages": [{"role": "user", "content": "Hi"}]}`)
	case e.History == nil && e.Messages != nil:
		return nil, errors.New("messages is empty; give at least one, or remove the line")
	case c.GetBotName() == "":
		return nil, errors.New("bot_name is missing; " + conversationForm)
	case e.History == nil:
		return nil, errors.New("chat_history is missing; " + conversationForm)
	}
	for i, turn := range e.History {
		if turn.Sender == "" || turn.Message == nil {
			return nil, fmt.Errorf("chat_history[%d] lacks its sender or its message; %s", i, conversationForm)
		}
		c.ChatHistory = append(c.ChatHistory, &penstockv1.Turn{Sender: turn.Sender, Message: *turn.Message})
	}
	return c, nil
}

func (e *entry) messages() (key string, list []prompt.Fields) {
	switch {
	case len(e.Messages) > 0:
		return "messages", e.Messages
	case len(e.Conversations) > 0:
		return "conversations", e.Conversations
	case json.Unmarshal(e.Conversation, &list) == nil:
		return "conversation", list
	}
	return "", nil
}

// extend appends lines to a text. It skips a line equal to the text, since files often give one text under two keys.
func extend(text *string, more ...string) *string {
	for _, line := range more {
		switch {
		case line == "" || text != nil && *text == line:
		case text == nil || *text == "":
			text = &line
		default:
			text = new(*text + "\n" + line)
		}
	}
	return text
}

// addMessages adds the leading system messages to the persona, and the other messages as turns. If the entry doesn't
// name the bot or the user, that speaker's last named message does.
func addMessages(c *penstockv1.Instance, key string, list []prompt.Fields) error {
	messages, names := make([]prompt.Message, len(list)), map[string]string{}
	for i, fields := range list {
		m, _, err := prompt.ReadMessage(context.Background(), i, fields)
		if fault, ok := errors.AsType[*prompt.MessageError](err); ok {
			return fmt.Errorf("%s %s", fault.Path(key), fault.Cause)
		}
		if m.Role == "tool" {
			return fmt.Errorf("%s[%d] is a tool's result, and a conversation has no such speaker; leave it out", key, i)
		}
		if messages[i] = m; !strings.EqualFold(m.Name, "system") { // such a name would claim the system's turns
			names[m.Role] = cmp.Or(m.Name, names[m.Role])
		}
	}
	bot, user := cmp.Or(c.GetBotName(), names["assistant"], "Assistant"), cmp.Or(c.GetUserName(), names["user"], "User")
	c.BotName, c.UserName, c.Memory = &bot, &user, new(c.GetMemory())
	senders := map[string]string{"assistant": bot, "user": user, "system": "system", "developer": "system"}
	if strings.EqualFold(user, bot) {
		senders["user"] = bot + "'s partner"
	}
	if slices.ContainsFunc(messages, func(m prompt.Message) bool { return m.Content == c.GetPrompt() }) {
		c.Prompt = nil // data sets repeat the first message under that key
	}
	for _, m := range messages {
		if m.IsSystem() && len(c.ChatHistory) == 0 {
			c.Memory = extend(c.Memory, m.Content)
		} else {
			c.ChatHistory = append(c.ChatHistory, &penstockv1.Turn{Sender: senders[m.Role], Message: m.Content})
		}
	}
	return nil
}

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
