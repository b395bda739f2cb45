package filemode

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestWithin(t *testing.T) {
	file := func(mode fs.FileMode) string {
		path := filepath.Join(t.TempDir(), "input")
		if os.WriteFile(path, nil, mode) != nil || os.Chmod(path, mode) != nil {
			t.Fatal("cannot make the input")
		}
		return path
	}
	for want, inputs := range map[fs.FileMode][]string{
		0o666: {"", "absent"}, 0o644: {file(0o555)}, 0o640: {file(0o664), file(0o640)}, 0o600: {file(0o400)},
	} {
		if got := Within(inputs...); got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	if other := file(0o640); os.Chown(other, -1, os.Getegid()+1) == nil && Within(other) != 0o600 {
		t.Errorf("a file of another group gave %v", Within(other))
	}
}
