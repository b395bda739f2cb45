//go:build cuda

package cuda

import (
	"cmp"
	"fmt"

	"gorgonia.org/cu"
)

// deviceProperties is what the driver says about a GPU.
type deviceProperties struct {
	name, pci       string
	major, minor    int // of its compute capability
	multiprocessors int
	memory          int64
	integrated      bool // its memory is the host's
}

func describe(device cu.Device) (deviceProperties, error) {
	name, nameErr := device.Name()
	memory, memoryErr := device.TotalMem()
	numbers, err := device.Attributes(cu.ComputeCapabilityMajor, cu.ComputeCapabilityMinor, cu.MultiprocessorCount,
		cu.PciDomainID, cu.PciBusID, cu.PciDeviceID, cu.Integrated)
	if err := cmp.Or(nameErr, memoryErr, err); err != nil {
		return deviceProperties{}, err
	}
	pci := fmt.Sprintf("%04x:%02x:%02x.0", numbers[3], numbers[4], numbers[5])
	return deviceProperties{
		name: name, pci: pci, major: numbers[0], minor: numbers[1], multiprocessors: numbers[2], memory: memory, integrated: numbers[6] != 0,
	}, nil
}
