package checkpoint

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const lfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 269060552\n"

type files = map[string]string

func folder(t *testing.T, contents files) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range contents {
		testutil.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
	}
	return dir
}
