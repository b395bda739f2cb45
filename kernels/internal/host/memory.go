package host

import (
	"bufio"
	"bytes"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// assumedFreeMemory stands in where the system doesn't say what is free.
const assumedFreeMemory = 4 << 30

// KVBudget is half of the memory that is free, within the container's limit. The other half stays
// for the rest of the machine, because the prefix cache grows to fill whatever it is given.
func KVBudget() int64 { return freeMemory(os.DirFS("/")) / 2 }

func freeMemory(root fs.FS) int64 {
	free := int64(assumedFreeMemory)
	if kilobytes, ok := readField(root, "proc/meminfo", "MemAvailable:"); ok {
		free = kilobytes << 10
	}
	// Files in the page cache count as used, but give way, so only anonymous memory is subtracted.
	within := func(dir, limitFile, usedField string) {
		if limit, ok := readField(root, path.Join(dir, limitFile), ""); ok {
			used, _ := readField(root, path.Join(dir, "memory.stat"), usedField)
			free = min(free, max(limit-used, 0))
		}
	}
	within("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss ")
	for group := ownControlGroup(root); ; group = path.Dir(group) {
		within(path.Join("sys/fs/cgroup", group), "memory.max", "anon ")
		if group == "/" {
			return free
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
