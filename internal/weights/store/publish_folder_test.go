package store

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestNameTakenAfterAKill(t *testing.T) {
	s, old := staging{dest: filepath.Join(t.TempDir(), "out")}, newModel(1, 100)
	testutil.NoError(t, Publish(t.Context(), s.replaced(), PublishOptions{}, old.write), newModel(2, 100).write(s.model()), files{"notes.txt": nil}.write(s.dest))
	testutil.ErrorContains(t, Publish(t.Context(), s.dest, PublishOptions{}, neverWrite(t)), s.replaced())
	testutil.NoError(t, os.Remove(filepath.Join(s.dest, "notes.txt")))
	testutil.ErrorContains(t, Publish(t.Context(), s.dest, PublishOptions{}, neverWrite(t)), "--force")
	wantResolved(t, s.dest, old)
}

// The shell's $PWD keeps the name of a link, but ".." is the parent of the link's target.
func TestDotDotAfterALink(t *testing.T) {
	root, meant, bystander, next := t.TempDir(), newModel(1, 100), newModel(2, 100), newModel(3, 100)
	t.Chdir(root)
	testutil.NoError(t, Publish(t.Context(), "disk/out", PublishOptions{}, meant.write), bystander.write("out"), os.Mkdir("disk/work", 0o777), os.Symlink("disk/work", "work"))
	wantResolved(t, "work/../out", meant)
	t.Chdir(filepath.Join(root, "work"))
	wantResolved(t, "../out", meant)
	testutil.ErrorContains(t, Publish(t.Context(), root+"/disk/out", PublishOptions{Force: true, Source: "../out"}, neverWrite(t)), "overlaps")
	testutil.NoError(t, Publish(t.Context(), "../out/", PublishOptions{Force: true}, next.write))
	wantResolved(t, root+"/disk/out", next)
	wantResolved(t, root+"/out", bystander)
}

func TestCurrentFolderIsRefused(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for _, dest := range []string{".", "./", dir} {
		testutil.ErrorContains(t, Publish(t.Context(), dest, PublishOptions{Force: true}, neverWrite(t)), "current folder")
	}
}

func TestPrivateFolderStaysPrivate(t *testing.T) {
	dest := filepath.Join(t.TempDir(), "out")
	wantPrivate := func(dir string) error {
		info, err := os.Stat(dir)
		if err == nil && info.Mode().Perm() != 0o700 {
			t.Errorf("%s has the mode %v", dir, info.Mode())
		}
		return err
	}
	testutil.NoError(t, os.Mkdir(dest, 0o700), Publish(t.Context(), dest, PublishOptions{}, func(dir string) error {
		return errors.Join(wantPrivate(filepath.Dir(dir)), newModel(1, 100).write(dir))
	}), wantPrivate(dest))
}

func TestCachedPrefixIsRefused(t *testing.T) {
	s, model := newFakeS3(t), newModel(1, 100)
	s.sync(model)
	cached := wantFetched(t, model).Dir
	testutil.ErrorContains(t, Publish(t.Context(), cached, PublishOptions{Force: true, Source: testAddress}, neverWrite(t)), "cached copy")
}
