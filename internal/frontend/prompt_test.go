package frontend

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/text/prompt"
)

func TestALongChatHasTooManyTokensOnlyIfTheTokenizerKeepsAllText(t *testing.T) {
	refusal := func(dir string) error {
		testutil.WriteFile(t, filepath.Join(dir, "chat_template.jinja"), "{{ messages[0].content }}")
		spaces := []prompt.Message{{Role: "user", Content: strings.Repeat(" ", maxChatBytes+1)}}
		_, err := NewEncoder(open(t, dir, engine.Options{})).Chat(t.Context(), spaces, prompt.RenderOptions{})
		return err
	}
	err := refusal(fixture.Copy(t, fixture.Tiny(t, "llama")))
	if e, ok := errors.AsType[*Error](err); !ok || e.Code != engine.CodeContextTooLong {
		t.Errorf("got %v, want too many tokens", err)
	}
	// WordPiece makes no token of spaces.
	wantInvalid(t, refusal(fixture.Classifier(t, "bert-1").Dir), "messages", "the text is too long")
}
