package store

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"golang.org/x/sys/unix"
)

const stagingSuffix = ".penstock-staging"

// staging is a hidden folder beside a destination, and so on the same file system:
//
//	.NAME.penstock-staging/lock        held by the process that publishes to NAME
//	.NAME.penstock-staging/model       the result while it is written
//	.NAME.penstock-staging/replaced    what NAME held, where folders cannot be exchanged
type staging struct {
	dest string
	lock *flock.Flock
}

func (s staging) dir() string {
	return filepath.Join(filepath.Dir(s.dest), "."+filepath.Base(s.dest)+stagingSuffix)
}
func (s staging) lockPath() string { return filepath.Join(s.dir(), "lock") }
func (s staging) model() string    { return filepath.Join(s.dir(), "model") }
func (s staging) replaced() string { return filepath.Join(s.dir(), "replaced") }

// openStaging gives an empty model folder that no other process uses.
func openStaging(dest string) (staging, error) {
	sweepStaging(filepath.Dir(dest))
	s := staging{dest: dest}
	// The model may be private, and gets its modes only when it is whole.
	err := cmp.Or(os.MkdirAll(filepath.Dir(dest), 0o777), os.MkdirAll(s.dir(), 0o700))
	if err == nil {
		s.lock, err = tryLock(s.lockPath())
	}
	if errors.Is(err, errLocked) {
		return staging{}, errors.New("another process is publishing there; wait for it to finish")
	}
	if err != nil {
		return staging{}, fmt.Errorf("%w; %s must be a folder that you can write to", err, filepath.Dir(dest))
	}
	if err = s.empty(); err == nil {
		err = os.Mkdir(s.model(), 0o777)
	}
	if err != nil {
		s.close()
	}
	return s, err
}

// sweepStaging removes what killed runs left in a folder, whatever their destinations were.
func sweepStaging(parent string) {
	entries, _ := os.ReadDir(parent) // it may not exist yet
	for _, entry := range entries {
		name, isStaging := strings.CutSuffix(entry.Name(), stagingSuffix)
		s := staging{dest: filepath.Join(parent, strings.TrimPrefix(name, "."))}
		// One that holds no model yet may belong to a process that is about to lock it.
		if isStaging && entry.IsDir() && (exists(s.model()) || exists(s.replaced())) {
			if s.lock, _ = tryLock(s.lockPath()); s.lock != nil {
				s.close()
			}
		}
	}
}

// commit gives the model its final name.
func (s staging) commit(occupied bool) error {
	var err error
	if occupied {
		err = exchange(s.model(), s.dest)
	} else {
		err = unix.Rename(s.model(), s.dest) // unlike os.Rename, it replaces an empty folder
	}
	if occupied && (errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EINVAL)) {
		// Some file systems, such as NFS, can't exchange. If the second rename never happens, empty undoes the first.
		if err = os.Rename(s.dest, s.replaced()); err == nil {
			err = os.Rename(s.model(), s.dest)
		}
	}
	if err != nil {
		return fmt.Errorf("cannot move the result into place: %w", err)
	}
	return flush(filepath.Dir(s.dest))
}

// empty clears the staging folder. If a killed run had moved the earlier model aside, it puts that back first.
func (s staging) empty() error {
	if exists(s.replaced()) && exists(s.model()) {
		if err := unix.Rename(s.replaced(), s.dest); err != nil {
			return fmt.Errorf("a killed run left the earlier model in %s, and it cannot be put back (%w); "+
				"move it elsewhere or delete it", s.replaced(), err)
		}
	}
	return errors.Join(os.RemoveAll(s.replaced()), os.RemoveAll(s.model()))
}

// close removes the staging folder and releases the lock. What it can't remove is left to the next sweep.
func (s staging) close() {
	_ = s.empty()
	os.Remove(s.lockPath())
	s.lock.Close()
	os.Remove(s.dir())
}

// flush waits until a file, or a folder's list of names, is on the disk.
func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); !errors.Is(err, unix.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil // some network file systems flush no folders
}
