package keys

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// lines is a log that a test takes each line of once.
type lines chan string

func (l lines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

// after lets some polls pass, and gives what they logged.
func (l lines) after(polls time.Duration) (text string) {
	time.Sleep(polls * pollInterval)
	synctest.Wait()
	for len(l) > 0 {
		text += <-l
	}
	return text
}

func watch(t *testing.T, path string) (*Ring, lines) {
	ring, log := testutil.Must(NewRing("fixed", path)), make(lines, 100)
	go ring.Watch(t.Context(), slog.New(slog.NewTextHandler(log, nil)))
	return ring, log
}

func wantInForce(t *testing.T, ring *Ring, secrets ...string) {
	t.Helper()
	for _, secret := range secrets {
		if ring.Find(DigestOf(secret)) == nil {
			t.Errorf("%s is not in force", secret)
		}
	}
	testutil.Equal(t, len(slices.Collect(ring.All())), len(secrets), "keys in force")
}

func TestEveryWayToChangeTheFileIsSeen(t *testing.T) {
	const changed = "- {name: a, key: new}"
	for name, change := range map[string]func(t *testing.T, dir, path string){
		"in place, with the same size and time": func(t *testing.T, _, path string) {
			before := testutil.Must(os.Stat(path)).ModTime()
			testutil.NoError(t, os.Chtimes(testutil.WriteFile(t, path, changed), before, before))
		},
		"by a rename": func(t *testing.T, _, path string) {
			testutil.NoError(t, os.Rename(testutil.WriteFile(t, path+".tmp", changed), path))
		},
		"as the kubelet does": func(t *testing.T, dir, _ string) {
			next := filepath.Dir(testutil.TempFile(t, "keys", changed))
			testutil.NoError(t, os.Symlink(next, dir+"/..data_tmp"), os.Rename(dir+"/..data_tmp", dir+"/..data"))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			dir, first := t.TempDir(), filepath.Dir(testutil.TempFile(t, "keys", "- {name: a, key: old}"))
			testutil.NoError(t, os.Symlink(first, dir+"/..data"), os.Symlink("..data/keys", dir+"/keys"))
			ring, log := watch(t, dir+"/keys")
			testutil.Equal(t, log.after(5), "", name)
			change(t, dir, dir+"/keys")
			testutil.Contains(t, log.after(2), "reloaded", "keys=1")
			wantInForce(t, ring, "fixed", "new")
			testutil.Equal(t, log.after(5), "", name)
		})
	}
}

func TestTheLastGoodFileStaysInForce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := testutil.TempFile(t, "keys", entry)
		ring, log := watch(t, path)
		wantOneWarning := func(cause string) {
			t.Helper()
			text := log.after(10)
			testutil.Contains(t, text, "WARN", path, cause)
			testutil.Equal(t, strings.Count(text, "\n"), 1, cause)
			wantInForce(t, ring, "fixed", "sesame")
		}
		for text, cause := range map[string]string{"": "empty", "[]": "empty", entry + "  weight: 0": ":3: weight"} {
			testutil.WriteFile(t, path, text)
			wantOneWarning(cause)
		}
		testutil.NoError(t, os.Truncate(path, maxFileBytes+1))
		wantOneWarning("16 MiB")
		testutil.NoError(t, os.Remove(path))
		wantOneWarning("no such file")
		testutil.WriteFile(t, path, entry)
		testutil.Contains(t, log.after(2), "reloaded")
	})
}

// The start of a good file is often a good file, with fewer keys or a shorter one.
func TestAFileIsLeftAloneWhileItIsWritten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := testutil.TempFile(t, "keys", entry)
		ring, log := watch(t, path)
		for length := range len(plain) + 1 {
			testutil.WriteFile(t, path, plain[:length])
			testutil.Equal(t, log.after(1), "")
			wantInForce(t, ring, "fixed", "sesame")
		}
		log.after(1)
		wantInForce(t, ring, "fixed", "sesame", "a/b")
	})
}

func TestAPipeIsReadOnce(t *testing.T) {
	from, to, err := os.Pipe()
	testutil.NoError(t, err)
	defer from.Close()
	fmt.Fprint(to, entry)
	to.Close()
	synctest.Test(t, func(t *testing.T) {
		ring, log := watch(t, fmt.Sprint("/dev/fd/", from.Fd()))
		testutil.Equal(t, log.after(5), "")
		wantInForce(t, ring, "fixed", "sesame")
	})
}

func TestABrokenFileAtTheStartLetsNobodyIn(t *testing.T) {
	for path, want := range map[string]string{
		testutil.TempFile(t, "keys", ""): "keys: the list of keys is empty", "absent.yaml": "absent.yaml", t.TempDir(): "directory",
		"/sesame/Zm9v+w==": "--api-key", ".sesame": "--api-key", "sesame.Zm9v": "--api-key", "/" + strings.Repeat("sesame", 50): "--api-key",
		"sesame": "--api-key", entry: "--api-key", "[{name: a, key: sesame.1}]": "--api-key",
	} {
		ring, err := NewRing("fixed", path)
		testutil.ErrorContains(t, err, want)
		testutil.Equal(t, strings.Contains(err.Error(), "sesame"), false, "the key is quoted")
		wantInForce(t, ring)
	}
}
