package serving

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"strings"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/conversations"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// Request is what every dialect decodes a call to: inputs that share their parameters.
type Request struct {
	Inputs []Input
	// Values are the caller's own, not yet checked. They know the dialect's name for each parameter.
	params.Values
	// CutToDefault lets the submission's max_input_tokens cut the inputs, if the caller gave none.
	CutToDefault bool
	// PromptLogprobs asks for the logprobs of the inputs' own tokens.
	PromptLogprobs bool
	// ShowsScores says that the reply has each scorer's score, or the candidates.
	ShowsScores bool
	// KeptTokenBytes is what the reply holds for each generated token beside its text. It is zero if only the text is kept.
	KeptTokenBytes int
	// Formatter, unless nil, replaces the model's.
	Formatter *formatter.Formatter
	// Reading, unless empty, replaces a classifier's.
	Reading formatter.Reading
	// Truncation, if set, has max_input_tokens cut chats too, from that side. It came as truncate_prompt_tokens.
	Truncation Side
}

// Side is the end of an input that is cut.
type Side string

// The sides.
const (
	Left  Side = "left"
	Right Side = "right"
)

// Input is a prompt as a caller gave it: text, a conversation, a chat, or else token ids.
type Input struct {
	Field        string // its name in the dialect, for errors
	Text         *string
	Conversation *formatter.Conversation
	Chat         *Chat
	IDs          []int64 // as wide as on the wire, until [Model.Tokens] has checked them
	// Candidates are replies to the text or the conversation, for a classifier to score.
	Candidates []string
	// TextPair is the second of a classifier's two texts.
	TextPair *string
}

// Chat is what the model's chat template is applied to.
type Chat struct {
	Messages []prompt.Message
	prompt.RenderOptions
}

// source is what a reward model reads of the input, which is nil for ids. replyStart is the part of the
// reply that a chat's last message already has.
func (in Input) source() (_ *formatter.Source, replyStart string) {
	switch {
	case in.Text != nil:
		return &formatter.Source{Text: *in.Text}, ""
	case in.Conversation != nil:
		return &formatter.Source{Conversation: in.Conversation}, ""
	case in.Chat == nil:
		return nil, ""
	}
	messages, replyStart := in.Chat.split()
	return formatter.ChatSource(messages), replyStart
}

// split takes off a last message that the reply continues.
func (c *Chat) split() (_ []prompt.Message, replyStart string) {
	if last := len(c.Messages) - 1; c.ContinueFinalMessage && c.Messages[last].Role == "assistant" {
		return c.Messages[:last], c.Messages[last].Content
	}
	return c.Messages, ""
}

// SetInputs takes inputs that came in one field. If there are several, each is named by its index.
func (r *Request) SetInputs(field string, inputs []Input) {
	r.Inputs = inputs
	for i := range inputs {
		if inputs[i].Field = field; len(inputs) > 1 {
			inputs[i].Field = fmt.Sprintf("%s[%d]", field, i)
		}
	}
}

// ChoicesPerPrompt is within its range by the time a [Sink] begins.
func (r *Request) ChoicesPerPrompt() int { return int(params.Or(r.N, 1)) }

func (r *Request) priority(defaults params.Generation) int64 {
	return params.Or(cmp.Or(r.Priority, defaults.Priority), 0)
}

// Ignored is the value of the [call.IgnoredHeader]. It is short and plain, whatever the names.
func (r *Request) Ignored() string {
	const longest, longestName = 1024, 64
	var names []string
	size := 0
	for _, name := range r.Unknown {
		name = strings.Map(func(c rune) rune {
			if c <= ' ' || c > '~' || strings.ContainsRune(`,"\`, c) {
				return '?'
			}
			return c
		}, cmp.Or(name[:min(len(name), longestName)], " "))
		if size += len(name) + len(", "); size > longest || len(names) == params.MaxUnknown-1 {
			names = append(names, "...")
			break
		}
		names = append(names, name)
	}
	return strings.Join(names, ", ")
}

// NameIgnored sets that header, if the request has fields that we have never heard of.
func (r *Request) NameIgnored(w http.ResponseWriter) {
	if len(r.Unknown) > 0 {
		w.Header().Set(call.IgnoredHeader, r.Ignored())
	}
}

// IsConversation is true of an instance that has any of a conversation's fields.
func IsConversation(i *penstockv1.Instance) bool {
	return cmp.Or(i.BotName, i.UserName, i.Memory, i.Prompt) != nil || len(i.GetChatHistory()) > 0
}

// ConversationOf reads fields whose names have a prefix.
func ConversationOf(instance *penstockv1.Instance, prefix string) (*formatter.Conversation, error) {
	switch {
	case instance.GetBotName() == "":
		return nil, wire.Invalid(prefix+"bot_name", "is required in a conversation, to say who replies")
	case len(instance.GetChatHistory()) > wire.MaxMessages:
		return nil, wire.Invalid(prefix+"chat_history", "%s", wire.TooMany(wire.MaxMessages))
	}
	for i, turn := range instance.GetChatHistory() {
		if turn.GetSender() == "" {
			return nil, wire.Invalid(fmt.Sprintf("%schat_history[%d].sender", prefix, i), "is required: bot_name for the bot's turn, or anything else for the user's")
		}
	}
	return conversations.FromInstance(instance), nil
}

// DecodeTurns is the decoder of a chat_history.
func DecodeTurns(dec *jsontext.Decoder, turns *[]*penstockv1.Turn) error {
	return wire.DecodeList(dec, wire.MaxMessages, func() error {
		if dec.PeekKind() != jsontext.KindBeginObject {
			return wire.RefuseValue(dec, `must be {"sender": ..., "message": ...}`)
		}
		*turns = append(*turns, &penstockv1.Turn{})
		return json.UnmarshalDecode(dec, (*turns)[len(*turns)-1])
	})
}
