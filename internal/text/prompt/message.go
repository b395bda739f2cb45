package prompt

import (
	"fmt"
	"strings"
)

// Message is one turn of a conversation.
type Message struct {
	Role    string // as [Role] gives it
	Content string
	// Parts are the pieces in which Content was sent, if it was a list. They count only while
	// Content is [JoinParts] of them.
	Parts []string
	Name  string // the speaker's, if any
	// Reasoning is what led the assistant to Content. Templates leave out that of earlier turns.
	Reasoning string
	// ToolCallID says which call a tool's message answers.
	ToolCallID string
}

// JoinParts returns the content of a message that was sent as several text parts: the parts, with
// a newline between each two. Most templates take only a string, and would drop or garble a list.
func JoinParts(parts []string) string { return strings.Join(parts, "\n") }

// parts is Content as a list, which is never empty.
func (m Message) parts() []string {
	if len(m.Parts) > 1 && JoinParts(m.Parts) == m.Content {
		return m.Parts
	}
	return []string{m.Content}
}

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

// Path names the field, in a list of messages that has this name.
func (e *MessageError) Path(list string) string {
	return strings.TrimSuffix(fmt.Sprintf("%s[%d].%s", list, e.Index, e.Field), ".")
}

func (e *MessageError) Error() string { return e.Path("messages") + " " + e.Cause }

func unknownRole(name string) string {
	return fmt.Sprintf("must be user, assistant, system, developer or tool, not %.40q; a speaker's name goes in \"name\"", name)
}
