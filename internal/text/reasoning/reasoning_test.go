package reasoning

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

const (
	harmonyPrompt = "<|start|>user<|message|>Hi<|end|><|start|>assistant"
	analyse       = "<|channel|>analysis<|message|>"
	final         = "<|channel|>final<|message|>"
	next          = "<|end|><|start|>assistant"
)

// words are tokens of their own, though text is encoded a byte at a time.
var words = []string{"assistant", "analysis", "commentary", "final", " to", "=f", " json", "\n\n", ".\n", "\nYes"}

// speller has a tokenizer, and turns text into its tokens.
type speller struct {
	*Markers
	t testing.TB
}

func newSpeller(t testing.TB, script fixture.Script) speller {
	script.Pieces = words
	tokens, err := tokenizer.Load(fixture.Scripted(t, script))
	if err != nil {
		t.Fatal(err)
	}
	return speller{Find(tokens), t}
}

// spell parses the markers in text, but for those that a ~ interrupts. Unless it is to go byte by
// byte, it uses the words' tokens.
func (s speller) spell(text string, bytewise bool) (ids []int32) {
	for text != "" {
		best, length := int32(absent), 0
		for id := range int32(500) {
			piece := string(s.tokenizer.Piece(id))
			if len(piece) > length && strings.HasPrefix(text, piece) && (!bytewise || !slices.Contains(words, piece)) {
				best, length = id, len(piece)
			}
		}
		if text[0] != '~' {
			ids = append(ids, best)
		}
		text = text[length:]
	}
	return ids
}

type reply struct {
	reasoning, answer string
	stopped           bool
}

// split takes the reasoning after the tokens that streams picks, and at the end.
func (s speller) split(prompt string, ids []int32, stops []string, streams func() bool) (r reply) {
	promptIDs, err := s.tokenizer.Encode(context.Background(), prompt, tokenizer.EncodeOptions{})
	if err != nil {
		s.t.Fatal(err)
	}
	parser := s.NewParser(promptIDs, s.tokenizer.NewStream(promptIDs, tokenizer.NewStops(stops)))
	var answer []byte
	take := func() {
		text, _ := parser.TakeReasoning()
		if !utf8.ValidString(text) || !utf8.Valid(answer) {
			s.t.Fatalf("%v gave the pieces %q and %q", ids, text, answer)
		}
		r.reasoning, r.answer, answer = r.reasoning+text, r.answer+string(answer), nil
	}
	for _, id := range ids {
		if answer, r.stopped = parser.Push(answer, id, true); r.stopped {
			break
		}
		if streams() {
			take()
		}
	}
	answer = parser.Flush(answer)
	take()
	return r
}

func always() bool { return true }
func never() bool  { return false }

type example struct {
	name, prompt, output string
	stop                 string
	want                 reply
}

func (s speller) check(examples []example) {
	for _, e := range examples {
		for _, bytewise := range []bool{false, true} {
			for _, streams := range []func() bool{always, never} {
				if got := s.split(e.prompt, s.spell(e.output, bytewise), []string{e.stop}, streams); got != e.want {
					s.t.Errorf("%s (bytewise %v, streamed %v): got %#v, want %#v", e.name, bytewise, streams(), got, e.want)
				}
			}
		}
	}
}

