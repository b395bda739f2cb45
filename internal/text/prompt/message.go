package prompt

import (
	"fmt"
	"strings"
)

// Message is one turn of a conversation.
type Message struct {
	Role    string // as [Role] gives it
	Content string
	// Parts are the pieces of Content, if it was sent as a list. They are ignored unless Content is [JoinParts] of them.
	Parts []string
	Name  string // the speaker's, if any
	// Reasoning is the assistant's thinking before Content. Most templates leave it out of earlier turns.
	Reasoning string
	// ToolCallID says which call a tool's message answers.
	ToolCallID string
}

// JoinParts joins a message's text parts with newlines. Most templates take only a string, and would garble a list.
func JoinParts(parts []string) string { return strings.Join(parts, "\n") }

// parts returns Content as a list of at least one part.
func (m Message) parts() []string {
	if len(m.Parts) > 1 && JoinParts(m.Parts) == m.Content {
		return m.Parts
	}
	return []string{m.Content}
}

// IsSystem reports whether m is a system message, under either of that role's names.
func (m Message) IsSystem() bool { return m.Role == "system" || m.Role == "developer" }

// Role maps a role's usual names, in any case, to user, assistant, system, developer or tool.
func Role(name string) (role string, ok bool) {
	switch name = strings.ToLower(strings.TrimSpace(name)); name {
	case "user", "assistant", "system", "developer", "tool":
		return name, true
	case "human":
		return "user", true
	case "ai", "bot", "chatbot", "gpt", "model":
		return "assistant", true
	case "function", "ipython", "observation":
		return "tool", true
	}
	return "", false
}

// MessageError refuses one message of a conversation.
type MessageError struct {
	Index int
	Field string // such as "role" or "content[1].type"; empty for the whole message
	Cause string // continues a sentence that starts with the field's name
}

// Path returns the field's path, such as messages[2].role, given the name of the list.
func (e *MessageError) Path(list string) string {
	return strings.TrimSuffix(fmt.Sprintf("%s[%d].%s", list, e.Index, e.Field), ".")
}

func (e *MessageError) Error() string { return e.Path("messages") + " " + e.Cause }

func unknownRole(name string) string {
	return fmt.Sprintf("must be user, assistant, system, developer or tool, not %.40q; a speaker's name goes in \"name\"", name)
}
