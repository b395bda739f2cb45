package submission

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestEncodingReadsBackTheSame(t *testing.T) {
	full, err := os.ReadFile("testdata/full.yaml")
	if err != nil {
		t.Fatal(err)
	}
	for _, text := range []string{
		string(full),
		`generation_params: {seed: 9007199254740993, temperature: 0, min_p: 1e-9, details: false, stopping_words: []}`,
		`{formatter: {prompt_template: "", bot_template: "{{x}} {message} $(HOME) \0\x7f\x85\u2028\r\n"}, aliases: ["yes", "1", "null"]}`,
	} {
		want := read(t, text)
		data, err := want.Encode()
		if err != nil {
			t.Fatal(err)
		}
		testutil.Equal(t, read(t, string(data)), want)
	}
}

func TestConversationsAreRelativeToTheFile(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "s.yaml"), []byte("gates: {conversations: data/chats.jsonl}"), 0o600); err != nil {
		t.Fatal(err)
	}
	s, err := Read(filepath.Join(dir, "s.yaml"))
	if err != nil || s.Gates.Conversations != filepath.Join(dir, "data/chats.jsonl") {
		t.Errorf("got %+v, %v", s, err)
	}
}
