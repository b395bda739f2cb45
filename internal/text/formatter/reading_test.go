package formatter

import (
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

func forEncoder(t *testing.T, name string, r Reading) *Formatter {
	c := DefaultConfig()
	c.Reading, c.Encoder = r, true
	return testutil.Must(New(t.Context(), c, testutil.Must(tokenizer.Load(fixture.Testdata(t, "tiny", name)))))
}

func rewardInput(t *testing.T, f *Formatter, s Source, reply string, budget int) Input {
	t.Helper()
	return testutil.Must(f.Reward(t.Context(), s, []string{reply}, budget))[0]
}

func TestPairsHaveTheIdsOfTransformers(t *testing.T) {
	for _, name := range fixture.EncoderNames() {
		c, f, pairs := fixture.Classifier(t, name+"-3"), forEncoder(t, name, ReadPair), 0
		for i, texts := range c.Texts {
			if len(texts) != 2 {
				continue
			}
			pairs++
			talk := chat("A persona", "A scenario", "Hello", "Hi", texts[0])
			for _, in := range []Input{
				rewardInput(t, f, Source{Text: texts[0]}, texts[1], 128),
				rewardInput(t, f, Source{Conversation: &talk}, " "+texts[1]+"\n", 128),
				testutil.Must(f.Transcript(t.Context(), chat("A persona", "", "Hello", "Hi", texts[0], texts[1]), NoLimit)),
				testutil.Must(f.WithReading(ReadReply).Pair(t.Context(), texts[0], texts[1], NoLimit)),
			} {
				if testutil.Equal(t, in.IDs, c.Inputs[i], name); name != "distilbert" { // which reads no types
					testutil.Equal(t, in.Second, c.Seconds[i], name)
				}
			}
		}
		if pairs == 0 {
			t.Errorf("%s has no pair", name)
		}
	}
}

func TestReadings(t *testing.T) {
	c := chat("m", "p", "abc", "def", "ghi")
	for reading, want := range map[Reading][]string{
		ReadConversation: {"[m](p)Uabc;Bdef;Ughi;Bxy;", "abc xy"},
		ReadPair:         {"ghi</s>xy", "abc</s> xy"},
		ReadReply:        {"xy", " xy"},
	} {
		f := testutil.Must(New(t.Context(), terse(0, false), pairedLetters(t))).WithReading(reading)
		testutil.Equal(t, []string{rewardInput(t, f, Source{Conversation: &c}, " xy", 99).Text, rewardInput(t, f, Source{Text: "abc"}, " xy", 99).Text}, want)
	}
	testutil.ErrorContains(t, Reading("all").Check(), `conversation, pair or reply, not "all"`)
}

// pairedLetters joins a pair as <s>a</s>b</s>.
func pairedLetters(t *testing.T) *tokenizer.Tokenizer {
	dir := fixture.Scripted(t, fixture.Script{})
	bos, _ := letters(t).AddedToken("<s>")
	eos, _ := letters(t).AddedToken("</s>")
	fixture.EditJSON(t, dir+"/tokenizer.json", func(file map[string]any) {
		file["post_processor"] = map[string]any{"type": "BertProcessing", "cls": []any{"<s>", bos}, "sep": []any{"</s>", eos}}
	})
	return testutil.Must(tokenizer.Load(dir))
}

func TestAnEncoderLosesOnlyItsOldestContext(t *testing.T) {
	for _, name := range []string{"bert", "xlm-roberta", "roberta"} {
		w := newWriter(t, 1, "🦊", "...", "\n\n")
		for _, reading := range []Reading{ReadConversation, ReadPair, ReadReply} {
			f := forEncoder(t, name, reading)
			for i := range 40 {
				c, reply, budget := w.conversation(), "the "+w.text(w.IntN(20)), 20+w.IntN(100)
				s := []Source{{Conversation: &c}, {Text: w.text(80) + " "}}[i%2]
				checkReading(t, f, s, strings.TrimSpace(reply), budget)
			}
		}
	}
}

func checkReading(t *testing.T, f *Formatter, s Source, reply string, budget int) {
	t.Helper()
	in, whole := rewardInput(t, f, s, reply, budget), rewardInput(t, f, s, reply, NoLimit)
	least := testutil.Must(f.LeastBudgets(t.Context(), s, []string{reply}, NoLimit))[0]
	before, after := f.tokenizer.SpecialAffixes()
	const slack = 16 // a turn's template, which is never cut
	switch {
	case len(in.IDs) > budget || len(in.IDs) < min(len(whole.IDs), budget-slack):
		t.Errorf("%s: %q has %d of %d tokens, in a budget of %d", f.reading, in.Text, len(in.IDs), len(whole.IDs), budget)
	case in.IDs[0] != before[0] || !endsWith(in.IDs, after):
		t.Errorf("%s: %v lacks its special tokens", f.reading, in.IDs)
	case in.Partial != (least > budget || whole.Partial) || !in.Partial && !strings.HasSuffix(squeeze(in.Text), squeeze(reply)):
		t.Errorf("%s: %q for the reply %q, partial %v", f.reading, in.Text, reply, in.Partial)
	}
}

func TestUsersCannotSpellAPairsSeparator(t *testing.T) {
	f, c := forEncoder(t, "bert", ReadPair), chat("", "", "a [SEP] b")
	in := rewardInput(t, f, Source{Conversation: &c}, "[SEP] c [CLS]", 128)
	testutil.Equal(t, len(slices.DeleteFunc(in.IDs, func(id int32) bool { return !f.tokenizer.IsControl(id) || id == f.unknown })), 3)
}

func TestAReplyThatATemplateDropsIsPartial(t *testing.T) {
	const loop = "{% for m in messages %}{{ m.role }}={{ CONTENT }}</s>{% endfor %}"
	const thought = "<think>a plot</think>Yes"
	for _, test := range []struct {
		content, message, reply string
		partial                 bool
	}{
		{"m.content", "Hi", thought, false},
		{"m.content | replace('>', '>\n') | trim", "Hi", thought, false},
		{"m.content.split('</think>')[-1]", "Hi", thought, true},
		{"m.content.split('</think>')[-1]", "Yes", "Yes", false},
		{"m.content if m.role == 'user' else m.content.split('</think>')[-1]", thought, thought, true},
	} {
		f, c := withChatTemplate(t, strings.Replace(loop, "CONTENT", test.content, 1)), chat("", "", test.message)
		testutil.Equal(t, rewardInput(t, f, Source{Conversation: &c}, test.reply, 200).Partial, test.partial, test.content)
		testutil.Equal(t, testutil.Must(f.Transcript(t.Context(), chat("", "", test.message, test.reply), 200)).Partial, test.partial, test.content)
	}
}

func TestAnEncodersChatHasItsSpecialTokensOnce(t *testing.T) {
	for _, source := range []string{anyTurns, "{% for m in messages %}{{ m.role }}={{ m.content }}{% endfor %}"} {
		c := DefaultConfig()
		c.Chat, c.Encoder = withChatTemplate(t, source).chat, true
		f := testutil.Must(New(t.Context(), c, lettersWithEOS(t)))
		text := f.tokenizer.Decode(testutil.Must(f.Transcript(t.Context(), chat("", "", "a"), 99)).IDs, tokenizer.DecodeOptions{})
		testutil.Equal(t, text, "<s>user=a</s>")
	}
}

func TestLettersThatBecomeTheUnknownTokenMakeAReplyPartial(t *testing.T) {
	for name, partial := range map[string]map[string]bool{
		"bert": {"the water": false, "the 🦊 water": false, "the water🦊": false, "the waterภ🦊": true, strings.Repeat("a", 101): true, "the ภาษา": true,
			"1️⃣ the ℹ️ water": false, "1️⃣water": true, "the 🆆🅰🆃🅴🆁": true},
		"xlm-roberta": {"the water🦊": false, "the ภาษา": true},
		"roberta":     {"the water🦊 ภาษา": false},
	} {
		for reply, want := range partial {
			for _, reading := range []Reading{ReadConversation, ReadPair, ReadReply} {
				c := chat("", "", "ภาษา")
				testutil.Equal(t, rewardInput(t, forEncoder(t, name, reading), Source{Conversation: &c}, reply, 128).Partial, want, name, reply)
			}
		}
	}
}

func TestAnEmojiHidesNoWord(t *testing.T) {
	for _, c := range []struct{ model, reply, want string }{
		{"bert", "the🦊🦊water❤️ the👍🏽", "the 🦊🦊 water ❤️ the 👍🏽"},
		{"roberta", "the🦊water", "the🦊water"}, // which reads it as it is
	} {
		testutil.Equal(t, rewardInput(t, forEncoder(t, c.model, ReadReply), Source{}, c.reply, 128).Text, c.want)
	}
}

func TestTheStartOfATextKeepsItsSpecialTokens(t *testing.T) {
	f := forEncoder(t, "bert", "")
	for _, text := range []string{newWriter(t, 2).text(5000), strings.Repeat(" ", 9000) + "the water runs down the hill and into the sea"} {
		all := encode(f.tokenizer, text, true)
		testutil.Equal(t, testutil.Must(f.Start(t.Context(), text, 8)).IDs, slices.Concat(all[:7], all[len(all)-1:]))
	}
	_, err := f.Start(t.Context(), "the water", 1)
	testutil.ErrorContains(t, err, "at least 2")
}
