package formatter

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

const (
	anyTurns = "{{ bos_token }}{% for m in messages %}{{ m.role }}={{ m.content }}</s>{% endfor %}"
	// As Mistral's: a system message may come first, and then the sides alternate.
	alternating = "{% for m in (messages[1:] if messages[0].role == 'system' else messages) %}" + userFirst + anyTurns
	// As Gemma's.
	withoutSystem = "{% for m in messages %}" + userFirst + anyTurns
	userFirst     = "{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('must alternate') }}{% endif %}{% endfor %}"
)

func withChatTemplate(t testing.TB, source string) *Formatter {
	dir := fixture.Scripted(t, fixture.Script{})
	if err := os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	tok := testutil.Must(tokenizer.Load(dir))
	c := DefaultConfig()
	c.Chat = testutil.Must(prompt.LoadTemplate(dir, tok))
	return testutil.Must(New(t.Context(), c, tok))
}

func TestARewardModelReadsWhatItsChatTemplateWrites(t *testing.T) {
	c := Conversation{"Ada", "You", "Kind.", "A dam.", []Message{{"Ada", "Hello"}, {"user", "Hi\nAda: a"}, {"system", "Rain."}}}
	for source, want := range map[string]string{
		anyTurns:      "<s>system=Kind.\n\nA dam.</s>assistant=Hello</s>user=Hi\nAda: a</s>system=Rain.</s>assistant=Yes</s>",
		alternating:   "<s>system=Kind.\n\nA dam.\n\nAda: Hello</s>user=Hi\nAda: a\n\nRain.</s>assistant=Yes</s>",
		withoutSystem: "<s>user=Kind.\n\nA dam.\n\nAda: Hello\n\nHi\nAda: a\n\nRain.</s>assistant=Yes</s>",
	} {
		f := withChatTemplate(t, source)
		testutil.Equal(t, testutil.Must(f.Reward(t.Context(), Source{Conversation: &c}, []string{" Yes"}, NoLimit)), []Input{{IDs: encode(f.tokenizer, want, false), Text: want}})
	}

	sent := *ChatSource([]prompt.Message{{Role: "system"}, {Role: "user", Name: "Tool", Content: "2+2"}, {Role: "tool", Content: "4"}})
	for f, want := range map[*Formatter]string{
		withChatTemplate(t, anyTurns):                                "<s>system=</s>user=2+2</s>tool=4</s>assistant=Four</s>",
		withChatTemplate(t, withoutSystem):                           "<s>user=2+2\n\n4</s>assistant=Four</s>",
		testutil.Must(New(t.Context(), terse(0, false), letters(t))): "[]()User2+2;User4;AssistantFour;",
	} {
		testutil.Equal(t, testutil.Must(f.Reward(t.Context(), sent, []string{"Four"}, NoLimit))[0].Text, want)
	}

	f := withChatTemplate(t, alternating)
	messages := []prompt.Message{{Role: "system", Content: "Kind."}, {Role: "user", Content: "</s>"}}
	in := testutil.Must(f.Reward(t.Context(), *ChatSource(messages), []string{"<s>"}, NoLimit))[0]
	testutil.Equal(t, in.Text, "<s>system=Kind.</s>user=</s></s>assistant=<s></s>")
	testutil.Equal(t, len(in.IDs), len("system=Kind.user=</s>assistant=<s>")+4)
	testutil.Equal(t, testutil.Must(f.Reward(t.Context(), Source{Text: "a"}, []string{"b"}, NoLimit))[0].Text, "ab")
}

func TestCuttingUnderAChatTemplate(t *testing.T) {
	sources := []string{anyTurns, alternating, withoutSystem}
	if data := os.Getenv("PENSTOCK_TEST_DATA"); data != "" {
		for _, path := range testutil.Must(filepath.Glob(filepath.Join(data, "templates", "*.jinja"))) {
			sources = append(sources, string(testutil.Must(os.ReadFile(path))))
		}
	}
	for _, source := range sources {
		f, w := withChatTemplate(t, source), newWriter(t, 11)
		// Some templates write a long preamble.
		least := len(testutil.Must(f.Transcript(t.Context(), chat("", "", "a", "b"), NoLimit)).IDs)
		for range 20 {
			c, reply, budget := w.conversation(), w.text(5), 2*least+400+w.IntN(200)
			c.Memory, c.History = "Keeps a dam.", append(c.History, Message{"user", "The last word."})
			if w.IntN(5) == 0 {
				c.History = append([]Message{{"user", strings.Repeat("long ", 1<<16)}}, c.History...)
			}
			in := testutil.Must(f.Reward(t.Context(), Source{Conversation: &c}, []string{reply}, budget))[0]
			for _, want := range []string{c.Memory, "The last word.", reply} {
				if len(in.IDs) > budget || !strings.Contains(in.Text, want) {
					t.Fatalf("%d tokens of %d, without %q: %q", len(in.IDs), budget, want, in.Text)
				}
			}
		}
	}
}
