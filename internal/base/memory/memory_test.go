package memory

import (
	"testing"
	"testing/fstest"
)

func TestRead(t *testing.T) {
	const meminfo = "MemTotal: 9000 kB\nMemAvailable:   1000 kB\n"
	for name, c := range map[string]struct {
		files map[string]string
		want  Status
	}{
		"unknown":                   {nil, Status{Unbounded, Unbounded}},
		"no limit":                  {map[string]string{"proc/meminfo": meminfo, "sys/fs/cgroup/memory.max": "max\n"}, Status{Unbounded, 1000 << 10}},
		"no first-generation limit": {map[string]string{"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n"}, Status{Unbounded, Unbounded}},
		"a parent's limit": {map[string]string{
			"proc/meminfo": meminfo, "proc/self/cgroup": "0::/pod/app\n", "sys/fs/cgroup/pod/app/memory.max": "max\n",
			"sys/fs/cgroup/pod/memory.max": "5000\n", "sys/fs/cgroup/pod/memory.stat": "anon 1500\nfile 3000\n",
		}, Status{5000, 3500}},
		"first-generation limit": {map[string]string{
			"proc/meminfo": meminfo,
			"sys/fs/cgroup/memory/memory.limit_in_bytes": "4000\n",
			"sys/fs/cgroup/memory/memory.stat":           "total_rss_huge 0\ntotal_rss 1000\n",
		}, Status{4000, 3000}},
	} {
		root := fstest.MapFS{}
		for path, text := range c.files {
			root[path] = &fstest.MapFile{Data: []byte(text)}
		}
		if got := read(root); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}
