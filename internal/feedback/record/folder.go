package record

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// A file takes no more lines once it is this large, or this old.
const (
	maxFileBytes = 64 << 20
	maxFileAge   = 10 * time.Minute
)

// folder appends to one file after another. It opens the file for each batch, and so notices if it is gone.
type folder struct {
	dir  string
	kind Kind

	path    string // empty if the next batch starts a file
	size    int
	started time.Time
}

func (*folder) linger() time.Duration { return 0 }

func (f *folder) check(context.Context) error {
	file, err := createPrivate(filepath.Join(f.dir, probeName()))
	if err != nil {
		return err
	}
	return cmp.Or(file.Close(), os.Remove(file.Name()))
}

func (f *folder) write(_ context.Context, lines []byte) (int, error) {
	file, err := f.open()
	if err != nil {
		return 0, err
	}
	n, err := file.Write(lines)
	if closeErr := file.Close(); closeErr != nil { // a network's file system reports here, and not how far it got
		n, err = 0, closeErr
	}
	n = bytes.LastIndexByte(lines[:n], '\n') + 1
	if f.size += n; err != nil {
		f.abandon()
	}
	return n, err
}

// abandon ends a file whose last line may be torn. That line stays the last, so it can be left if it won't go.
func (f *folder) abandon() {
	if f.size == 0 {
		_ = os.Remove(f.path)
	} else {
		_ = os.Truncate(f.path, int64(f.size))
	}
	f.path = ""
}

// continues is false if the file is full or old, or if somebody else has removed or changed it.
func (f *folder) continues() bool {
	info, err := os.Lstat(f.path)
	return err == nil && info.Size() == int64(f.size) && f.size < maxFileBytes && time.Since(f.started) < maxFileAge
}

func (f *folder) open() (*os.File, error) {
	if f.continues() {
		if file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_APPEND|syscall.O_NOFOLLOW, 0); err == nil {
			return file, nil
		}
	}
	path := filepath.Join(f.dir, fileName(f.kind))
	file, err := createPrivate(path)
	if err == nil {
		f.path, f.size, f.started = path, 0, time.Now()
	}
	return file, err
}

// createPrivate makes a file, and any folders above it, for their owner alone. Its chmods only undo
// a umask, and so may fail on a file system without modes.
func createPrivate(path string) (*os.File, error) {
	if err := makePrivateFolder(filepath.Dir(path)); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_ = file.Chmod(0o600)
	}
	return file, err
}

// makePrivateFolder leaves one that exists as it is.
func makePrivateFolder(dir string) error {
	switch info, err := os.Stat(dir); {
	case err == nil && !info.IsDir():
		return fmt.Errorf("%s is not a directory; a record is a folder, in which servers name their own files", dir)
	case !errors.Is(err, fs.ErrNotExist) || filepath.Dir(dir) == dir:
		return err
	}
	if err := makePrivateFolder(filepath.Dir(dir)); err != nil {
		return err
	}
	switch err := os.Mkdir(dir, 0o700); {
	case err == nil:
		_ = os.Chmod(dir, 0o700)
	case !errors.Is(err, fs.ErrExist): // another writer may have made it
		return err
	}
	return nil
}
