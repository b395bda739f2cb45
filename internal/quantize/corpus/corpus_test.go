package corpus

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/conversations"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

func read(t *testing.T, name, content string) (Corpus, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o666); err != nil {
		t.Fatal(err)
	}
	c, err := Open(path)
	t.Cleanup(func() { testutil.NoError(t, c.Close()) })
	return c, err
}

// wantDocuments compares tokens with those of the texts.
func wantDocuments(t *testing.T, c Corpus, dir string, want ...string) {
	t.Helper()
	tok, err := tokenizer.Load(dir)
	if err != nil {
		t.Fatal(err)
	}
	var got [][]int32
	for tokens, err := range c.Tokens(t.Context(), dir, tok, nil) {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, tokens)
	}
	if !slices.EqualFunc(got, want, func(tokens []int32, text string) bool {
		wanted, err := tok.Encode(t.Context(), text, tokenizer.EncodeOptions{})
		return err == nil && slices.Equal(tokens, wanted)
	}) {
		t.Errorf("got %v, want the tokens of %q", got, want)
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const chat = `{"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Café?"}, {"role": "assistant", "content": "Yes."}]}`
	const ada = `{"bot_name": "Ada", "chat_history": [{"sender": "Bo", "message": "Hi"}, {"sender": "Ada", "message": "Hello"}]}`
	plain, templated := fixture.Tiny(t, "gpt2"), fixture.Copy(t, fixture.Tiny(t, "gpt2"))
	template := "{% for m in messages %}({{ m.role }}) {{ m.content }};{% endfor %}{% if add_generation_prompt %}(assistant) {% endif %}"
	if err := os.WriteFile(filepath.Join(templated, "chat_template.jinja"), []byte(template), 0o666); err != nil {
		t.Fatal(err)
	}
	chats := []string{"(system) Be brief.;(user) Café?;(assistant) Yes.;", "(user) Hi;(assistant) Hello;"}
	for _, c := range []struct {
		content, dir string
		want         []string
	}{
		{"a\r\nb\rcafé\n", plain, []string{"a\nb\ncafé\n"}},
		{"[1] {a} is prose", plain, []string{"[1] {a} is prose"}},
		{`{"text": "One\n", "id": 1}` + "\r\n" + `{"text": ""}` + "\n" + `{"text": "Two"}`, templated, []string{"One\n", "Two"}},
		{chat + "\n" + ada + "\n", templated, chats},
		{"[\n" + chat + ",\n" + ada + "\n]", templated, chats},
		{ada, plain, []string{"Ada's Persona: \n####\n\n<START>\nYou: Hi\nAda: Hello\n"}},
	} {
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(c.content)
		for _, content := range []string{c.content, "\uFEFF" + c.content, utf16} {
			got, err := read(t, "text", content)
			if err != nil {
				t.Fatal(err)
			}
			wantDocuments(t, got, c.dir, c.want...)
		}
	}
}

func TestRefusals(t *testing.T) {
	for _, c := range []struct{ name, content, want string }{
		{"a.txt", "a\ncaf\xe9", "a.txt:2: the text is not UTF-8"},
		{"a.txt", "h\x00i\x00", "not UTF-8"},
		{"a.txt", `{"text": "a"}` + "\n" + `{"text": "b",}`, "line 2: not valid JSON: a comma"},
		{"a.txt", `{'text': 'a'}`, "double quotes"},
		{"a.txt", `{"text": "a"}` + "\n" + `{"completion": "b"}`, `line 2: text, messages or chat_history is missing`},
		{"a.jsonl", "// a note\n" + `{"text": "a"}`, "line 1: not valid JSON: it has a comment"},
	} {
		if _, err := read(t, c.name, c.content); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q gave %v, want %q", c.content, err, c.want)
		}
	}
}

func TestHead(t *testing.T) {
	c, err := read(t, "a.jsonl", `{"text": "abc"} {"text": "def"} {"text": "ghi"}`)
	if err != nil {
		t.Fatal(err)
	}
	head, whole, err := c.Head(5)
	if whole || err != nil {
		t.Fatal(whole, err)
	}
	wantDocuments(t, head, fixture.Tiny(t, "gpt2"), "abc", "de")
}

func TestOnlyTheHeadIsRead(t *testing.T) {
	texts := func(c Corpus) (list []string) {
		for _, d := range c.documents {
			list = append(list, d.GetText())
		}
		return list
	}
	const size, entry = firstBytes + 1000, `{"text": "` + "é🦊 and 漢字, with enough prose around them to fill a line" + `"}`
	entries := strings.Repeat(entry+",\r\n", 5*firstBytes/len(entry))
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("a" + entries)
	for name, content := range map[string]string{"prose": "a" + entries, "lines": entries, "list": "[" + entries + entry + "]", "UTF-16": utf16} {
		all := testutil.Must(parse("text", []byte(content), true))
		want, _ := all.head(size)
		got, whole, err := testutil.Must(read(t, "text", content+"\x00\x00")).Head(size) // the end is not text
		if err != nil || whole || !slices.Equal(texts(got), texts(want)) {
			t.Errorf("%s: got %d documents, want %d; %v, %v", name, len(got.documents), len(want.documents), whole, err)
		}
	}
}

func TestAFileMayBeCutAnywhere(t *testing.T) {
	const content = `[{"text": "é🦊\u00e9", "n": [1.5e3, true, null]},` + "\r\n" + `{"text": "漢"}, {"text": "c"}]`
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(content)
	for _, content := range []string{content, utf16} {
		all := testutil.Must(parse("a.json", []byte(content), true)).documents
		for end := 8; end < len(content); end++ {
			c, err := parse("a.json", []byte(content[:end]), false)
			same := func(a, b conversations.Conversation) bool { return a.GetText() == b.GetText() && a.Line == b.Line }
			if err != nil || !slices.EqualFunc(c.documents, all[:len(c.documents)], same) {
				t.Errorf("%q gives %v, %v", content[:end], c.documents, err)
			}
		}
	}
}
