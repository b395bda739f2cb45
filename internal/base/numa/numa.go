// Package numa keeps a thread on the processors that are nearest to a device.
package numa

import (
	"io/fs"
	"path"
	"strconv"
	"strings"
)

// maxCPUs is the size of the kernel's usual affinity mask.
const maxCPUs = 1024

// CPUs lists the processors of a PCI device's node, given the root of sysfs. It is empty where the
// machine doesn't say, as with one node or in many virtual machines.
func CPUs(sysfs fs.FS, pciAddress string) (cpus []int) {
	read := func(name string) string {
		data, _ := fs.ReadFile(sysfs, name)
		return strings.TrimSpace(string(data))
	}
	node := read(path.Join("bus/pci/devices", pciAddress, "numa_node"))
	for span := range strings.SplitSeq(read(path.Join("devices/system/node", "node"+node, "cpulist")), ",") {
		from, to, isRange := strings.Cut(span, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.Atoi(from)
		last, lastErr := strconv.Atoi(to)
		if firstErr != nil || lastErr != nil {
			return nil
		}
		for cpu := first; cpu <= min(last, maxCPUs-1); cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}
