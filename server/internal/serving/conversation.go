package serving

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"

	"github.com/penstock-llm/penstock/internal/text/conversations"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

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
