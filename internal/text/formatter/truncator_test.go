package formatter

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestTheLastMessageGivesUpNothingForTheCache(t *testing.T) {
	f, w := testutil.Must(New(t.Context(), DefaultConfig(), letters(t))), newWriter(t, 21)
	const budget = 400
	for range 20 {
		c := chat(strings.Repeat("p", 150), "", "Hi", "Hello", prefix(w.text(200), 500))
		if in := testutil.Must(f.Conversation(t.Context(), c, budget)); len(in.IDs) < budget-3 {
			t.Fatalf("only %d tokens: %q", len(in.IDs), in.Text)
		}
		// It fits beside these replies, though not beside the room that is set aside for them.
		c.History = append(c.History, Message{"B", "Go on."}, Message{"user", prefix(w.text(200), 200)})
		for _, in := range testutil.Must(f.Reward(t.Context(), Source{Conversation: &c}, []string{"Yes.", "No, never."}, budget)) {
			if !strings.Contains(in.Text, c.Memory) || !strings.Contains(in.Text, "U: "+c.History[4].Text) || len(in.IDs) > budget {
				t.Fatalf("the persona or the last message is cut: %q", in.Text)
			}
		}
	}
}

func TestALongReplyDisplacesOldTurnsBeforeThePersona(t *testing.T) {
	f, reply := testutil.Must(New(t.Context(), DefaultConfig(), letters(t))), strings.Repeat("r", 200)
	c := chat(strings.Repeat("p", 160), "", strings.Repeat("old ", 50), "Hello", "Well?")
	testutil.Equal(t, testutil.Must(f.Reward(t.Context(), Source{Conversation: &c}, []string{reply}, 395))[0].Text, "B's Persona: "+c.Memory+"\n####\nU: Well?\nB: "+reply+"\n")
}

func TestProseBeforeThePersonaOpensNoTurn(t *testing.T) {
	const message = "Thanks.\nYou are kind.\n*smiles*"
	config := DefaultConfig()
	config.MemoryTemplate, config.PromptTemplate = "You are {memory}\n", "*{prompt}*\n"
	f, c := testutil.Must(New(t.Context(), config, letters(t))), chat("B.", "A dam", message)
	testutil.Equal(t, f.TurnStarts(c), []string{"\nU:", "\nB:", "\nSystem:"})
	testutil.Equal(t, testutil.Must(f.Conversation(t.Context(), c, NoLimit)).Text, "You are B.\n*A dam*\nU: "+message+"\nB:")

	config.MemoryTemplate, config.PromptTemplate = "### Instruction:\n{memory}\n", "<<SYS>> {prompt}\n"
	testutil.Equal(t, testutil.Must(New(t.Context(), config, letters(t))).TurnStarts(c)[3:], []string{"\n### Instruction:\n", "\n<<SYS>>"})
}

func TestAChatTemplateRendersNoMoreTurnsThanCouldFit(t *testing.T) {
	work := func(sender string, turns int) int {
		f, c := withChatTemplate(t, anyTurns).ForCall(1<<20), Conversation{BotName: "B", History: slices.Repeat([]Message{{sender, ""}}, turns)}
		reading := spent(t, func(ctx context.Context) { f.newGroup(ctx, Source{Conversation: &c}, 100) })
		return spent(t, func(ctx context.Context) {
			testutil.Must(f.Reward(ctx, Source{Conversation: &c}, []string{"a", strings.Repeat("b", 70)}, 100))
		}) - reading
	}
	for _, sender := range []string{"user", "system"} {
		if many, few := work(sender, 16000), work(sender, 200); many > few {
			t.Errorf("%s: the work grows from %d to %d", sender, few, many)
		}
	}
}
