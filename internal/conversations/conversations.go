// Package conversations reads a file of recorded conversations.
package conversations

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const conversationForm = `each line should be like {"bot_name": "Ada", "chat_history": [{"sender": "user", "message": "Hi"}]}`

// Conversation is an entry of the file, and the line on which it starts.
type Conversation struct {
	*penstockv1.Instance
	Line int
}

// Read reads a JSONL file, or a JSON array. Each entry is a conversation as the predict
// route takes it, or else has OpenAI's "messages". Other keys are ignored.
func Read(path string) (conversations []Conversation, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the conversations: %w", err)
	}
	decoder := jsontext.NewDecoder(bytes.NewReader(data))
	line, counted := 1, 0
	for {
		if kind := decoder.PeekKind(); kind == '[' && decoder.StackDepth() == 0 || kind == ']' {
			if _, err := decoder.ReadToken(); err == nil {
				continue
			}
		}
		rest := bytes.TrimLeft(data[decoder.InputOffset():], ", \t\r\n")
		if len(rest) == 0 && decoder.StackDepth() == 0 {
			break
		}
		start := len(data) - len(rest)
		line, counted = line+bytes.Count(data[counted:start], []byte("\n")), start
		conversation, err := readConversation(decoder)
		if err != nil {
			return nil, fmt.Errorf("%s, line %d: %w; %s", path, line, err, conversationForm)
		}
		conversations = append(conversations, Conversation{conversation, line})
	}
	if len(conversations) == 0 {
		return nil, fmt.Errorf("%s holds no conversation; %s", path, conversationForm)
	}
	return conversations, nil
}

// entry has the fields of both forms.
type entry struct {
	BotName  *string `json:"bot_name"`
	UserName *string `json:"user_name"`
	Memory   *string `json:"memory"`
	Prompt   *string `json:"prompt"`
	History  []struct {
		Sender  string  `json:"sender"`
		Message *string `json:"message"`
	} `json:"chat_history"`
	Messages []struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	} `json:"messages"`
}

func readConversation(decoder *jsontext.Decoder) (*penstockv1.Instance, error) {
	var e entry
	err := json.UnmarshalDecode(decoder, &e, json.MatchCaseInsensitiveNames(true))
	if mismatch, ok := errors.AsType[*json.SemanticError](err); ok {
		return nil, fmt.Errorf("the value at %q has the wrong type", mismatch.JSONPointer)
	}
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		err = syntax.Err
	}
	switch {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return nil, errors.New("the JSON is cut short")
	case err != nil:
		return nil, err
	case e.History == nil && len(e.Messages) > 0:
		return e.fromMessages()
	case e.BotName == nil || *e.BotName == "":
		return nil, errors.New("bot_name is missing")
	case e.History == nil:
		return nil, errors.New("chat_history is missing")
	}
	c := &penstockv1.Instance{BotName: e.BotName, UserName: e.UserName, Memory: e.Memory, Prompt: e.Prompt}
	for i, turn := range e.History {
		if turn.Sender == "" || turn.Message == nil {
			return nil, fmt.Errorf("chat_history[%d] lacks its sender or its message", i)
		}
		c.ChatHistory = append(c.ChatHistory, &penstockv1.Turn{Sender: turn.Sender, Message: *turn.Message})
	}
	return c, nil
}

func (e entry) fromMessages() (*penstockv1.Instance, error) {
	c := &penstockv1.Instance{BotName: new("Assistant"), UserName: new("User"), Memory: new("")}
	for i, m := range e.Messages {
		switch m.Role {
		case "":
			return nil, fmt.Errorf("messages[%d] lacks its role", i)
		case "system", "developer":
			*c.Memory += m.Content
		case "assistant":
			c.ChatHistory = append(c.ChatHistory, &penstockv1.Turn{Sender: *c.BotName, Message: m.Content})
		default:
			c.ChatHistory = append(c.ChatHistory, &penstockv1.Turn{Sender: *c.UserName, Message: m.Content})
		}
	}
	return c, nil
}
