package formatter

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/fixture"
	"github.com/penstock-llm/penstock/internal/prompt"
	"github.com/penstock-llm/penstock/internal/tokenizer"
)

func TestRawInputIsCutFromTheLeft(t *testing.T) {
	withBOS := must(New(Config{}, letters(t)))
	noBOS := must(New(Config{}, must(tokenizer.Load(fixture.Scripted(t, fixture.Script{NoBOS: true})))))
	pieces := must(New(Config{}, must(tokenizer.Load(fixture.Scripted(t, fixture.Script{SentencePiece: true})))))
	for _, c := range []struct {
		got         Input
		text        string
		tokens, cut int
	}{
		{must(withBOS.Text("abcdef", 7)), "abcdef", 7, 0},
		{must(withBOS.Text("abcdef", 4)), "def", 4, 3},
		{must(withBOS.Text("abcdef", 1)), "", 1, 6},
		{must(withBOS.Text("a🦊bc", 5)), "bc", 3, 5},
		{must(withBOS.Text("ab</s>c", 3)), "</s>c", 3, 2},
		{must(withBOS.Text("<s>a", 3)), "<s>a", 3, 0},
		{must(noBOS.Text("abcdef", 4)), "cdef", 4, 2},
		{must(pieces.Text("ab cd", 4)), " cd", 4, 3},
		{must(withBOS.Tokens([]int32{1, 105, 106, 107}, 3)), "<s>bc", 3, 1},
		{must(withBOS.Tokens([]int32{105, 106, 107}, 2)), "bc", 2, 1},
		{must(withBOS.Tokens([]int32{105}, NoLimit)), "a", 1, 0},
	} {
		equal(t, []any{c.got.Text, len(c.got.IDs), c.got.Truncated}, []any{c.text, c.tokens, c.cut})
	}

	_, character := noBOS.Text("a🦊", 2)
	_, automatic := must(New(Config{}, lettersWithEOS(t))).Reward(Source{Text: "a"}, []string{"b"}, 1)
	_, none := noBOS.Tokens([]int32{105}, 0)
	for needed, err := range map[int]error{4: character, 2: automatic, 1: none} {
		if got, ok := errors.AsType[*BudgetError](err); !ok || got.Needed != needed {
			t.Errorf("got %v, want a need for %d tokens", err, needed)
		}
	}
}

func texts(inputs []Input) (all []string) {
	for _, in := range inputs {
		all = append(all, in.Text)
	}
	return all
}

func TestRawTextIsTokenizedAlikeWithAndWithoutCandidates(t *testing.T) {
	f := must(New(DefaultConfig(), letters(t)))
	for _, text := range []string{"a", "<s>a", "a</s>"} {
		equal(t, must(f.Reward(Source{Text: text}, []string{"b"}, NoLimit))[0], must(f.Text(text+"b", NoLimit)))
	}
}

func TestRewardInputs(t *testing.T) {
	tok, c := letters(t), chat("m", "p", "abcd", "efgh")
	for _, test := range []struct {
		config     Config
		budget     int
		candidates []string
		want       []string
	}{
		{terse(1, false), NoLimit, []string{" x\n", ""}, []string{"[m](p)Uabcd;Befgh;Bx;", "[m](p)Uabcd;Befgh;B;"}},
		{terse(1, false), 15, []string{"x", "xyz", ""}, []string{"cd;Befgh;Bx;", "cd;Befgh;Bxyz;", "cd;Befgh;B;"}},
		{terse(0, false), 15, []string{"x", "xyz"}, []string{"abcd;Befgh;Bx;", "cd;Befgh;Bxyz;"}},
		{terse(1, true), 15, []string{"x", "xyz"}, []string{"Befgh;Bx;", "Befgh;Bxyz;"}},
		{terse(1, true), 9, []string{"xyz"}, []string{"gh;Bxyz;"}},
		{terse(1, false), 8, []string{"x", "0123456789", "xy"}, []string{"gh;Bx;", "456789;", "gh;Bxy;"}},
		{terse(1, false), 8, nil, nil},
	} {
		equal(t, texts(must(must(New(test.config, tok)).Reward(Source{Conversation: &c}, test.candidates, test.budget))), test.want)
	}
	f := must(New(DefaultConfig(), lettersWithEOS(t)))
	equal(t, texts(must(f.Reward(Source{Text: "abcdef"}, []string{" x ", "y"}, 7))), []string{"ef x ", "efy"})
}

