package formatter

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

func TestDefaultTemplates(t *testing.T) {
	f := testutil.Must(New(t.Context(), DefaultConfig(), letters(t)))
	c := Conversation{"Ada", "You", "kind {prompt}", "100%s", []Message{{"Ada", "Hi {user_name}"}, {"user", "{{}"}}}
	testutil.Equal(t, testutil.Must(f.Conversation(t.Context(), c, NoLimit)).Text,
		"Ada's Persona: kind {prompt}\n####\n100%s\n<START>\nAda: Hi {user_name}\nYou: {{}\nAda:")
	testutil.Equal(t, testutil.Must(f.Conversation(t.Context(), Conversation{BotName: "Ada"}, NoLimit)).Text, "Ada's Persona: \n####\n\n<START>\nAda:")
	testutil.Equal(t, testutil.Must(testutil.Must(New(t.Context(), bare(Config{}), letters(t))).Conversation(t.Context(), c, NoLimit)).Text, "Hi {user_name}{{}")
}

func TestTemplateSyntax(t *testing.T) {
	tok := letters(t)
	f := testutil.Must(New(t.Context(), bare(Config{ResponseTemplate: `{{"{bot_name}": {{{user_name}}}, {{message}}`}), tok))
	testutil.Equal(t, testutil.Must(f.Conversation(t.Context(), chat("", ""), NoLimit)).Text, `{"B": {U}, {message}`)

	for want, c := range map[string]Config{
		"bot_template has the unknown placeholder {mesage}: it may use {bot_name}, {user_name}, {message};": {BotTemplate: "{mesage}"},
		"response_template has the unknown placeholder {message}: it may use {bot_name}, {user_name};":      {ResponseTemplate: "{message}"},
		"memory_template has an unmatched {: write {{":                                                      {MemoryTemplate: "{memory"},
		"prompt_template has an unmatched }":                                                                {PromptTemplate: "{prompt}}"},
		"user_template may have at most 65536 bytes, and 256 braces":                                        {UserTemplate: strings.Repeat("{message}", 129)},
		"bot_template has no {message}":                                                                     {BotTemplate: "{bot_name}: {{message}}"},
		"user_template has no {message}":                                                                    {UserTemplate: "{user_name}\n"},
		"system_template has no {message}":                                                                  {},
		"truncation_step must not be negative":                                                              {TruncationStep: new(-1)},
	} {
		if _, err := New(t.Context(), c, tok); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestOnlyTemplatesSpellSpecialTokens(t *testing.T) {
	eachTokenizer(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		var special string
		for _, spelling := range []string{"</s>", "<|eot_id|>", "<|endoftext|>"} {
			if ids := encode(tok, spelling, false); len(ids) == 1 && tok.Decode(ids, tokenizer.DecodeOptions{SkipSpecial: true}) == "" {
				special = spelling
			}
		}
		if special == "" {
			t.Skip("the tokenizer has none of the special tokens that this test knows")
		}
		id := encode(tok, special, false)[0]
		count := func(in Input) int {
			return len(slices.DeleteFunc(in.IDs, func(other int32) bool { return other != id }))
		}
		turn := "{user_name}{bot_name}" + special[:2] + "{message} " + special
		f := testutil.Must(New(t.Context(), bare(Config{MemoryTemplate: "{memory}", PromptTemplate: "{prompt}", BotTemplate: turn, UserTemplate: turn, ResponseTemplate: "{bot_name}"}), tok))
		c := Conversation{special, special, "a" + special + special[:2], special[2:], []Message{{"user", special[2:]}, {special, special}}}
		testutil.Equal(t, count(testutil.Must(f.Conversation(t.Context(), c, NoLimit))), 2)

		_, after := tok.SpecialAffixes()
		testutil.Equal(t, count(testutil.Must(f.Reward(t.Context(), Source{Conversation: &c}, []string{special}, NoLimit))[0]), 3+len(after))
		testutil.Equal(t, count(testutil.Must(f.Reward(t.Context(), Source{Text: special + special[:2]}, []string{special[2:] + special}, NoLimit))[0]), 1+len(after))
	})
}

func TestATemplatesBOSIsNotDoubled(t *testing.T) {
	f := testutil.Must(New(t.Context(), bare(Config{MemoryTemplate: "<s>", ResponseTemplate: "</s>"}), letters(t)))
	testutil.Equal(t, testutil.Must(f.Conversation(t.Context(), Conversation{}, 2)), Input{IDs: []int32{1, 2}, Text: "<s></s>"})
}

func TestOrderOfCutting(t *testing.T) {
	tok := letters(t)
	usual := chat("mm", "pqrs", "abcd", "efgh", "ijkl")
	for _, c := range []struct {
		conversation Conversation
		budget       int
		byMessage    bool
		want         string
	}{
		{usual, 31, false, "[mm](pqrs)Uabcd;Befgh;Uijkl;B:"},
		{usual, 29, false, "[mm](pq)Uabcd;Befgh;Uijkl;B:"},
		{usual, 27, false, "[mm]Uabcd;Befgh;Uijkl;B:"},
		{usual, 23, false, "[mm]Ucd;Befgh;Uijkl;B:"},
		{usual, 23, true, "[mm]Befgh;Uijkl;B:"},
		{usual, 21, false, "[mm]Befgh;Uijkl;B:"},
		{usual, 11, false, "[mm]Ukl;B:"},
		{usual, 11, true, "[mm]Ukl;B:"},
		{usual, 3, false, "B:"},
		{chat("0123456789", "", "a"), 20, false, "[0123456789]()Ua;B:"},
		{chat("0123456789", "p", "a"), 20, false, "[01234567](p)Ua;B:"},
		{chat("0123456789", "p", "abcdefgh"), 20, false, "[01234567]Udefgh;B:"},
		{chat("🦊🦊🦊", "", "🦊🦊🦊"), 18, false, "[🦊]U🦊;B:"},
		{chat("", "🦊🦊🦊"), 14, false, "[](🦊)B:"},
	} {
		f := testutil.Must(New(t.Context(), terse(0, c.byMessage), tok))
		got := testutil.Must(f.Conversation(t.Context(), c.conversation, c.budget))
		testutil.Equal(t, got.Text, c.want)
		testutil.Equal(t, got.Truncated, len(testutil.Must(f.Conversation(t.Context(), c.conversation, NoLimit)).IDs)-len(got.IDs))
	}
}

func TestWhatIsKeptWithThePersona(t *testing.T) {
	config, c := terse(0, true), chat("mm", "pqrs", "abcd", "efgh", "ijkl")
	config.KeepPrompt = true
	testutil.Equal(t, testutil.Must(testutil.Must(New(t.Context(), config, letters(t))).Conversation(t.Context(), c, 25)).Text, "[mm](pqrs)Befgh;Uijkl;B:")
	c.Prompt = "pqrstuvwxyz"
	testutil.Equal(t, testutil.Must(testutil.Must(New(t.Context(), config, letters(t))).Conversation(t.Context(), c, 25)).Text, "[mm](pqrstuv)Uijkl;B:")

	c.History = slices.Insert(c.History, 0, Message{"system", "x"}, Message{"system", "y"})
	testutil.Equal(t, testutil.Must(testutil.Must(New(t.Context(), terse(0, true), letters(t))).Conversation(t.Context(), c, 25)).Text, "[mm]Sx;Sy;Befgh;Uijkl;B:")
}

func TestBudgetTooSmallForTheResponse(t *testing.T) {
	_, err := testutil.Must(New(t.Context(), terse(0, false), letters(t))).Conversation(t.Context(), chat("m", "p", "a"), 2)
	got, _ := errors.AsType[*BudgetError](err)
	testutil.Equal(t, got, &BudgetError{Budget: 2, Needed: 3, For: "the response_template and BOS"})
}

func TestRandomConversations(t *testing.T) {
	eachTokenizer(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		w := newWriter(t, 1, awkward...)
		for range 150 {
			config, c, budget := DefaultConfig(), w.conversation(), 8+w.IntN(300)
			step := []int{0, 10, budget / 3, 2 * budget}[w.IntN(4)]
			config.TruncateByMessage, config.TruncationStep = w.IntN(2) == 0, &step
			f := testutil.Must(New(t.Context(), config, tok))
			whole, got := testutil.Must(f.Conversation(t.Context(), c, NoLimit)), testutil.Must(f.Conversation(t.Context(), c, budget))
			checkInput(t, tok, got, budget, false)
			testutil.Equal(t, got.Truncated, len(whole.IDs)-len(got.IDs))
			if len(whole.IDs) <= budget {
				testutil.Equal(t, got, whole)
				continue
			}
			if !strings.HasSuffix(got.Text, "Ada:") || strings.Contains(got.Text, "<START>") && strings.Count(got.Text, "You: ") != strings.Count(whole.Text, "You: ") {
				t.Fatalf("%q was cut out of order to %q", whole.Text, got.Text)
			}
			// A template that wraps a part must fit too, with a character of it.
			const frame = 24
			onlyPersonaCut := strings.Contains(got.Text, "####\n"+tokenizer.ValidText(c.Prompt)+"\n<START>") || strings.HasPrefix(got.Text, tokenizer.ValidText(c.Prompt)+"\n<START>")
			if unused := budget - len(got.IDs); !config.TruncateByMessage && !onlyPersonaCut && unused > step+frame {
				t.Fatalf("%d of %d tokens are unused with a step of %d: %q", unused, budget, step, got.Text)
			}
		}
	})
}

func TestNamesRepeatedBeyondAnyContext(t *testing.T) {
	c := chat("", "", make([]string, 1000)...)
	c.UserName = strings.Repeat("u", 1<<20)
	f := testutil.Must(New(t.Context(), terse(0, false), letters(t)))
	if _, err := f.Conversation(t.Context(), c, NoLimit); !errors.Is(err, errAdded) {
		t.Errorf("got %v", err)
	}
	testutil.Equal(t, testutil.Must(f.Conversation(t.Context(), c, 20)).Text, "[]B;B:")
}
