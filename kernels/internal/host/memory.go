package host

import (
	"github.com/penstock-llm/penstock/internal/base/memory"
	"github.com/penstock-llm/penstock/kernels"
)

// Device describes a backend that lives in the host's memory. KV pages get half of what is free,
// because the prefix cache grows to fill whatever it is given.
func Device(name, description string) kernels.Device {
	free := memory.Read().Free
	budget := free / 2
	if free == memory.Unbounded {
		budget = 2 << 30
	}
	return kernels.Device{Name: name, Description: description, FreeMemory: free, KVBudget: budget}
}
