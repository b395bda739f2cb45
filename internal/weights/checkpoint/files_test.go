package checkpoint

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func TestFilesSavedOnWindows(t *testing.T) {
	clean := fixture.Tiny(t, "mistral")
	want, wantGeneration, err := ReadSettings(clean)
	testutil.NoError(t, err)
	for _, saved := range []encoding.Encoding{
		unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
	} {
		dir := fixture.Copy(t, clean)
		for _, name := range []string{"config.json", "generation_config.json", indexFile} {
			text, err := os.ReadFile(filepath.Join(dir, name))
			testutil.NoError(t, err)
			data, err := saved.NewEncoder().String(strings.ReplaceAll(string(text), "\n", "\r\n"))
			testutil.NoError(t, err)
			testutil.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(data), 0o644))
		}
		got, generation, err := ReadSettings(dir)
		testutil.NoError(t, err)
		if !reflect.DeepEqual(got.values, want.values) || !reflect.DeepEqual(generation.values, wantGeneration.values) ||
			!slices.Equal(mustOpen(t, dir).Unused(), mustOpen(t, clean).Unused()) {
			t.Errorf("in %v the model differs: %+v", saved, got)
		}
	}
}

// transformers chooses so too.
func TestTheSingleFileBeatsAnIndex(t *testing.T) {
	dir := fixture.Copy(t, fixture.Tiny(t, "mistral"))
	fixture.WriteTensors(t, filepath.Join(dir, singleFile), map[string]fixture.Tensor{"only": fixture.NewTensor(kernels.F32, []float32{1}, 1)})
	if got := mustOpen(t, dir).Unused(); !slices.Equal(got, []string{"only"}) {
		t.Errorf("got the tensors %v", got)
	}
}
