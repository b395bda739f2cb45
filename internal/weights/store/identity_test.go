package store

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func identityOf(t *testing.T, m Model) string {
	t.Helper()
	identity, err := m.Identity()
	if err != nil {
		t.Fatal(err)
	}
	return identity
}

func TestIdentityFollowsEveryFileOfTheModel(t *testing.T) {
	folder := func(changed, extra string) Model {
		model := files{indexFile: []byte(`{"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}`), extra: []byte("x")}
		for _, name := range []string{configFile, tokenizerFile, "generation_config.json", "tokenizer_config.json", "chat_template.jinja", "1.safetensors", "2.safetensors"} {
			if model[name] = []byte("0"); name == changed {
				model[name] = []byte("1")
			}
		}
		dir := t.TempDir()
		if err := model.write(dir); err != nil {
			t.Fatal(err)
		}
		return Model{Dir: dir}
	}
	original := identityOf(t, folder("", "README.md"))
	if identityOf(t, folder("", "summary.json")) != original {
		t.Error("a copy with another file beside it has another identity")
	}
	for _, name := range []string{configFile, tokenizerFile, "generation_config.json", "tokenizer_config.json", "chat_template.jinja", "2.safetensors"} {
		if identityOf(t, folder(name, "README.md")) == original {
			t.Errorf("a change of %s goes unnoticed", name)
		}
	}
}

func TestLargeWeightsAreKnownByChecksumRevisionOrTime(t *testing.T) {
	identity := func(start, checksum, revision string, modified int64) string {
		dir := t.TempDir()
		model := files{weightsFile: []byte(start)}
		if checksum != "" {
			model[manifestFile] = fmt.Appendf(nil, `{"format_version": 1, "files": {%q: {"size": %d, "sha256": %q}}}`,
				weightsFile, wholeFileBytes+1, strings.Repeat(checksum, 64))
		}
		path, when := filepath.Join(dir, weightsFile), time.Unix(modified, 0)
		for _, err := range []error{model.write(dir), os.Truncate(path, wholeFileBytes+1), os.Chtimes(path, when, when)} {
			if err != nil {
				t.Fatal(err)
			}
		}
		return identityOf(t, Model{Dir: dir, Revision: revision})
	}
	for name, c := range map[string]struct {
		a, b string
		same bool
	}{
		"a published model, copied later":  {identity("w", "a", "", 1), identity("w", "a", "digest", 2), true},
		"another published model":          {identity("w", "a", "", 1), identity("w", "b", "", 1), false},
		"a commit, downloaded later":       {identity("w", "", "c1", 1), identity("w", "", "c1", 2), true},
		"another commit":                   {identity("w", "", "c1", 1), identity("w", "", "c2", 1), false},
		"a folder on a shared volume":      {identity("w", "", "", 1), identity("w", "", "", 1), true},
		"a folder written again":           {identity("w", "", "", 1), identity("w", "", "", 2), false},
		"other weights with the same time": {identity("w", "", "", 1), identity("v", "", "", 1), false},
	} {
		if (c.a == c.b) != c.same {
			t.Errorf("%s: got %s and %s", name, c.a, c.b)
		}
	}
}
