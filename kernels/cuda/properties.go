//go:build cuda

package cuda

import (
	"cmp"
	"fmt"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/internal/base/memory"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/driver"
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
	total, memoryErr := device.TotalMem()
	numbers, err := device.Attributes(cu.ComputeCapabilityMajor, cu.ComputeCapabilityMinor, cu.MultiprocessorCount,
		cu.PciDomainID, cu.PciBusID, cu.PciDeviceID, cu.Integrated)
	if err := cmp.Or(nameErr, memoryErr, err); err != nil {
		return deviceProperties{}, err
	}
	pci := fmt.Sprintf("%04x:%02x:%02x.0", numbers[3], numbers[4], numbers[5])
	return deviceProperties{
		name: name, pci: pci, major: numbers[0], minor: numbers[1], multiprocessors: numbers[2], memory: total, integrated: numbers[6] != 0,
	}, nil
}

// servingReserve must stay free for what is allocated while serving: graphs, and buffers that grow with the batch.
const servingReserve = 256 << 20

// graphFloor is the free memory below which no graph is captured. It is left for the driver's and cuBLASLt's
// own allocations, such as loading a kernel, which can't evict graphs as ours do.
const graphFloor = servingReserve / 2

// graphReserve is what graphs need beyond servingReserve. Before CUDA 12.4 (driver 550) each of their launches takes
// 64 KB, which comes to 1.5 GB over the buckets of a model of 40 layers. A smaller GPU gets fewer graphs.
func (c deviceProperties) graphReserve() int64 {
	if driver.Version() >= 12040 {
		return 0
	}
	return min(1536<<20, c.memory/16)
}

func (b *backend) freeMemory() (int64, error) {
	if b.gpu.integrated { // the driver counts the page cache as used, though it can be reclaimed
		return min(memory.Read().Free, b.gpu.memory), nil
	}
	free, _, err := cu.MemInfo()
	return free, err
}

func (b *backend) Device() kernels.Device {
	var free int64 // stays zero if the device has failed
	_ = b.within(func() (err error) {
		free, err = b.freeMemory()
		return err
	})
	c, lt := b.gpu, "no cuBLASLt"
	if b.cublasLt != nil {
		lt = fmt.Sprintf("cuBLASLt %d.%d", b.cublasLt.Version()/10000, b.cublasLt.Version()/100%100)
	}
	// What the pages leave is for the runners' scratch memory, part of which grows with their buffers.
	headroom := max(3*servingReserve, c.memory/100) + int64(b.bufferBytes/3) + c.graphReserve()
	if c.integrated { // as on a CPU, the rest of the machine keeps half
		headroom = max(headroom, free/2)
	}
	return kernels.Device{
		Name: b.name(), PCIAddress: c.pci,
		Description: fmt.Sprintf("%s, sm_%d%d, %d multiprocessors, %d MiB, CUDA %d.%d driver, %s",
			c.name, c.major, c.minor, c.multiprocessors, c.memory>>20, driver.Version()/1000, driver.Version()%1000/10, lt),
		FreeMemory: free, KVBudget: max(free-headroom, 0), Overlap: true, BF16: true, Arithmetics: c.arithmetics(),
	}
}
