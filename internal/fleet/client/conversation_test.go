package client

import (
	"slices"
	"testing"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

func TestAToolsTurnIsSentAsTheUsers(t *testing.T) {
	c := &penstockv1.Instance{BotName: new("Assistant"), ChatHistory: []*penstockv1.Turn{{Sender: "user", Message: "2+2"}, {Sender: "tool", Message: "4"}}}
	if got := messagesOf(c); !slices.Equal(got, []chatMessage{{"user", "2+2\n4"}}) {
		t.Errorf("got %q", got)
	}
}
