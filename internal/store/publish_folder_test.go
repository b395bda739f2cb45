package store

import (
	"os"
	"path/filepath"
	"testing"
)

func TestNameTakenAfterAKill(t *testing.T) {
	s, old := staging{dest: filepath.Join(t.TempDir(), "out")}, newModel(1, 100)
	must(t, old.write(s.replaced()), newModel(2, 100).write(s.model()), files{"notes.txt": nil}.write(s.dest))
	wantError(t, Publish(t.Context(), s.dest, PublishOptions{}, neverWrite(t)), s.replaced())
	must(t, os.Remove(filepath.Join(s.dest, "notes.txt")))
	wantError(t, Publish(t.Context(), s.dest, PublishOptions{}, neverWrite(t)), "--force")
	wantResolved(t, s.dest, old)
}

// The shell's $PWD keeps the name of a link, but ".." is the parent of the link's target.
func TestDotDotAfterALink(t *testing.T) {
	root, meant, bystander, next := t.TempDir(), newModel(1, 100), newModel(2, 100), newModel(3, 100)
	t.Chdir(root)
	must(t, meant.write("disk/out"), bystander.write("out"), os.Mkdir("disk/work", 0o777), os.Symlink("disk/work", "work"))
	wantResolved(t, "work/../out", meant)
	t.Chdir(filepath.Join(root, "work"))
	wantResolved(t, "../out", meant)
	wantError(t, Publish(t.Context(), root+"/disk/out", PublishOptions{Force: true, Source: "../out"}, neverWrite(t)), "overlaps")
	must(t, Publish(t.Context(), "../out/", PublishOptions{Force: true}, next.write))
	wantResolved(t, root+"/disk/out", next)
	wantResolved(t, root+"/out", bystander)
}
