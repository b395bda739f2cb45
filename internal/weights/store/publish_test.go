package store

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// files is a model's content, by name.
type files map[string][]byte

// newModel differs from a model of another seed in every file but the tokenizer, and in no size.
func newModel(seed byte, weightBytes int) files {
	weights := make([]byte, weightBytes)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(weights)
	return files{configFile: fmt.Appendf(nil, `{"seed": %d}`, seed), tokenizerFile: []byte(`{}`), weightsFile: weights}
}

func (f files) write(dir string) error {
	err := os.MkdirAll(dir, 0o777)
	for name, data := range f {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name), data, 0o666))
	}
	return err
}

// areIn says whether dir holds these files and, but for a manifest, no others.
func (f files) areIn(dir string) bool {
	found := files{}
	for _, name := range namesIn(dir) {
		found[name], _ = os.ReadFile(filepath.Join(dir, name))
	}
	delete(found, manifestFile)
	return f.equal(found)
}

func namesIn(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func wantNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	if got := namesIn(dir); !slices.Equal(got, want) {
		t.Errorf("%s holds %q, want %q", dir, got, want)
	}
}

func wantResolved(t *testing.T, model string, want files) {
	t.Helper()
	found, err := Resolve(t.Context(), model, Options{})
	if err != nil || !want.areIn(found.Dir) {
		t.Fatalf("%s gave %q, not the model with %s (%v)", model, namesIn(found.Dir), want[configFile], err)
	}
}

func neverWrite(t *testing.T) func(string) error {
	return func(string) error {
		t.Error("the model was written before the destination was refused")
		return errors.New("written")
	}
}

// firstFormat must stay readable by every release.
const firstFormat = `{
  "format_version": 1,
  "source": "org/name",
  "source_revision": "abc",
  "profile": "int8",
  "files": {
    "config.json": {
      "size": 2,
      "sha256": "44136fa355b3678a1146ad16f7e8649e94fb4fc21fe77e8310c060f61caaff8a"
    }
  }
}
`

func TestManifestFormat(t *testing.T) {
	dest, model := filepath.Join(t.TempDir(), "new", "out"), files{configFile: []byte("{}")}
	testutil.NoError(t, Publish(t.Context(), dest, PublishOptions{Source: "org/name", SourceRevision: "abc", Profile: "int8"}, model.write))
	if got, _ := os.ReadFile(filepath.Join(dest, manifestFile)); string(got) != firstFormat {
		t.Errorf("the manifest is %s", got)
	}
	testutil.NoError(t, files{manifestFile: []byte(strings.Replace(firstFormat, "{", `{"later_key": [],`, 1))}.write(dest))
	wantResolved(t, dest, model)

	for text, want := range map[string]string{
		`{"format_version": 2, "files": []}`: "format version 2, and this release reads up to 1; upgrade",
		firstFormat[:50]:                     "damaged",
		`{}`:                                 "damaged",
		strings.Replace(firstFormat, "config", "../out/config", 1): "not a file of the model",
		strings.Replace(firstFormat, "44136", "../..", 1):          "no usable size and SHA-256",
	} {
		testutil.NoError(t, files{manifestFile: []byte(text)}.write(dest))
		_, err := Resolve(t.Context(), dest, Options{})
		testutil.ErrorContains(t, err, want)
	}
}

func TestDamagedFolder(t *testing.T) {
	dest := t.TempDir()
	testutil.NoError(t, Publish(t.Context(), dest, PublishOptions{}, newModel(1, 100).write))
	resolve := func(o Options) error {
		_, err := Resolve(t.Context(), dest, o)
		return err
	}
	testutil.NoError(t, files{weightsFile: make([]byte, 100)}.write(dest))
	testutil.ErrorContains(t, resolve(Options{}), "model.safetensors does not match its checksum")
	testutil.NoError(t, files{weightsFile: make([]byte, 99)}.write(dest))
	testutil.ErrorContains(t, resolve(Options{}), "model.safetensors has 99 bytes")
	testutil.NoError(t, os.Remove(filepath.Join(dest, weightsFile)), resolve(Options{ConfigOnly: true}))
	testutil.ErrorContains(t, resolve(Options{}), "model.safetensors is missing")
}

func TestReplaceFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	old, next, force := newModel(1, 100), newModel(2, 100), PublishOptions{Force: true}
	old["README.md"] = nil
	testutil.NoError(t, Publish(t.Context(), "out", PublishOptions{}, old.write), os.Symlink("out", "link"))
	testutil.ErrorContains(t, Publish(t.Context(), "out", PublishOptions{}, neverWrite(t)), "--force")

	ctx, cancel := context.WithCancel(t.Context())
	for _, failure := range []struct {
		want string
		then func(dir string) error
	}{
		{"make room", func(string) error { return &os.PathError{Op: "write", Path: weightsFile, Err: syscall.ENOSPC} }},
		{"has no config.json", func(dir string) error { return os.Remove(filepath.Join(dir, configFile)) }},
		{"not a plain file", func(dir string) error { return os.Symlink(configFile, filepath.Join(dir, "link")) }},
		{"notes.txt", files{"notes.txt": nil}.write},
		{"another process", func(string) error { return Publish(ctx, "out", force, neverWrite(t)) }},
		{"canceled", func(string) error { cancel(); return nil }},
	} {
		err := Publish(ctx, "out", force, func(dir string) error { return errors.Join(next.write(dir), failure.then(dir)) })
		testutil.ErrorContains(t, err, failure.want)
		wantResolved(t, "out", old)
		wantNames(t, ".", "link", "out")
	}
	testutil.NoError(t, Publish(t.Context(), "link", force, next.write))
	wantResolved(t, "out", next)
	wantNames(t, ".", "link", "out")
}

func TestRefusedFolders(t *testing.T) {
	t.Chdir(t.TempDir())
	model, snapshot := newModel(1, 100), "models--org--name/snapshots/"+firstCommit
	testutil.NoError(t, model.write("models/source"), model.write("run"), model.write("run/checkpoint-1"), model.write("linked"),
		model.write(snapshot), files{"notes.txt": nil, configFile: nil}.write("project"),
		model.write("trained"), files{"train.py": nil}.write("trained"), model.write("home"), model.write("home/.cache/huggingface/hub"),
		os.Symlink("models/source", "alias"), os.Symlink("gone", "dangling"),
		os.Symlink("../../linked/"+weightsFile, "models/source/more.safetensors"))
	for dest, want := range map[string]string{
		"models/source":        "overlaps the source",
		"models/source/a/int8": "overlaps the source",
		"models":               "overlaps the source",
		"alias/int8":           "overlaps the source",
		"linked":               "overlaps the source",
		snapshot:               "cached copy",
		"project":              "did not publish",
		"run":                  "checkpoint-1",
		"trained":              "did not publish",
		"home":                 ".cache",
		"project/notes.txt":    "is a file",
		"project/notes.txt/x":  "not a directory",
		"dangling":             "remove the link",
		"gs://bucket/prefix":   "give a folder or s3://",
		"":                     "is empty",
	} {
		testutil.ErrorContains(t, Publish(t.Context(), dest, PublishOptions{Force: true, Source: "models/source"}, neverWrite(t)), want)
	}
	wantNames(t, "models/source", configFile, weightsFile, "more.safetensors", tokenizerFile)
	wantNames(t, "project", configFile, "notes.txt")
}

func TestDestinationTakenMeanwhile(t *testing.T) {
	dest, other := filepath.Join(t.TempDir(), "out"), newModel(1, 100)
	testutil.ErrorContains(t, Publish(t.Context(), dest, PublishOptions{}, func(dir string) error {
		return errors.Join(newModel(2, 100).write(dir), other.write(dest))
	}), "did not publish")
	wantResolved(t, dest, other)
}

func TestKilledWhileWriting(t *testing.T) {
	const variable = "PENSTOCK_TEST_KILLED_DESTINATION"
	if dest := os.Getenv(variable); dest != "" {
		t.Fatal(Publish(t.Context(), dest, PublishOptions{Force: true}, func(dir string) error {
			fmt.Println(newModel(2, 100).write(dir))
			_, err := io.ReadAll(os.Stdin)
			return errors.Join(err, errors.New("not killed"))
		}))
	}
	parent, old := t.TempDir(), newModel(1, 100)
	dest := filepath.Join(parent, "out")
	testutil.NoError(t, Publish(t.Context(), dest, PublishOptions{}, old.write))
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), variable+"="+dest)
	_, inErr := child.StdinPipe()
	out, outErr := child.StdoutPipe()
	testutil.NoError(t, inErr, outErr, child.Start())
	_, err := bufio.NewReader(out).ReadString('\n')
	testutil.NoError(t, err, Publish(t.Context(), filepath.Join(parent, "sibling"), PublishOptions{}, old.write), child.Process.Kill())
	testutil.ErrorContains(t, child.Wait(), "killed")

	wantResolved(t, dest, old)
	wantNames(t, parent, ".out"+stagingSuffix, "out", "sibling")
	testutil.NoError(t, Publish(t.Context(), filepath.Join(parent, "sibling"), PublishOptions{Force: true}, old.write))
	wantNames(t, parent, "out", "sibling")
}

func TestKilledBetweenTwoRenames(t *testing.T) {
	s, old := staging{dest: filepath.Join(t.TempDir(), "out")}, newModel(1, 100)
	testutil.NoError(t, Publish(t.Context(), s.replaced(), PublishOptions{}, old.write), newModel(2, 100).write(s.model()))
	testutil.ErrorContains(t, Publish(t.Context(), s.dest, PublishOptions{}, neverWrite(t)), "--force")
	wantResolved(t, s.dest, old)
}
