package checkpoint

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"
)

// mapping is a file mapped into memory, read-only.
type mapping struct {
	file   *os.File
	data   []byte
	opened unix.Stat_t
}

func mapFile(path string) (*mapping, error) {
	// Checked before opening, which would block on a pipe.
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file; %s", path, downloadAgain)
	}
	if info.Size() == 0 {
		return nil, fmt.Errorf("%s is empty; %s", path, downloadAgain)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	m := &mapping{file: file}
	if err = unix.Fstat(int(file.Fd()), &m.opened); err == nil {
		m.data, err = unix.Mmap(int(file.Fd()), 0, int(m.opened.Size), unix.PROT_READ, unix.MAP_PRIVATE)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("can't map %s into memory: %w; copy the model to a local disk", path, err), file.Close())
	}
	return m, nil
}

// read runs a function that touches data. If the file has been cut since it was mapped, or its
// disk has gone, the fault that would end the process becomes an error.
func (m *mapping) read(touch func()) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch problem := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			err = m.errCut()
		default:
			panic(problem)
		}
	}()
	touch()
	return nil
}

func (m *mapping) errCut() error {
	return fmt.Errorf("%s was cut short or became unreadable while loading; let any copy or download finish, and try again", m.file.Name())
}

// release takes the pages from one byte to another out of the resident set. They can still be read.
func (m *mapping) release(from, to int) {
	// A fault maps its neighbours too, which would bring back pages that were already released.
	const neighbourhood = 64 << 10
	from = max(0, from-neighbourhood) &^ (os.Getpagesize() - 1)
	to = min(len(m.data), to+neighbourhood)
	_ = unix.Madvise(m.data[from:to], unix.MADV_DONTNEED) // only advice: close frees them anyway
}

// close reports a file that changed while it was mapped, in the two ways that cause no fault: a write
// shows through the mapping, and a truncation within a page reads as zeros.
func (m *mapping) close() error {
	var now unix.Stat_t
	err := unix.Fstat(int(m.file.Fd()), &now)
	switch {
	case err != nil || now.Size < m.opened.Size:
		err = m.errCut()
	case written(m.opened, now):
		err = fmt.Errorf("%s was overwritten while loading; let any copy or training run finish, and try again", m.file.Name())
	}
	return errors.Join(err, unix.Munmap(m.data), m.file.Close())
}

// written reports whether a file's contents may have changed. A copy can restore the modification time,
// so a new change time counts too, unless a new link, owner or mode explains it.
func written(before, now unix.Stat_t) bool {
	explained := now.Nlink != before.Nlink || now.Mode != before.Mode || now.Uid != before.Uid || now.Gid != before.Gid
	return now.Size != before.Size || now.Mtim != before.Mtim || now.Ctim != before.Ctim && !explained
}