func TestHarmony(t *testing.T) {
	const p, both = harmonyPrompt, analyse + "Hm.\n" + next + final + "\nYes"
	long := "<|channel|>commentary to=" + strings.Repeat("f", maxHeaderBytes)
	newSpeller(t, fixture.Script{Harmony: true}).check([]example{
		{"both channels", p, both, "", reply{"Hm.\n", "\nYes", false}},
		{"only an answer", p, final + "Yes", "", reply{"", "Yes", false}},
		{"no channel", p, "<|message|>Yes", "", reply{"", "Yes", false}},
		{"no start", p, analyse + "a<|end|>" + final + "b", "", reply{"a", "b", false}},
		{"no end", p, analyse + "a<|start|>assistant" + final + "b", "", reply{"a", "b", false}},
		{"a typed answer", p, "<|channel|>final <|constrain|>JSON<|message|>{}", "", reply{"", "{}", false}},
		{"several messages", p, analyse + "a" + next + "<|channel|>commentary<|message|>b" + next + analyse + "c" + next + final + "d", "", reply{"a\nc", "b\nd", false}},
		{"a call", p, "<|channel|>commentary to=f.g <|constrain|>json<|message|>{}", "", reply{"", "f.g: {}", false}},
		{"a call as the template writes it", p, " to=f.g<|channel|>commentary json<|message|>{}", "", reply{"", "f.g: {}", false}},
		{"a call while reasoning", p, "<|channel|>analysis to=python code<|message|>1", "", reply{"python: 1", "", false}},
		{"spelled markers", p, final + "<~|end|><~|channel|>analysis<~|message|>a", "", reply{"", "<|end|>" + analyse + "a", false}},
		{"whole characters", p, analyse + "é" + next + final + "🦊", "", reply{"é", "🦊", false}},
		{"a character across channels", p, analyse + "\xc3" + next + final + "\xa9", "", reply{"\uFFFD", "\uFFFD", false}},

		{"cut in the reasoning", p, analyse + "Hm", "", reply{"Hm", "", false}},
		{"cut in a header", p, analyse + "Hm" + next + "<|channel|>fin", "", reply{"Hm", "", false}},
		{"cut before any marker", p, " to", "", reply{"", " to", false}},

		{"no grammar", p, "Hello to you", "", reply{"", "Hello to you", false}},
		{"nearly a recipient", p, " today", "", reply{"", " today", false}},
		{"an unknown channel", p, "<|channel|>finale<|message|>a", "", reply{"", "finalea", false}},
		{"no message", p, "<|channel|>final Yes", "", reply{"", "final Yes", false}},
		{"an endless header", p, long, "", reply{"", long[len("<|channel|>"):], false}},
		{"text between messages", p, analyse + "a<|end|>b", "", reply{"a", "b", false}},
		{"past the end token", p, final + "a<|return|>b<|start|>user<|message|>c" + next + analyse + "d", "", reply{"d", "abuserc", false}},

		{"a stop word in a header", p, both, "final", reply{"Hm.\n", "\nYes", false}},
		{"a stop word in the reasoning", p, both, "Hm", reply{"Hm.\n", "\nYes", false}},
		{"a stop word in the answer", p, both, "es", reply{"Hm.\n", "\nY", true}},
		{"a stop word across messages", p, final + "a" + next + final + "b", "ab", reply{"", "a\nb", false}},
		{"a stop word in a false header", p, " today", "to", reply{"", " ", true}},
		{"a marker as a stop word", p, both + next + final + "No", "<|end|>", reply{"Hm.\n", "\nYes", true}},

		{"a prompt that opens the analysis", p + analyse, "a" + next + final + "b", "", reply{"a", "b", false}},
		{"a prompt that opens the answer", p + final, " to=b", "", reply{"", " to=b", false}},
		{"a prompt that opens nothing", p + final + "a<|end|>", "<|start|>assistant" + analyse + "b", "", reply{"b", "", false}},
	})
}

func TestThink(t *testing.T) {
	const both = "<think>\nHm.\n\nSo.\n</think>\n\n\nYes.\n"
	s := newSpeller(t, fixture.Script{Think: true})
	s.check([]example{
		{"both parts", "Hi", both, "", reply{"Hm.\n\nSo.", "Yes.\n", false}},
		{"after a blank", "Hi", "\n<think>a</think> b", "", reply{"a", " b", false}},
		{"no thought", "Hi", "<think>\n\n</think>\n\nYes", "", reply{"", "Yes", false}},
		{"opened by the template", "Hi<think>\n", "a\n</think>\nYes", "", reply{"a", "Yes", false}},
		{"opened by the user", "<think><|end|>", "a", "", reply{"", "a", false}},
		{"no tags", "Hi", "\n\nYes", "", reply{"", "\n\nYes", false}},
		{"only a blank", "Hi", " ", "", reply{"", " ", false}},
		{"tags in the answer", "Hi", "Use <think>a</think>", "", reply{"", "Use <think>a</think>", false}},
		{"spelled tags", "Hi", "<think>a<~/think>b</think><think>", "", reply{"a</think>b", "<think>", false}},
		{"cut in the reasoning", "Hi", "<think>\nHm.\n", "", reply{"Hm.\n", "", false}},
		{"a character across parts", "Hi", "<think>\xc3</think>\xa9", "", reply{"\uFFFD", "\uFFFD", false}},
		{"a newline as a stop word", "Hi", both + "No", "\n", reply{"Hm.\n\nSo.", "Yes.", true}},
	})
	if closed := s.spell("<think>\n\n</think>\n\n", true); s.NewParser(closed, s.tokenizer.NewStream(closed, nil)) != nil {
		t.Error("a reply is split though its template has turned thinking off")
	}
}

