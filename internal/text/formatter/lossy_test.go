package formatter

import (
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

func tinyEncoder(t *testing.T, name string) *tokenizer.Tokenizer {
	return testutil.Must(tokenizer.Load(fixture.Testdata(t, "tiny", name)))
}

func eachLossy(t *testing.T, test func(*testing.T, *tokenizer.Tokenizer, *Formatter)) {
	for _, name := range []string{"bert", "xlm-roberta"} {
		t.Run(name, func(t *testing.T) {
			tok := tinyEncoder(t, name)
			test(t, tok, testutil.Must(New(t.Context(), DefaultConfig(), tok)))
		})
	}
}

func TestLossyTextIsCutNearItsBudget(t *testing.T) {
	const budget = 100
	eachLossy(t, func(t *testing.T, tok *tokenizer.Tokenizer, f *Formatter) {
		for name, text := range map[string]string{
			"unknown characters": strings.Repeat("漢 ", 500),
			"spaces first":       strings.Repeat(" ", 2000) + strings.Repeat("a ", budget),
			"spaces between":     strings.Repeat("a"+strings.Repeat(" ", 100), 200),
		} {
			in, err := f.Text(meter.WithLimit(50e6).Attach(t.Context()), text, budget)
			testutil.NoError(t, err)
			checkInput(t, tok, in, budget, true)
			if len(in.IDs) < budget-2 || !strings.HasSuffix(text, in.Text) {
				t.Errorf("%s: kept %d tokens, of %q", name, len(in.IDs), in.Text)
			}
		}
	})
}

// However much of a reply one token stands for, its input is whole or is marked as partial.
func TestDroppedTextHidesNoCut(t *testing.T) {
	const budget = 64
	eachLossy(t, func(t *testing.T, tok *tokenizer.Tokenizer, f *Formatter) {
		gap, long := " "+strings.Repeat("🦊", 20_000)+" ", strings.Repeat("a ", budget)
		for _, reading := range []Reading{ReadConversation, ReadPair, ReadReply} {
			for reply, partial := range map[string]bool{"no" + gap + "way": false, long + gap + "way": true, "no" + gap + long: true} {
				in := testutil.Must(f.WithReading(reading).ForCall(budget).Reward(t.Context(), Source{Text: "so "}, []string{reply}, budget))[0]
				_, after := tok.SpecialAffixes()
				whole := endsWith(in.IDs, slices.Concat(encode(tok, reply, false), after))
				if in.Partial != partial || whole == partial {
					t.Errorf("%s of %.20q: partial is %t, and whole %t", reading, reply, in.Partial, whole)
				}
			}
		}
	})
}

// The end of a word that is too long for WordPiece has many tokens, although the whole word has one.
func TestTheEndOfALongWordIsNotTakenForALongText(t *testing.T) {
	const budget = 16
	tok := tinyEncoder(t, "bert")
	text := strings.Repeat("z", 200) + strings.Repeat(" ", exactBytes-100)
	in := testutil.Must(testutil.Must(New(t.Context(), DefaultConfig(), tok)).Text(t.Context(), text, budget))
	if in.Text != text || in.Truncated != 0 {
		t.Errorf("kept %d of %d bytes, and counted %d tokens as cut", len(in.Text), len(text), in.Truncated)
	}
}

// The first word of a reply may continue the last of a raw text, and share its unknown token.
func TestAWordThatTheTextSwallowsMakesAReplyPartial(t *testing.T) {
	f := forEncoder(t, "bert", ReadConversation)
	for _, test := range []struct {
		text, reply string
		partial     bool
	}{
		{"the 🦊", "water", true},
		{"the " + strings.Repeat("a", 98), "water", true},
		{"the " + strings.Repeat("a", 5000), "water", true},
		{"the 🦊\v" + strings.Repeat("\u200b", 500), "water", true},
		{"the 🦊", " water", false},
		{"the ภาษา", ", water", false},
		{"🦊 the wa", "ter", false},
	} {
		testutil.Equal(t, rewardInput(t, f, Source{Text: test.text}, test.reply, 128).Partial, test.partial, test.text, test.reply)
	}
}

func TestAnEncodersCandidatesShareTheCostOfTheirContext(t *testing.T) {
	const budget = 512
	f, w := forEncoder(t, "bert", ReadConversation), newWriter(t, 3)
	long, candidates := w.text(10_000), make([]string, 128)
	for i := range candidates {
		candidates[i] = w.text(5 + w.IntN(20))
	}
	for name, s := range map[string]Source{"raw text": {Text: long + " "}, "a message": {Conversation: new(chat("m", "p", long))}} {
		inputs, err := f.Reward(t.Context(), s, candidates, budget)
		testutil.NoError(t, err)
		for i := 0; i < len(inputs); i += 16 {
			testutil.Equal(t, inputs[i], rewardInput(t, f, s, candidates[i], budget), name)
		}
	}
}

func TestAVeryLongWordIsCheapToCutBefore(t *testing.T) {
	c := chat("m", "p", newWriter(t, 4).text(600)+strings.Repeat("f", 100_000))
	if in := rewardInput(t, forEncoder(t, "bert", ReadConversation), Source{Conversation: &c}, "the water", 512); in.Partial {
		t.Error("the reply is partial")
	}
}
