//go:build cuda

package cuda

import (
	"fmt"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/driver"
)

// servingReserve must stay free for what is made while serving: graphs, and room for large batches.
const servingReserve = 256 << 20

func (b *backend) Device() kernels.Device {
	var free int64 // a device that can't say has failed, and has none to give
	_ = b.within(func() (err error) {
		free, _, err = cu.MemInfo()
		return err
	})
	c, products := b.card, "no cuBLASLt"
	if b.library != nil {
		products = fmt.Sprintf("cuBLASLt %d.%d", b.library.Version()/10000, b.library.Version()/100%100)
	}
	// What the pages leave is for the runners' scratch memory, part of which grows with their buffers.
	headroom := max(3*servingReserve, c.memory/100) + int64(b.bufferBytes/3) + b.scratchToCome()
	return kernels.Device{
		Name: b.name(), PCIAddress: c.pci,
		Description: fmt.Sprintf("%s, sm_%d%d, %d multiprocessors, %d MiB, CUDA %d.%d driver, %s",
			c.name, c.major, c.minor, c.multiprocessors, c.memory>>20, driver.Version()/1000, driver.Version()%1000/10, products),
		FreeMemory: free, KVBudget: max(free-headroom, 0), RunsAhead: true, BF16: true, Arithmetics: c.arithmetics(),
	}
}