func TestTextThatIsNoHeaderIsNotHeldBack(t *testing.T) {
	s := newSpeller(t, fixture.Script{Harmony: true})
	prompt := s.spell(harmonyPrompt, true)
	for output, want := range map[string]string{"H": "H", " a": " a", "<|channel|>x": "x", "<|start|>u": "u", "<|channel|>final Y": "final Y"} {
		parser := s.NewParser(prompt, s.tokenizer.NewStream(prompt, nil))
		var answer []byte
		for _, id := range s.spell(output, true) {
			answer, _ = parser.Push(answer, id, true)
		}
		if string(answer) != want {
			t.Errorf("after %s the answer is %q", output, answer)
		}
	}
}

// The letters X, Y and Z are in no header, so each must come out once.
func TestTokenSoup(t *testing.T) {
	ingredients := slices.Concat(words[:5], words[6:], []string{"X", "Y", "Z", " ", "\n", "\xc3", "\xa9", "<pad>"})
	for prompt, c := range map[string]struct {
		script  fixture.Script
		markers []string
	}{
		harmonyPrompt: {fixture.Script{Harmony: true}, []string{"<|start|>", "<|channel|>", "<|message|>", "<|end|>", "<|return|>", analyse, final, next}},
		"Hi":          {fixture.Script{Think: true}, []string{"<think>", "<think>", "</think>"}},
	} {
		s, random := newSpeller(t, c.script), rand.New(rand.NewPCG(9, 1))
		var pot [][]int32
		for _, text := range append(c.markers, ingredients...) {
			pot = append(pot, s.spell(text, false))
		}
		reasoned := 0
		for range 5000 {
			var ids []int32
			for range random.IntN(24) {
				ids = append(ids, pot[random.IntN(len(pot))]...)
			}
			stops := [][]string{nil, {"\n"}, {"XY", "final "}}[random.IntN(3)]
			whole := s.split(prompt, ids, stops, never)
			text := s.tokenizer.Decode(ids, tokenizer.DecodeOptions{})
			if streamed := s.split(prompt, ids, stops, func() bool { return random.IntN(3) > 0 }); streamed != whole {
				t.Fatalf("%q is %#v whole, and %#v streamed", text, whole, streamed)
			}
			for _, letter := range []string{"X", "Y", "Z"} {
				if !whole.stopped && strings.Count(whole.reasoning+whole.answer, letter) != strings.Count(text, letter) {
					t.Fatalf("%q became %#v", text, whole)
				}
			}
			reasoned += min(len(whole.reasoning), 1)
		}
		if reasoned < 300 {
			t.Errorf("only %d of the replies had reasoning", reasoned)
		}
	}
}

// BenchmarkToken is what a streamed token of reasoning costs, beside one that is not split.
func BenchmarkToken(b *testing.B) {
	s := newSpeller(b, fixture.Script{Harmony: true})
	prompt, word := s.spell(harmonyPrompt+analyse, false), s.spell("commentary", false)[0]
	var text string
	b.Run("plain", func(b *testing.B) {
		stream, buffer := s.tokenizer.NewStream(prompt, nil), make([]byte, 0, 16)
		for b.Loop() {
			buffer, _ = stream.Push(buffer[:0], word, true)
			text = string(buffer)
		}
	})
	b.Run("reasoning", func(b *testing.B) {
		parser := s.NewParser(prompt, s.tokenizer.NewStream(prompt, nil))
		for b.Loop() {
			parser.Push(nil, word, true)
			text, _ = parser.TakeReasoning()
		}
	})
	if text != "commentary" {
		b.Errorf("the token became %q", text)
	}
}

func TestEndTokens(t *testing.T) {
	const end = 7
	if plain := newSpeller(t, fixture.Script{}); plain.Format != None || !slices.Equal(plain.EndTokens([]int32{end}), []int32{end}) {
		t.Error("<|end|> alone, as in Phi-3, was taken for harmony")
	}
	s := newSpeller(t, fixture.Script{Harmony: true})
	if got, want := s.EndTokens([]int32{2, end}), s.spell("</s><|return|><|call|>", true); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestARunOfNewlinesIsCountedAndNotHeld(t *testing.T) {
	s := newSpeller(t, fixture.Script{Think: true})
	p := s.NewParser(s.spell("<think>a", false), s.tokenizer.NewStream(nil, nil)).(*think)
	for range 1000 {
		p.Push(nil, s.spell("\n\n", false)[0], true)
	}
	if len(p.thought) > 0 {
		t.Errorf("%d bytes are held, for each later token to pass over", len(p.thought))
	}
	p.Push(nil, s.spell(".\n", false)[0], true)
	if text, tokens := p.TakeReasoning(); text != strings.Repeat("\n", 2000)+"." || tokens != 1001 {
		t.Errorf("got %d bytes in %d tokens", len(text), tokens)
	}
}
