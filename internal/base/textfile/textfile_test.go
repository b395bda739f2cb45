package textfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestDecodeReadsWhatEditorsSave(t *testing.T) {
	const want = "café 🌊\r\nsecond\n"
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(want)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(want)
	for _, saved := range []string{want, "\uFEFF" + want, little, big} {
		if got, err := Decode([]byte(saved)); err != nil || string(got) != want {
			t.Errorf("%q gives %q, %v", saved, got, err)
		}
	}
}

func TestReadNamesTheLineAndTheCause(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.json")
	if err := ReadPythonJSON(path, new(any)); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a missing file gives %v", err)
	}
	for saved, want := range map[string]string{
		"{\n\"a\": \"caf\xe9\"}":     ":2: the text is not UTF-8",
		"{\x00}\x00":                 ":1: the text is not UTF-8",
		"{\n\"a\": 1,\n}":            ":2: not valid JSON: a comma follows the last item",
		"{\"a\": [1,\n2, ]}":         ":2: not valid JSON: a comma follows the last item",
		"{\n\n// why\n\"a\": 1}":     ":3: not valid JSON: it has a comment",
		"{\"a\": 1, /* why */\n}":    ":1: not valid JSON: it has a comment",
		"{\"a\": 1 # why\n}":         ":1: not valid JSON: it has a comment",
		"{'a': 1}":                   ":1: not valid JSON: text must be in straight double quotes",
		"{\"a\":\n“b”}":              ":2: not valid JSON: text must be in straight double quotes",
		"{\"a\": NaN,\n\"b\": True}": ":2: not valid JSON: write true",
		"{\"a\":\n[1":                ":2: not valid JSON: it is cut short",
	} {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := ReadPythonJSON(path, new(any)); err == nil || !strings.HasPrefix(err.Error(), path+want) {
			t.Errorf("%q gives %v, want %s", saved, err, want)
		}
	}
}

func TestPythonJSON(t *testing.T) {
	var got map[string]any
	err := UnmarshalPythonJSON([]byte(`{"a": [1], "a": [-Infinity, NaN,Infinity, -1], "\"NaN\\": "NaN Infinity"}`), &got)
	want := map[string]any{"a": []any{"-Infinity", "NaN", "Infinity", -1.0}, `"NaN\`: "NaN Infinity"}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
}
