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
