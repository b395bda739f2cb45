package host

import (
	"bufio"
	"bytes"
	"io/fs"
	"math"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/kernels"
)

const unknown = math.MaxInt64

// Device describes a backend that lives in the host's memory. KV pages get half of what is free,
// because the prefix cache grows to fill whatever it is given.
func Device(name, description string) kernels.Device {
	free := freeMemory(os.DirFS("/"))
	budget := free / 2
	if free == unknown {
		budget = 2 << 30
	}
	return kernels.Device{Name: name, Description: description, FreeMemory: free, KVBudget: budget}
}

// freeMemory stays within a container's limit.
func freeMemory(root fs.FS) int64 {
	free := int64(unknown)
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
