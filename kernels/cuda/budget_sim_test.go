//go:build cuda && sim

package cuda

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/base/memory"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

func TestOlderDriversLeaveMoreForGraphs(t *testing.T) {
	budget := func(version int, bytes int64) int64 {
		defer libcuda.Configure(libcuda.Config{DriverVersion: version, Memory: bytes})()
		b := testutil.Must(open(Options{}))
		defer b.Close()
		return b.Device().KVBudget
	}
	for bytes, want := range map[int64]int64{48 << 30: 1536 << 20, 8 << 30: 512 << 20} {
		if got := budget(12040, bytes) - budget(12030, bytes); got != want {
			t.Errorf("of %d GiB, graphs get %d MiB more, want %d", bytes>>30, got>>20, want>>20)
		}
	}
}

func TestUnifiedMemoryIsSharedWithTheHost(t *testing.T) {
	const bytes = 64 << 30
	t.Cleanup(libcuda.Configure(libcuda.Config{Integrated: true, Memory: bytes, PageCache: bytes}))
	b := openUntested(t)
	device, available := b.Device(), min(memory.Read().Free, bytes)
	if available < 2<<30 {
		t.Skip("the host has too little free memory for half of it to be the limit")
	}
	// Other processes change the host's figure between two readings.
	if free := device.FreeMemory; free < available*3/4 || free > available*5/4 || device.KVBudget != free-free/2 {
		t.Errorf("%d bytes are free and %d are for pages, where the host has %d", free, device.KVBudget, available)
	}
	plainRunner(b) // which a full device would refuse
}
