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

// checkEncoderTexts wants transformers' ids and token types for each text or pair.
func checkEncoderTexts(t *testing.T, c fixture.Classified) {
	t.Helper()
	text := loadTokenizer(t, c.Dir)
	plain := func(raw string) []int32 {
		return testutil.Must(text.Encode(t.Context(), raw, tokenizer.EncodeOptions{}))
	}
	for i, parts := range c.Texts {
		switch pair := text.Pair(); len(parts) {
		case 1:
			testutil.Equal(t, encode(t, text, parts[0]), c.Inputs[i], parts[0])
		case 2:
			first := slices.Concat(pair.Before, plain(parts[0]), pair.Between)
			testutil.Equal(t, slices.Concat(first, plain(parts[1]), pair.After), c.Inputs[i], parts[0])
			if c.Seconds[i] > 0 && (!pair.Typed || len(first) != c.Seconds[i]) {
				t.Errorf("%q has %d tokens first, by %+v, and transformers' second type starts at %d", parts, len(first), pair, c.Seconds[i])
			}
		}
	}
}

func TestTinyEncodersTokenizersMatchTransformers(t *testing.T) {
	for _, name := range fixture.EncoderNames() {
		t.Run(name, func(t *testing.T) { checkEncoderTexts(t, fixture.Classifier(t, name+"-3")) })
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
