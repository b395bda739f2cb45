package record

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// contentsOf has the text of each file in a folder, sorted.
func contentsOf(t *testing.T, dir string) (texts []string) {
	for _, entry := range testutil.Must(os.ReadDir(dir)) {
		texts = append(texts, testutil.ReadFile(t, filepath.Join(dir, entry.Name())))
	}
	slices.Sort(texts)
	return texts
}

func (f *folder) mustWrite(t *testing.T, lines string) {
	t.Helper()
	n, err := f.write(t.Context(), []byte(lines))
	testutil.NoError(t, err)
	testutil.Equal(t, n, len(lines), "bytes written")
}

func TestOnlyTheOwnerCanReadWhateverTheUmask(t *testing.T) {
	for _, umask := range []int{0, 0o777} {
		existing := t.TempDir()
		testutil.NoError(t, os.Chmod(existing, 0o755))
		f := &folder{dir: filepath.Join(existing, "a", "b"), kind: Calls}
		func() {
			defer syscall.Umask(syscall.Umask(umask))
			testutil.NoError(t, f.check(t.Context()))
			f.mustWrite(t, "1\n")
		}()
		for path, want := range map[string]fs.FileMode{existing: 0o755, filepath.Dir(f.dir): 0o700, f.dir: 0o700, f.path: 0o600} {
			testutil.Equal(t, testutil.Must(os.Stat(path)).Mode().Perm(), want, path)
		}
		testutil.Equal(t, contentsOf(t, f.dir), []string{"1\n"})
		if name := filepath.Base(f.path); !regexp.MustCompile(`^calls-\d{8}T\d{6}Z-[\w.-]+-\w{12}\.jsonl$`).MatchString(name) {
			t.Errorf("the file is called %s", name)
		}
	}
}

func TestATildeIsTheHomeFolder(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Chdir(t.TempDir())
	w := writingTo(t, "~/records/")
	testutil.NoError(t, w.AddCalls(callOf("a", 1)))
	w.Close(t.Context())
	testutil.Equal(t, len(contentsOf(t, filepath.Join(home, "records"))), 1, "files")
	testutil.Equal(t, len(testutil.Must(List(t.Context(), "~/records/")).files[Calls]), 1, "files listed")
}

func TestAFileIsNoFolder(t *testing.T) {
	f := &folder{dir: testutil.TempFile(t, "calls.jsonl", "mine"), kind: Calls}
	testutil.ErrorContains(t, f.check(t.Context()), "calls.jsonl is not a directory; a record is a folder")
	testutil.Equal(t, testutil.ReadFile(t, f.dir), "mine")
}

func TestFilesRotateByAgeAndSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := &folder{dir: t.TempDir(), kind: Calls}
		for _, line := range []string{"1\n", "2\n", "3\n"} {
			f.mustWrite(t, line)
			pass(maxFileAge / 2)
		}
		testutil.Equal(t, contentsOf(t, f.dir), []string{"1\n2\n", "3\n"})

		testutil.NoError(t, os.Truncate(f.path, maxFileBytes))
		f.size = maxFileBytes
		f.mustWrite(t, "4\n")
		testutil.Equal(t, testutil.ReadFile(t, f.path), "4\n")
	})
}

func TestWhatIsDeletedIsMadeAgain(t *testing.T) {
	f := &folder{dir: filepath.Join(t.TempDir(), "record"), kind: Calls}
	f.mustWrite(t, "1\n")
	testutil.NoError(t, os.Remove(f.path))
	f.mustWrite(t, "2\n")
	testutil.Equal(t, contentsOf(t, f.dir), []string{"2\n"})
	testutil.NoError(t, os.RemoveAll(f.dir))
	f.mustWrite(t, "3\n")
	testutil.Equal(t, contentsOf(t, f.dir), []string{"3\n"})
	testutil.NoError(t, os.Truncate(f.path, 1))
	f.mustWrite(t, "4\n")
	testutil.Equal(t, contentsOf(t, f.dir), []string{"3", "4\n"})
}

// A limit on the size of files cuts a write short, as a full disk does.
func TestAPartialWriteLosesAndJoinsNoLines(t *testing.T) {
	var before syscall.Rlimit
	testutil.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &before), syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: before.Max}))
	defer func() { testutil.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &before)) }()
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		w := writingTo(t, dir)
		testutil.NoError(t, w.AddCalls(slices.Repeat([]*Call{callOf("a", 400_000)}, 5)...), w.AddCalls(callOf("too long for any file", 1<<20)))
		pass(lastRetry)
		testutil.Equal(t, w.counts(Calls), [2]int{5, 0})
		testutil.Contains(t, w.log.String(), "file too large")
		var lines []int
		for _, text := range contentsOf(t, dir) {
			first, _, _ := strings.Cut(text, "\n")
			lines = append(lines, strings.Count(text, "\n"))
			testutil.Equal(t, text == strings.Repeat(first+"\n", strings.Count(text, "\n")), true, "the file has only whole lines")
		}
		testutil.Equal(t, lines, []int{1, 2, 2}, "lines in each file")
	})
}

func TestAnUnusableFolderIsLoggedAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		obstacle := testutil.TempFile(t, "record", "")
		w := writingTo(t, obstacle)
		pass(0)
		testutil.Contains(t, w.log.String(), "can't be written", obstacle, "not a directory")
		testutil.NoError(t, w.AddChoice(&Choice{ID: "a"}))
		pass(lastRetry)
		testutil.NoError(t, os.Remove(obstacle))
		pass(lastRetry)
		testutil.Equal(t, w.counts(Feedback), [2]int{1, 0})
		testutil.Contains(t, contentsOf(t, obstacle)[0], `"id":"a"`)
	})
}

func TestManyWritersShareAFolder(t *testing.T) {
	const writers, each = 4, 200
	dir := filepath.Join(t.TempDir(), "a", "b")
	var all sync.WaitGroup
	for range writers {
		w := writingTo(t, dir)
		all.Go(func() {
			defer w.Close(t.Context())
			var calls sync.WaitGroup
			for range each {
				calls.Go(func() { testutil.Equal(t, w.AddCalls(callOf("a", 10_000)), nil) })
			}
			calls.Wait()
		})
	}
	all.Wait()
	texts := contentsOf(t, dir)
	testutil.Equal(t, len(texts), writers, "files")
	for _, text := range texts {
		first, _, _ := strings.Cut(text, "\n")
		testutil.Equal(t, text == strings.Repeat(first+"\n", each), true, "the file has its writer's lines")
	}
}