func TestARewardInputAlwaysHasAToken(t *testing.T) {
	f := must(New(Config{}, must(tokenizer.Load(fixture.Scripted(t, fixture.Script{NoBOS: true})))))
	inputs := must(f.Reward(Source{}, []string{"", "a"}, 4))
	equal(t, []any{texts(inputs), len(inputs[0].IDs)}, []any{[]string{"\n", "a"}, 1})
}

func TestChatSource(t *testing.T) {
	source := ChatSource([]prompt.Message{
		{Role: "system", Content: "Be kind."}, {Role: "user", Name: "Sam", Content: "Hi"},
		{Role: "assistant", Name: "Sam", Content: "Hello"}, {Role: "developer", Content: "Be brief."}, {Role: "tool", Content: "4"},
	})
	config := DefaultConfig()
	config.UserTemplate = "{user_name}> {message}\n"
	equal(t, must(must(New(config, letters(t))).Transcript(*source.Conversation, NoLimit)).Text,
		"Sam's Persona: Be kind.\nBe brief.\n####\n\n<START>\nSam> Hi\nSam: Hello\nSam> 4\n")
}

func TestRandomRewardGroups(t *testing.T) {
	eachTokenizer(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		w := newWriter(t, 8, awkward...)
		exact := DefaultConfig()
		exact.TruncationStep = new(0)
		together, apart := must(New(DefaultConfig(), tok)), must(New(exact, tok))
		for range 60 {
			c, budget := w.conversation(), 8+w.IntN(200)
			candidates := []string{w.text(w.IntN(12)), w.text(w.IntN(12)), w.text(w.IntN(40))}
			whole := must(together.Reward(Source{Conversation: &c}, candidates, NoLimit))
			var contexts []string
			for i, in := range must(together.Reward(Source{Conversation: &c}, candidates, budget)) {
				checkInput(t, tok, in, budget, true)
				alone := must(apart.Reward(Source{Conversation: &c}, candidates, budget))[i]
				checkInput(t, tok, alone, budget, true)
				if !strings.HasSuffix(whole[i].Text, in.Text) || !strings.HasSuffix(whole[i].Text, alone.Text) {
					t.Fatalf("%q and %q do not both end %q", in.Text, alone.Text, whole[i].Text)
				}
				// A character can take four tokens, and the text's new start one more.
				if len(alone.IDs) < min(len(whole[i].IDs), budget-5) {
					t.Fatalf("%q fills only %d of %d tokens", alone.Text, len(alone.IDs), budget)
				}
				if context, ok := strings.CutSuffix(in.Text, "Ada: "+valid(strings.TrimSpace(candidates[i]))+"\n"); ok && context != "" {
					contexts = append(contexts, context)
				}
			}
			if len(slices.Compact(contexts)) > 1 {
				t.Fatalf("the contexts differ: %q", contexts)
			}
		}
	})
}

func TestRewardInputsShareTheirTokens(t *testing.T) {
	eachTokenizer(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		const budget = 256
		w := newWriter(t, 9)
		c := chat(w.text(100), "", w.text(100), w.text(100), w.text(100))
		inputs := must(must(New(DefaultConfig(), tok)).Reward(Source{Conversation: &c}, []string{"", w.text(5), w.text(20)}, budget))
		for _, in := range inputs {
			// The empty reply's own tokens are a space, a line break and perhaps EOS.
			if shared := commonPrefix(in.IDs, inputs[0].IDs); shared < len(inputs[0].IDs)-3 {
				t.Errorf("%q shares only %d tokens", in.Text, shared)
			}
		}
		if n := len(inputs[2].IDs); n > budget || n < budget-2 {
			t.Errorf("the longest has %d tokens", n)
		}
	})
}
