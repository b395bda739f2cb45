// Package numa keeps a thread on the processors that are nearest to a device.
package numa

import (
	"io/fs"
	"path"
	"strings"

	"k8s.io/utils/cpuset"
)

// CPUs lists the processors of a PCI device's node, given the root of sysfs. It is empty where the
// machine doesn't say, as with one node or in many virtual machines.
func CPUs(sysfs fs.FS, pciAddress string) []int {
	read := func(name string) string {
		data, _ := fs.ReadFile(sysfs, name)
		return strings.TrimSpace(string(data))
	}
	node := read(path.Join("bus/pci/devices", pciAddress, "numa_node"))
	cpus, _ := cpuset.Parse(read(path.Join("devices/system/node", "node"+node, "cpulist"))) // empty after an error
	return cpus.List()
}
