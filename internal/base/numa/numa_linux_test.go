package numa

import (
	"slices"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"
)

func TestCPUs(t *testing.T) {
	sysfs := fstest.MapFS{}
	for name, text := range map[string]string{
		"bus/pci/devices/0000:17:00.0/numa_node": "0\n", "devices/system/node/node0/cpulist": "0-2,8-9\n",
		"bus/pci/devices/0000:ca:00.0/numa_node": "1\n", "devices/system/node/node1/cpulist": "4\n",
		"bus/pci/devices/0001:00:00.0/numa_node": "2\n", "devices/system/node/node2/cpulist": "\n", // only memory
		"bus/pci/devices/0002:00:00.0/numa_node": "-1\n",
	} {
		sysfs[name] = &fstest.MapFile{Data: []byte(text)}
	}
	for address, want := range map[string][]int{
		"0000:17:00.0": {0, 1, 2, 8, 9}, "0000:ca:00.0": {4}, "0001:00:00.0": nil, "0002:00:00.0": nil, "0003:00:00.0": nil, "": nil,
	} {
		if got := CPUs(sysfs, address); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", address, got, want)
		}
	}
}

func affinityAfter(cpus []int) unix.CPUSet {
	result := make(chan unix.CPUSet)
	go func() {
		Pin(cpus)
		var set unix.CPUSet
		_ = unix.SchedGetaffinity(0, &set)
		result <- set
	}()
	return <-result
}

func TestPin(t *testing.T) {
	allowed := affinityAfter(nil)
	var inside, outside int
	for cpu := range 1024 { // the size of a CPUSet
		if allowed.IsSet(cpu) {
			inside = cpu
		} else {
			outside = cpu
		}
	}
	if got := affinityAfter([]int{inside, outside}); got.Count() != 1 || !got.IsSet(inside) {
		t.Errorf("pinned to %v, want only %d", got, inside)
	}
	if got := affinityAfter([]int{outside}); got != allowed {
		t.Errorf("a processor that is not allowed gave %v", got)
	}
}
