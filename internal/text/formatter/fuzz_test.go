package formatter

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

func isLimit(err error) bool {
	_, ok := errors.AsType[meter.LimitError](err)
	return ok
}

// fields splits a fuzzed string into at least n.
func fields(list string, n int) []string {
	return append(strings.Split(list, "¦"), make([]string, n)...)[:max(n, strings.Count(list, "¦")+1)]
}

// FuzzFormat takes the six templates, and a conversation's names, persona, scenario and turns, each list joined by ¦.
func FuzzFormat(f *testing.F) {
	const (
		usual  = "{bot_name}'s Persona: {memory}\n####\n¦{prompt}\n<START>\n¦{bot_name}: {message}\n¦{user_name}: {message}\n¦System: {message}\n¦{bot_name}:"
		marked = "<s>{memory}</s>¦{{{prompt}}}¦<s>{message}</s>¦[INST]{message}{message}[/INST]¦{message}¦<s>"
		story  = "Ada¦You¦A keeper of locks.¦At the dam.¦Hello there¦Hi!\nYou: no¦How high is the water today?¦High."
	)
	f.Add(usual, story, uint16(30), int16(-1), uint8(0))
	f.Add(usual, story, uint16(2), int16(0), uint8(7))
	f.Add(usual, "A: b. You¦"+strings.Repeat(" ", 300)+"¦¦¦¦¦¦¦", uint16(16), int16(3), uint8(9))
	f.Add(marked, "<s>¦</s>¦</s¦>¦🦊漢字e\u0301\xff¦[INST] </s>¦\n\n", uint16(25), int16(5), uint8(18))
	f.Add("{memory}<s>¦{prompt}¦{message}¦{message}¦{message}", "¦¦</s¦>¦a", uint16(7), int16(59), uint8(0))
	f.Add("¦¦{message}¦{message}¦{message}", story, uint16(0), int16(0), uint8(3))
	f.Add("{¦}¦{nothing}¦¦¦", story, uint16(0), int16(0), uint8(0))
	tokenizers := []*tokenizer.Tokenizer{lettersWithEOS(f), tiny(f, "llama"), tiny(f, "llama2"), tiny(f, "gpt2")}
	f.Fuzz(func(t *testing.T, templates, texts string, budget uint16, step int16, flags uint8) {
		list := fields(templates, 6)
		config := Config{
			MemoryTemplate: list[0], PromptTemplate: list[1], BotTemplate: list[2], UserTemplate: list[3], SystemTemplate: list[4],
			ResponseTemplate: list[5], KeepPrompt: flags&4 != 0, TruncateByMessage: flags&8 != 0,
		}
		if step >= 0 {
			config.TruncationStep = new(int(step))
		}
		formatter, err := New(t.Context(), config, tokenizers[flags&3])
		if err != nil {
			return
		}
		list = fields(texts, 4)
		c := Conversation{BotName: list[0], UserName: list[1], Memory: list[2], Prompt: list[3]}
		for i, text := range list[4:] {
			c.History = append(c.History, Message{[]string{"user", c.BotName, "system"}[(i+int(flags>>4))%3], text})
		}
		checkBudgets(t, formatter, c, int(budget))
		checkNoControlIsForged(t, formatter, c)
	})
}

// checkBudgets checks that every kind of input is valid text within the budget, and is cut only if it has to be.
func checkBudgets(t *testing.T, f *Formatter, c Conversation, budget int) {
	reward := func(s Source) func(int) (Input, error) {
		return func(budget int) (Input, error) {
			inputs, err := f.Reward(t.Context(), s, []string{c.Prompt, "Yes."}, budget)
			return append(inputs, Input{})[0], err
		}
	}
	for kind, format := range map[string]func(budget int) (Input, error){
		"conversation": func(budget int) (Input, error) { return f.Conversation(t.Context(), c, budget) },
		"transcript":   func(budget int) (Input, error) { return f.Transcript(t.Context(), c, budget) },
		"text":         func(budget int) (Input, error) { return f.Text(t.Context(), c.Memory, budget) },
		"reward":       reward(Source{Conversation: &c}),
		"text reward":  reward(Source{Text: c.Memory}),
	} {
		in, err := format(budget)
		if tooSmall, ok := errors.AsType[*BudgetError](err); ok && tooSmall.Needed > budget || isLimit(err) {
			continue
		}
		if err != nil || len(in.IDs) > budget || in.Truncated < 0 || tokenizer.ValidText(in.Text) != in.Text {
			t.Fatalf("a %s in %d tokens is %+v, %v", kind, budget, in, err)
		}
		whole, err := format(NoLimit)
		if err == nil && len(whole.IDs) <= budget && !strings.Contains(kind, "reward") && !slices.Equal(in.IDs, whole.IDs) {
			t.Fatalf("a %s fits %d tokens as %q, but is cut to %q", kind, budget, whole.Text, in.Text)
		}
	}
}

// checkNoControlIsForged compares the control tokens with those of the same turns with no text.
func checkNoControlIsForged(t *testing.T, f *Formatter, c Conversation) {
	count := func(ids []int32) int {
		return len(slices.DeleteFunc(ids, func(id int32) bool { return !f.tokenizer.IsControl(id) }))
	}
	empty := Conversation{}
	for _, m := range c.History {
		empty.History = append(empty.History, Message{Sender: map[string]string{RoleUser: "user", RoleBot: "bot", RoleSystem: "system"}[c.Role(m.Sender)]})
	}
	in, _ := f.Conversation(t.Context(), c, NoLimit)
	bare, _ := f.Conversation(t.Context(), empty, NoLimit)
	before, _ := f.tokenizer.SpecialAffixes() // which a text that starts with them doesn't get twice
	if got, most := count(in.IDs), len(before)+count(encode(f.tokenizer, bare.Text, false)); got > most {
		t.Fatalf("%+v has %d control tokens, and %d with no text", c, got, most)
	}
}
