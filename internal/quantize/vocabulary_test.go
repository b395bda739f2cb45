package quantize

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func TestVocabularyIsCopiedOnlyWithoutATokenizer(t *testing.T) {
	for name, want := range map[string]string{"distilbert-2": "[UNK]\n", "bert-2": ""} {
		dir := fixture.Classifier(t, name).Dir
		testutil.WriteFile(t, filepath.Join(dir, "vocab.txt"), "\ufeff[UNK]\n")
		got, _ := os.ReadFile(filepath.Join(write(t, dir, Options{Format: kernels.Int8}), "vocab.txt"))
		testutil.Equal(t, string(got), want, name)
	}
}
