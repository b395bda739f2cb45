package store

import (
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestForceReplacesOnlyWhatWasPublished(t *testing.T) {
	model := newModel(1, 100)
	fineTune := newModel(2, 100)
	fineTune[adapterFile], fineTune["adapter_model.safetensors"], fineTune["README.md"] = nil, nil, nil
	for name, c := range map[string]struct {
		published bool
		written   files
		want      string
	}{
		"a fine-tune":       {false, fineTune, "did not publish"},
		"another's record":  {false, files{manifestFile: []byte("{}")}, "cannot tell"},
		"an added README":   {true, files{"README.md": nil}, "README.md"},
		"added weights":     {true, files{"adapter_model.safetensors": nil}, "adapter_model.safetensors"},
		"an edited config":  {true, files{configFile: fineTune[configFile]}, "config.json has changed"},
		"longer weights":    {true, files{weightsFile: make([]byte, 101)}, "model.safetensors has changed"},
		"retrained weights": {true, files{weightsFile: fineTune[weightsFile]}, "model.safetensors has changed"},
	} {
		t.Run(name, func(t *testing.T) {
			s, dir, want := newFakeS3(t), t.TempDir(), files{}
			if c.published {
				testutil.NoError(t, Publish(t.Context(), dir, PublishOptions{}, model.write), Publish(t.Context(), testAddress, PublishOptions{}, model.write))
				maps.Copy(want, model)
			}
			testutil.NoError(t, c.written.write(dir))
			s.sync(c.written)
			for _, dest := range []string{dir, testAddress} {
				for _, force := range []bool{true, false} {
					err := Publish(t.Context(), dest, PublishOptions{Force: force}, neverWrite(t))
					if !force && dest == testAddress && name == "retrained weights" {
						continue // only --force reads a prefix's weights
					}
					if testutil.ErrorContains(t, err, c.want); err != nil && strings.Contains(err.Error(), "--force") {
						t.Errorf("the refusal recommends --force: %v", err)
					}
				}
			}
			maps.Copy(want, c.written)
			if delete(want, manifestFile); !want.areIn(dir) || !s.named().equal(want) {
				t.Error("a refusal changed the destination")
			}
		})
	}
}

func TestFileAddedWhileWritingIsSpared(t *testing.T) {
	dest, force := t.TempDir(), PublishOptions{Force: true}
	testutil.NoError(t, Publish(t.Context(), dest, force, newModel(1, 100).write))
	testutil.ErrorContains(t, Publish(t.Context(), dest, force, func(dir string) error {
		testutil.NoError(t, files{"README.md": nil}.write(dest))
		return newModel(2, 100).write(dir)
	}), "README.md")
}

func TestLinkInAPublishedFolderIsSpared(t *testing.T) {
	dest, moved := t.TempDir(), filepath.Join(t.TempDir(), weightsFile)
	testutil.NoError(t, Publish(t.Context(), dest, PublishOptions{}, newModel(1, 100).write))
	testutil.NoError(t, os.Rename(filepath.Join(dest, weightsFile), moved), os.Symlink(moved, filepath.Join(dest, weightsFile)))
	testutil.ErrorContains(t, Publish(t.Context(), dest, PublishOptions{Force: true}, neverWrite(t)), weightsFile, "did not publish")
}

func wantMode(t *testing.T, path string, want fs.FileMode) {
	t.Helper()
	if info, err := os.Stat(path); err != nil {
		t.Error(err)
	} else if got := info.Mode().Perm(); got != want {
		t.Errorf("%s has the mode %o, want %o", path, got, want)
	}
}

func TestResultIsNoWiderThanItsSource(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	for _, c := range []struct{ folder, weights, wantFolder, wantFiles fs.FileMode }{
		{0o755, 0o644, 0o755, 0o644},
		{0o555, 0o444, 0o755, 0o644},
		{0o755, 0o600, 0o700, 0o600},
		{0o700, 0o644, 0o700, 0o600},
		{0o755, 0o640, 0o750, 0o640},
		{0o711, 0o644, 0o711, 0o644},
	} {
		source, dest, model := t.TempDir(), filepath.Join(t.TempDir(), "out"), newModel(1, 100)
		testutil.NoError(t, model.write(source), os.Chmod(filepath.Join(source, weightsFile), c.weights), os.Chmod(source, c.folder))
		testutil.NoError(t, Publish(t.Context(), dest, PublishOptions{SourceDir: source}, func(dir string) error {
			wantMode(t, filepath.Dir(dir), 0o700)
			return model.write(dir)
		}))
		for range 2 {
			wantMode(t, dest, c.wantFolder)
			for _, name := range namesIn(dest) {
				wantMode(t, filepath.Join(dest, name), c.wantFiles)
			}
			testutil.NoError(t, Publish(t.Context(), dest, PublishOptions{Force: true}, model.write)) // which widens nothing
		}
		testutil.NoError(t, os.Chmod(source, 0o700))
	}
}

func TestPrivateModelsAreCachedPrivately(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0o022))
	check := func(model string, want fs.FileMode) {
		t.Helper()
		found, err := Resolve(t.Context(), model, Options{})
		dest := filepath.Join(t.TempDir(), "out")
		testutil.NoError(t, err, Publish(t.Context(), dest, PublishOptions{Source: model, SourceDir: found.Dir}, newModel(1, 100).write))
		wantMode(t, filepath.Join(found.Dir, "..", ".."), want)
		wantMode(t, dest, want)
	}
	check(newTestHub(t).repo, 0o755)

	h := newTestHub(t)
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasPrefix(r.URL.Path, "/api/") {
			return false
		}
		relay(w, r, func(w http.ResponseWriter, _ *http.Request) { serveListing(w, "main", h.commit, h.files) },
			func(body []byte) []byte { return append([]byte(`{"private": true,`), body[1:]...) })
		return true
	}
	check(h.repo, 0o700)

	newFakeS3(t).sync(newModel(1, 100))
	check(testAddress, 0o700)
	testutil.NoError(t, Publish(t.Context(), testAddress+"-int8", PublishOptions{}, func(dir string) error {
		wantMode(t, filepath.Dir(dir), 0o700)
		return newModel(1, 100).write(dir)
	}))
}

func TestFirstReleasesFoldersOpenAndAreReplaced(t *testing.T) {
	for _, profile := range []string{"int8", "fp8", "int4"} {
		dir := t.TempDir()
		testutil.NoError(t, os.CopyFS(dir, os.DirFS("../../../testdata/quantized/penstock-"+profile)), serve(t, dir, loads))
		testutil.ErrorContains(t, Publish(t.Context(), dir, PublishOptions{}, neverWrite(t)), "--force")
		testutil.NoError(t, Publish(t.Context(), dir, PublishOptions{Force: true}, newModel(1, 100).write))
	}
}
