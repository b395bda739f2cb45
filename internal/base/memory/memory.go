// Package memory reads how much memory this process may use.
package memory

import (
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
	// Only anonymous memory is subtracted from a limit, since the kernel can reclaim the page cache.
	within := func(dir, limitFile, usedField string) {
		// cgroup v1 writes "no limit" as a huge number.
		if limit, ok := readField(root, path.Join(dir, limitFile), ""); ok && limit < Unbounded/2 {
			used, _ := readField(root, path.Join(dir, "memory.stat"), usedField)
			s.Limit, s.Free = min(s.Limit, limit), min(s.Free, max(limit-used, 0))
		}
	}
	within("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss ")
	// In cgroup v2, the limit of this process's group and those of all its ancestors apply.
	for group := path.Join("/", readLine(root, "proc/self/cgroup", "0::")); ; group = path.Dir(group) {
		within(path.Join("sys/fs/cgroup", group), "memory.max", "anon ")
		if group == "/" {
			return s
		}
	}
}

// readField returns the number that follows prefix at the start of a line.
func readField(root fs.FS, name, prefix string) (int64, bool) {
	number, _, _ := strings.Cut(readLine(root, name, prefix), " ")
	value, err := strconv.ParseInt(number, 10, 64)
	return value, err == nil
}

// readLine returns what follows prefix at the start of a line, or "".
func readLine(root fs.FS, name, prefix string) string {
	data, _ := fs.ReadFile(root, name) // a missing file has no lines
	for line := range strings.Lines(string(data)) {
		if rest, found := strings.CutPrefix(line, prefix); found {
			return strings.TrimSpace(rest)
		}
	}
	return ""
}
