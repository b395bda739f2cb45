package formatter

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

func TestRawInputIsCutFromTheLeft(t *testing.T) {
	withBOS := testutil.Must(New(t.Context(), bare(Config{}), letters(t)))
	noBOS := testutil.Must(New(t.Context(), bare(Config{}), testutil.Must(tokenizer.Load(fixture.Scripted(t, fixture.Script{NoBOS: true})))))
	pieces := testutil.Must(New(t.Context(), bare(Config{}), testutil.Must(tokenizer.Load(fixture.Scripted(t, fixture.Script{SentencePiece: true})))))
	for _, c := range []struct {
		got         Input
		text        string
		tokens, cut int
	}{
		{testutil.Must(withBOS.Text(t.Context(), "abcdef", 7)), "abcdef", 7, 0},
		{testutil.Must(withBOS.Text(t.Context(), "abcdef", 4)), "def", 4, 3},
		{testutil.Must(withBOS.Text(t.Context(), "abcdef", 1)), "", 1, 6},
		{testutil.Must(withBOS.Text(t.Context(), "a🦊bc", 5)), "bc", 3, 5},
		{testutil.Must(withBOS.Text(t.Context(), "ab</s>c", 3)), "</s>c", 3, 2},
		{testutil.Must(withBOS.Text(t.Context(), "<s>a", 3)), "<s>a", 3, 0},
		{testutil.Must(noBOS.Text(t.Context(), "abcdef", 4)), "cdef", 4, 2},
		{testutil.Must(pieces.Text(t.Context(), "ab cd", 4)), " cd", 4, 3},
		{testutil.Must(withBOS.Tokens(t.Context(), []int32{1, 105, 106, 107}, 3)), "<s>bc", 3, 1},
		{testutil.Must(withBOS.Tokens(t.Context(), []int32{105, 106, 107}, 2)), "bc", 2, 1},
		{testutil.Must(withBOS.Tokens(t.Context(), []int32{105}, NoLimit)), "a", 1, 0},
	} {
		testutil.Equal(t, []any{c.got.Text, len(c.got.IDs), c.got.Truncated}, []any{c.text, c.tokens, c.cut})
	}

	_, character := noBOS.Text(t.Context(), "a🦊", 2)
	_, automatic := testutil.Must(New(t.Context(), bare(Config{}), lettersWithEOS(t))).Reward(t.Context(), Source{Text: "a"}, []string{"b"}, 1)
	_, none := noBOS.Tokens(t.Context(), []int32{105}, 0)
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
	f := testutil.Must(New(t.Context(), DefaultConfig(), letters(t)))
	for _, text := range []string{"a", "<s>a", "a</s>"} {
		testutil.Equal(t, testutil.Must(f.Reward(t.Context(), Source{Text: text}, []string{"b"}, NoLimit))[0], testutil.Must(f.Text(t.Context(), text+"b", NoLimit)))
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
		{terse(4, false), 21, []string{"x", "xyz", ""}, []string{"[m]Befgh;Bx;", "[m]Befgh;Bxyz;", "[m]Befgh;B;"}},
		{terse(0, false), 18, []string{"x", "xyz"}, []string{"[m]Ubcd;Befgh;Bx;", "[m]Ud;Befgh;Bxyz;"}},
		{terse(1, true), 18, []string{"x", "xyz"}, []string{"[m]Befgh;Bx;", "[m]Befgh;Bxyz;"}},
		{terse(1, true), 18, []string{"x", "01234567"}, []string{"[m]Bgh;Bx;", "[m]Bgh;B01234567;"}},
		{terse(1, true), 18, []string{"x", "0123456789abcd"}, []string{"[m]Befgh;Bx;", "B0123456789abcd;"}},
		{terse(1, true), 18, []string{"x", "0123456789abcdefgh"}, []string{"[m]Befgh;Bx;", "B0123456789abcde;"}},
		{terse(1, false), 8, nil, nil},
	} {
		testutil.Equal(t, texts(testutil.Must(testutil.Must(New(t.Context(), test.config, tok)).Reward(t.Context(), Source{Conversation: &c}, test.candidates, test.budget))), test.want)
	}
	f := testutil.Must(New(t.Context(), DefaultConfig(), lettersWithEOS(t)))
	testutil.Equal(t, texts(testutil.Must(f.Reward(t.Context(), Source{Text: "abc def"}, []string{" x ", "y"}, 8))), []string{"def x ", "defy"})
}

func TestARewardInputAlwaysHasAToken(t *testing.T) {
	f := testutil.Must(New(t.Context(), bare(Config{}), testutil.Must(tokenizer.Load(fixture.Scripted(t, fixture.Script{NoBOS: true})))))
	inputs := testutil.Must(f.Reward(t.Context(), Source{}, []string{"", "a"}, 4))
	testutil.Equal(t, []any{texts(inputs), len(inputs[0].IDs)}, []any{[]string{"\n", "a"}, 1})
}

