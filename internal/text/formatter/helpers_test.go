package formatter

import (
	"cmp"
	"compress/gzip"
	"context"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// letters is a tokenizer with a token for each byte, and BOS.
func letters(t testing.TB) *tokenizer.Tokenizer {
	return testutil.Must(tokenizer.Load(fixture.Scripted(t, fixture.Script{})))
}

// lettersWithEOS also appends "</s>".
func lettersWithEOS(t testing.TB) *tokenizer.Tokenizer {
	dir := fixture.Scripted(t, fixture.Script{})
	type object = map[string]any
	fixture.EditJSON(t, filepath.Join(dir, "tokenizer.json"), func(file object) {
		file["post_processor"] = object{
			"type":           "TemplateProcessing",
			"single":         []object{{"SpecialToken": object{"id": "b"}}, {"Sequence": object{}}, {"SpecialToken": object{"id": "e"}}},
			"special_tokens": object{"b": object{"ids": []int{1}}, "e": object{"ids": []int{2}}},
		}
	})
	return testutil.Must(tokenizer.Load(dir))
}

func tiny(t testing.TB, name string) *tokenizer.Tokenizer {
	return testutil.Must(tokenizer.Load(fixture.Tiny(t, name)))
}

// loaded keeps the full-size tokenizers, which take longer to load than to test.
var loaded = map[string]*tokenizer.Tokenizer{}

func fullSize(t testing.TB, name string) *tokenizer.Tokenizer {
	if tok := loaded[name]; tok != nil {
		return tok
	}
	data := os.Getenv("PENSTOCK_TEST_DATA")
	if data == "" {
		t.Skip("needs full-size tokenizers: set PENSTOCK_TEST_DATA to the folder that holds tokenizers/")
	}
	file := testutil.Must(os.Open(filepath.Join(data, "tokenizers", name+".json.gz")))
	defer file.Close()
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "tokenizer.json"), testutil.Must(io.ReadAll(testutil.Must(gzip.NewReader(file)))), 0o600); err != nil {
		t.Fatal(err)
	}
	loaded[name] = testutil.Must(tokenizer.Load(dir))
	return loaded[name]
}

// eachTokenizer runs test on byte-level and SentencePiece tokenizers, with and without BOS and EOS.
func eachTokenizer(t *testing.T, test func(*testing.T, *tokenizer.Tokenizer)) {
	t.Run("eos", func(t *testing.T) { test(t, lettersWithEOS(t)) })
	for _, name := range []string{"llama", "llama2", "gpt2"} {
		t.Run("tiny-"+name, func(t *testing.T) { test(t, tiny(t, name)) })
	}
	for _, name := range []string{"gpt2", "llama2-legacy", "llama2-metaspace", "llama3", "qwen2", "tekken-pipeline"} {
		t.Run(name, func(t *testing.T) { test(t, fullSize(t, name)) })
	}
}

func encode(tok *tokenizer.Tokenizer, text string, addSpecial bool) []int32 {
	return testutil.Must(tok.Encode(context.Background(), text, tokenizer.EncodeOptions{AddSpecial: addSpecial}))
}

// checkInput checks that an input's ids are what the tokenizer makes of its text. Users' text must spell no special token.
func checkInput(t *testing.T, tok *tokenizer.Tokenizer, in Input, budget int, withEOS bool) {
	t.Helper()
	want := encode(tok, in.Text, true)
	if _, after := tok.SpecialAffixes(); !withEOS {
		want = want[:len(want)-len(after)]
	}
	if !slices.Equal(in.IDs, want) || len(in.IDs) > budget || tokenizer.ValidText(in.Text) != in.Text {
		t.Fatalf("%q with a budget of %d has the ids\n%v, want\n%v", in.Text, budget, in.IDs, want)
	}
}

func commonPrefix(a, b []int32) (n int) {
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return n
}

// writer makes up text.
type writer struct {
	*rand.Rand
	words   []string
	lengths map[string]int // in tokens, so a writer is for one tokenizer
}

func newWriter(t testing.TB, seed uint64, extra ...string) writer {
	words := strings.Fields(string(testutil.Must(os.ReadFile(fixture.Testdata(t, "prose.txt")))))
	return writer{rand.New(rand.NewPCG(seed, 0)), slices.Concat(words[:min(len(words), 400)], slices.Repeat(extra, 10)), map[string]int{}}
}

// awkward words are several tokens a character, change under normalization, or merge across borders.
var awkward = []string{"🦊", "漢字漢字", "e\u0301", "\u1112\u1161\u11ab", "\n\n", "  ", "{message}", "%s", "1234567", "\xff", "...", ""}

func (w writer) text(words int) string {
	picked := make([]string, words)
	for i := range picked {
		picked[i] = w.words[w.IntN(len(w.words))]
	}
	return strings.Join(picked, " ")
}

// tokens writes at least n tokens, and hardly more.
func (w writer) tokens(tok *tokenizer.Tokenizer, n int) string {
	var text strings.Builder
	for n > 0 {
		word := " " + w.text(1)
		text.WriteString(word)
		if w.lengths[word] == 0 {
			w.lengths[word] = len(encode(tok, word, false))
		}
		n -= w.lengths[word]
	}
	return strings.TrimPrefix(text.String(), " ")
}

func (w writer) conversation() Conversation {
	c := Conversation{BotName: "Ada", UserName: "You", Memory: w.text(w.IntN(40)), Prompt: w.text(w.IntN(40))}
	for range w.IntN(12) {
		c.History = append(c.History, Message{[]string{"Ada", "user"}[w.IntN(2)], w.text(w.IntN(25))})
	}
	return c
}

// chat is a conversation in which the user and the bot take turns.
func chat(memory, prompt string, messages ...string) Conversation {
	c := Conversation{BotName: "B", UserName: "U", Memory: memory, Prompt: prompt}
	for i, text := range messages {
		c.History = append(c.History, Message{[]string{"user", "B"}[i%2], text})
	}
	return c
}

// terse has templates short enough to count by eye.
func terse(step int, byMessage bool) Config {
	return Config{
		MemoryTemplate: "[{memory}]", PromptTemplate: "({prompt})", ResponseTemplate: "{bot_name}:",
		BotTemplate: "{bot_name}{message};", UserTemplate: "{user_name}{message};", SystemTemplate: "S{message};",
		TruncateByMessage: byMessage, TruncationStep: &step,
	}
}

// bare writes the turns with nothing around them, where c has no template.
func bare(c Config) Config {
	for _, turn := range []*string{&c.BotTemplate, &c.UserTemplate, &c.SystemTemplate} {
		*turn = cmp.Or(*turn, "{message}")
	}
	return c
}
