package tokenizer

import (
	"encoding/json/v2"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// folderCases holds a model's files, and what transformers' AutoTokenizer makes of some strings.
type folderCases struct {
	Files   map[string]string `json:"files"`
	IDs     [][]int32         `json:"ids"` // with no special tokens added
	Decoded []string          `json:"dec"`
	Empty   []int32           `json:"empty"`   // the special tokens around one text
	Pairs   [][]int32         `json:"pairs"`   // of each string and the next
	Seconds []int             `json:"seconds"` // where token type 1 starts in each pair, or 0
}

func (c folderCases) check(t *testing.T, texts []string) {
	tok := testutil.Must(Load(folder(t, c.Files)))
	testutil.Equal(t, testutil.Must(tok.Encode(t.Context(), "", EncodeOptions{AddSpecial: true})), c.Empty)
	p := tok.Pair()
	for i, text := range texts {
		if got := encode(t, tok, text); !slices.Equal(got, c.IDs[i]) {
			t.Errorf("Encode(%+q) = %v, want %v", text, got, c.IDs[i])
		}
		if got := tok.Decode(c.IDs[i], DecodeOptions{}); got != c.Decoded[i] {
			t.Errorf("Decode(%v) = %+q, want %+q", c.IDs[i], got, c.Decoded[i])
		}
		first, second := slices.Concat(p.Before, c.IDs[i], p.Between), 0
		if p.Typed {
			second = len(first)
		}
		testutil.Equal(t, slices.Concat(first, c.IDs[(i+1)%len(texts)], p.After), c.Pairs[i], text)
		testutil.Equal(t, second, c.Seconds[i], text)
	}
}

func readEncoders(t testing.TB) (folders map[string]folderCases) {
	t.Helper()
	if _, err := os.Stat(filepath.Join(os.Getenv("PENSTOCK_TEST_DATA"), "tokenizers", "encoders.json.gz")); errors.Is(err, fs.ErrNotExist) {
		t.Skip("needs encoders' tokenizers: set PENSTOCK_TEST_DATA to the folder that holds tokenizers/encoders.json.gz")
	}
	if err := json.Unmarshal(readReference(t, "encoders"), &folders); err != nil || len(folders) == 0 {
		t.Fatalf("no cases: %v", err)
	}
	return folders
}

func TestPublishedEncodersMatchTransformers(t *testing.T) {
	folders, texts := readEncoders(t), readCases(t).Strings
	for name, c := range folders {
		t.Run(name, func(t *testing.T) { c.check(t, texts) })
	}
}

func BenchmarkEncoders(b *testing.B) {
	folders := readEncoders(b)
	texts := map[string]string{"prose": readCases(b).Prose}
	for kind, unit := range map[string]string{"word": "ab", "spaces": " ", "han": "漢字、", "accents": "Été à Sète "} {
		texts["60kB-"+kind] = strings.Repeat(unit, 60_000/len(unit))
	}
	for _, name := range slices.Sorted(maps.Keys(folders)) {
		b.Run(name, func(b *testing.B) {
			dir := folder(b, folders[name].Files)
			tok := testutil.Must(Load(dir))
			b.Run("load", func(b *testing.B) {
				for b.Loop() {
					testutil.Must(Load(dir))
				}
			})
			benchmarkTexts(b, tok, texts)
		})
	}
}