func TestChatSource(t *testing.T) {
	source := ChatSource([]prompt.Message{
		{Role: "system", Content: "Be kind."}, {Role: "user", Name: "Sam", Content: "Hi"},
		{Role: "assistant", Name: "Sam", Content: "Hello"}, {Role: "developer", Content: "Be brief."}, {Role: "tool", Content: "4"},
	})
	config := DefaultConfig()
	config.UserTemplate = "{user_name}> {message}\n"
	testutil.Equal(t, testutil.Must(testutil.Must(New(t.Context(), config, letters(t))).Transcript(t.Context(), *source.Conversation, NoLimit)).Text,
		"Sam's Persona: Be kind.\n####\n\n<START>\nSam> Hi\nSam: Hello\nSystem: Be brief.\nSam> 4\n")
}

func TestAReplyTooLongToReadKeepsItsStart(t *testing.T) {
	f, c, filler := testutil.Must(New(t.Context(), DefaultConfig(), letters(t))), chat("m", "p", "Hi"), strings.Repeat(" la", 50)
	replies := []string{"You idiot." + filler, "Thank you." + filler, "Ok"}
	for source, want := range map[*Source][]string{
		{Conversation: &c}: {"B: You idiot. l\n", "B: Thank you. l\n"},
		{Text: "Hi"}:       {"You idiot. la la", "Thank you. la la"},
	} {
		inputs := testutil.Must(f.Reward(t.Context(), *source, replies, 17))
		testutil.Equal(t, texts(inputs[:2]), want)
		testutil.Equal(t, []bool{inputs[0].Partial, inputs[1].Partial, inputs[2].Partial}, []bool{true, true, false})
	}
}

func TestRandomRewardGroups(t *testing.T) {
	eachTokenizer(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		w := newWriter(t, 8, awkward...)
		f := testutil.Must(New(t.Context(), DefaultConfig(), tok))
		for range 60 {
			c, budget := w.conversation(), 12+w.IntN(200)
			candidates := []string{w.text(w.IntN(12)), w.text(w.IntN(12)), w.text(w.IntN(40))}
			var contexts []string
			for i, in := range testutil.Must(f.Reward(t.Context(), Source{Conversation: &c}, candidates, budget)) {
				checkInput(t, tok, in, budget, true)
				reply := "Ada: " + tokenizer.ValidText(strings.TrimSpace(candidates[i])) + "\n"
				size := len(encode(tok, reply, true))
				context, whole := strings.CutSuffix(in.Text, reply)
				if whole != (size <= budget) || whole == in.Partial || !whole && !strings.HasPrefix(reply, strings.TrimSuffix(in.Text, "\n")) {
					t.Fatalf("a reply of %d tokens, %q, with a budget of %d became %+v", size, reply, budget, in)
				}
				if size <= budget*3/4 {
					contexts = append(contexts, context)
				}
			}
			if len(slices.Compact(contexts)) > 1 {
				t.Fatalf("the contexts differ: %q", contexts)
			}
		}
	})
}

func TestTheRewardCutIgnoresOrdinaryReplies(t *testing.T) {
	eachTokenizer(t, func(t *testing.T, tok *tokenizer.Tokenizer) {
		const budget = 256
		f, w := testutil.Must(New(t.Context(), DefaultConfig(), tok)), newWriter(t, 9)
		c := chat(w.tokens(tok, 60), "")
		start := "B's Persona: " + c.Memory + "\n####\n"
		for range 10 {
			c.History = append(c.History, chat("", "", w.tokens(tok, 25), w.tokens(tok, 25)).History...)
		}
		for range 20 {
			c.History = append(c.History, Message{"user", w.tokens(tok, 5+w.IntN(20))})
			short, long := w.tokens(tok, 1), w.tokens(tok, 50)
			context := strings.TrimSuffix(testutil.Must(f.Reward(t.Context(), Source{Conversation: &c}, []string{short}, budget))[0].Text, "B: "+short+"\n")
			group := testutil.Must(f.Reward(t.Context(), Source{Conversation: &c}, []string{short, long}, budget))
			testutil.Equal(t, texts(group), []string{context + "B: " + short + "\n", context + "B: " + long + "\n"})

			turns, _ := strings.CutPrefix(context, start)
			if whole := testutil.Must(f.Transcript(t.Context(), c, NoLimit)).Text; turns == context || !strings.HasSuffix(whole, "\n"+turns) {
				t.Fatalf("%q is not the persona and whole turns", context)
			}
			c.History = append(c.History, Message{"B", long})
			group[1].Truncated = len(testutil.Must(f.Transcript(t.Context(), c, NoLimit)).IDs) - len(group[1].IDs)
			testutil.Equal(t, testutil.Must(f.Transcript(t.Context(), c, budget)), group[1])
		}
	})
}
