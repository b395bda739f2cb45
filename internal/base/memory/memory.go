// Package memory reads how much memory this process may use.
package memory

import (
	"bufio"
	"bytes"
	"io/fs"
	"math"
	"os"
	"path"
	"strconv"
	"strings"
)

// Unbounded is a limit that is not set, or can't be read.
const Unbounded = math.MaxInt64

// Status is in bytes.
type Status struct {
	// Limit is the container's.
	Limit int64
	// Free is what the machine has available, within that limit.
	Free int64
}

// Read gives the status now.
func Read() Status { return read(os.DirFS("/")) }

func read(root fs.FS) Status {
	s := Status{Unbounded, Unbounded}
	if kilobytes, ok := readField(root, "proc/meminfo", "MemAvailable:"); ok {
		s.Free = kilobytes << 10
	}
	// Files in the page cache count as used, but give way, so only anonymous memory is subtracted.
	within := func(dir, limitFile, usedField string) {
		// The first generation of control groups spells "no limit" as a huge number.
		if limit, ok := readField(root, path.Join(dir, limitFile), ""); ok && limit < Unbounded/2 {
			used, _ := readField(root, path.Join(dir, "memory.stat"), usedField)
			s.Limit, s.Free = min(s.Limit, limit), min(s.Free, max(limit-used, 0))
		}
	}
	within("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss ")
	for group := ownControlGroup(root); ; group = path.Dir(group) {
		within(path.Join("sys/fs/cgroup", group), "memory.max", "anon ")
		if group == "/" {
			return s
		}
	}
}

// ownControlGroup is this process's path in the unified hierarchy.
func ownControlGroup(root fs.FS) string {
	rest, _ := readLine(root, "proc/self/cgroup", "0::")
	return path.Join("/", rest)
}

// readField returns the number that follows prefix at the start of a line.
func readField(root fs.FS, name, prefix string) (int64, bool) {
	rest, found := readLine(root, name, prefix)
	number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
	value, err := strconv.ParseInt(number, 10, 64)
	return value, found && err == nil
}

func readLine(root fs.FS, name, prefix string) (rest string, found bool) {
	data, err := fs.ReadFile(root, name)
	if err != nil {
		return "", false
	}
	for lines := bufio.NewScanner(bytes.NewReader(data)); lines.Scan(); {
		if rest, found := strings.CutPrefix(lines.Text(), prefix); found {
			return rest, true
		}
	}
	return "", false
}
