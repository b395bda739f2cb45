package model

import (
	"os"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

func loadTokenizer(t *testing.T, dir string) *tokenizer.Tokenizer {
	t.Helper()
	return testutil.Must(tokenizer.Load(dir))
}

func encode(t *testing.T, text *tokenizer.Tokenizer, raw string) []int32 {
	t.Helper()
	return testutil.Must(text.Encode(t.Context(), raw, tokenizer.EncodeOptions{AddSpecial: true}))
}

func encodeProse(t *testing.T, dir string) []int32 {
	t.Helper()
	return encode(t, loadTokenizer(t, dir), string(testutil.Must(os.ReadFile(fixture.Testdata(t, "prose.txt")))))
}

func checkChatPrompt(t *testing.T, dir string, want fixture.Reference) {
	t.Helper()
	if want.Chat == nil {
		return
	}
	text := loadTokenizer(t, dir)
	template := testutil.Must(prompt.LoadTemplate(dir, text))
	var messages []prompt.Message
	for _, m := range want.Chat {
		messages = append(messages, prompt.Message{Role: m["role"], Content: m["content"]})
	}
	rendered := testutil.Must(template.Render(t.Context(), messages, prompt.RenderOptions{AddGenerationPrompt: true}))
	if got := testutil.Must(text.Encode(t.Context(), rendered, tokenizer.EncodeOptions{})); !slices.Equal(got, want.ChatTokens) {
		t.Errorf("the chat prompt %q has ids %v, want %v", rendered, got, want.ChatTokens)
	}
}

func TestTinyTokenizersMatchTransformers(t *testing.T) {
	for _, name := range fixture.TinyNames() {
		t.Run(name, func(t *testing.T) {
			dir, want := fixture.Tiny(t, name), fixture.ReadReference(t, "tiny-"+name)
			if got, want := encodeProse(t, dir)[:want.PromptLength], want.Tokens[:want.PromptLength]; !slices.Equal(got, want) {
				t.Errorf("got ids %v, want %v", got, want)
			}
			checkChatPrompt(t, dir, want)
		})
	}
}
