//go:build cuda && sim

package driver

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

func TestKernelsAndCopiesRunInOrderAndAreCounted(t *testing.T) {
	r := newRig(t)
	r.ok(r.upload(), r.addToAll(-100), r.launch(r.reverse, 1, threads, 0, uint64(r.numbers)))
	r.ok(r.download(), r.stream.Synchronize())
	for i, got := range words(r.results) {
		if want := int32(threads - 1 - i - 100); got != want {
			t.Fatalf("number %d is %d, want %d", i, got, want)
		}
	}
	stats := libcuda.TakeStats(0)
	if stats.EagerLaunches != 2 || stats.Waits != 1 || stats.Kernels["add"].Runs != 1 || stats.Total().Global[uint64(r.numbers)].Loaded != 2*bufferBytes ||
		stats.BytesToDevice != bufferBytes || stats.BytesToHost != bufferBytes {
		t.Errorf("stats: %+v", stats)
	}
	if again, other := libcuda.TakeStats(0), libcuda.TakeStats(1); again.Total().Runs+other.Total().Runs != 0 {
		t.Errorf("stats once taken: %+v; of the other device: %+v", again, other)
	}
}

func TestAWaitRunsNoMoreThanItAsksFor(t *testing.T) {
	r := newRig(t)
	r.ok(r.roundTrip(), r.event.Record(r.stream), r.addToAll(1))
	r.expectFirst(poison)
	r.ok(r.event.Synchronize())
	r.expectFirst(1)
	if runs := libcuda.TakeStats(0).Total().Runs; runs != 1 {
		t.Errorf("%d kernels ran, want 1", runs)
	}
}

func TestEventsAreTimedOnceReached(t *testing.T) {
	r := newRig(t)
	start, end := must(cu.MakeEvent(cu.DefaultEvent)), must(cu.MakeEvent(cu.DefaultEvent))
	r.ok(start.Record(r.stream), r.roundTrip(), end.Record(r.stream), r.event.Record(r.stream))
	r.expect(second(start.Elapsed(end)), cu.NotReady)
	r.ok(end.Synchronize())
	if elapsed := must(start.Elapsed(end)); elapsed <= 0 {
		t.Errorf("%g ms elapsed", elapsed)
	}
	r.expect(second(start.Elapsed(r.event)), cu.InvalidHandle, "without timing")
}

func TestAGraphRunsAtEachLaunch(t *testing.T) {
	r := newRig(t)
	graph := must(Capture(r.stream, func() error {
		// Other threads are free to allocate meanwhile.
		return errors.Join(r.addOne(), elsewhere(func() error {
			return errors.Join(cu.SetCurrentContext(r.context), second(cu.MemAlloc(1)))
		}))
	}))
	words(r.pinned)[0] = 40
	r.ok(r.upload(), graph.Launch(r.stream), graph.Launch(r.stream), graph.Destroy(), r.download(), r.stream.Synchronize())
	r.expectFirst(42)
	if stats := libcuda.TakeStats(0); stats.Captures != 1 || stats.GraphLaunches != 2 || stats.EagerLaunches != 0 || stats.Total().Runs != 2 {
		t.Errorf("stats: %+v", stats)
	}
}

func TestCaptureAlwaysEnds(t *testing.T) {
	r := newRig(t)
	before, refusal := libcuda.Live(0), errors.New("refused")
	r.expect(second(Capture(r.stream, func() error { return refusal })), refusal)
	if after := libcuda.Live(0); !slices.Equal(before, after) {
		t.Errorf("live before: %v; after: %v", before, after)
	}
	func() {
		defer func() { _ = recover() }()
		_, _ = Capture(r.stream, func() error { panic(refusal) })
	}()
	r.ok(r.roundTrip(), r.stream.Synchronize())
	r.expectFirst(1)
}

func TestDeviceIsAsConfigured(t *testing.T) {
	r := enter(t, libcuda.Config{Devices: 3, Capability: 86, SMs: 5, Memory: 64 << 20, DriverVersion: 12040})
	device := must(cu.GetDevice(2))
	got := fmt.Sprint(must(cu.NumDevices()), Version(), must(device.TotalMem())>>20, must(device.Attribute(cu.ComputeCapabilityMajor)),
		must(device.Attribute(cu.ComputeCapabilityMinor)), must(device.Attribute(cu.MultiprocessorCount)))
	if want := "3 12040 64 8 6 5"; got != want || must(device.Name()) != "penstock simulator" {
		t.Errorf("got %s, want %s", got, want)
	}
	r.expect(second(cu.GetDevice(3)), cu.InvalidDevice)

	address := must(cu.MemAlloc(3 << 20))
	if free, total, err := cu.MemInfo(); free != 60<<20 || total != 64<<20 || err != nil {
		t.Errorf("%d of %d bytes are free: %v", free, total, err)
	}
	if live := libcuda.Allocations(0); !maps.Equal(live, map[uint64]int64{uint64(address): 3 << 20}) {
		t.Errorf("allocations: %v", live)
	}
	r.expect(second(cu.MemAlloc(61<<20)), cu.OutOfMemory, "CUDA_ERROR_OUT_OF_MEMORY (2)")
	r.ok(cu.MemFree(address), second(cu.MemAlloc(61<<20)))
}

func TestOccupancy(t *testing.T) {
	r := newRig(t)
	blocks := func(threads int, shared int64) int {
		return must(r.add.MaxActiveBlocksPerMultiProcessor(threads, shared))
	}
	got := []int{blocks(32, 0), blocks(256, 0), blocks(256, 24<<10), blocks(256, 64<<10)}
	r.ok(SetSharedLimit(r.add, 64<<10))
	if got, want := append(got, blocks(256, 64<<10)), []int{32, 8, 4, 0, 1}; !slices.Equal(got, want) {
		t.Errorf("blocks per SM: %v, want %v", got, want)
	}
}

func TestLeaksAreListed(t *testing.T) {
	r := newRig(t)
	r.ok(r.stream.Destroy(), r.module.Unload(), cu.MemFree(r.numbers), FreePinned(r.pinned), FreePinned(r.results))
	if live := libcuda.Live(0); !slices.Equal(live, []string{"context", "event"}) {
		t.Errorf("live: %q", live)
	}
	r.ok(cu.Device(0).ReleasePrimaryCtx())
	if live := libcuda.Live(0); !slices.Equal(live, []string{"event, left in a released context"}) {
		t.Errorf("live once released: %q", live)
	}
}

func TestExplain(t *testing.T) {
	r := newRig(t)
	once := Explain(fmt.Errorf("weights: %w", second(cu.MemAlloc(1<<50))))
	if twice := Explain(once); !strings.HasPrefix(once.Error(), "weights: CUDA_ERROR_OUT_OF_MEMORY (2): ") || twice.Error() != once.Error() {
		t.Errorf("explained once: %v; twice: %v", once, twice)
	}
	r.ok(Explain(nil))
	r.expect(os.ErrClosed, os.ErrClosed)
	if err := Explain(cu.MemsetD16(r.numbers, 0, 1)); err == nil || !strings.Contains(err.Error(), "has no cuMemsetD16_v2") {
		t.Errorf("a call that the simulator lacks gave %v", err)
	}
}

func TestEnvironmentSetsUpTheMachine(t *testing.T) {
	const inChild = "PENSTOCK_TEST_PROBE_DRIVER"
	if os.Getenv(inChild) != "" {
		fmt.Println("open:", Open(), "cuBLASLt:", second(Load("libcublasLt.so.12")))
		if Open() == nil {
			device := cu.Device(0)
			fmt.Println(must(cu.NumDevices()), must(device.Attribute(cu.ComputeCapabilityMajor)),
				must(device.Attribute(cu.MultiprocessorCount)), must(device.TotalMem()))
		}
		return
	}
	for variables, want := range map[string]string{
		"PTXSIM_DEVICES=0":            "finds no device",
		"PTXSIM_DRIVER_VERSION=11040": "CUDA 11.4",
		"PTXSIM_NO_CUBLASLT=1":        "no libcublasLt",
		"PTXSIM_SMS=many":             `PTXSIM_SMS is "many"`,
		"PTXSIM_DEVICES=1 PTXSIM_CAPABILITY=75 PTXSIM_SMS=3 PTXSIM_MEMORY_MIB=1": "1 7 3 1048576",
	} {
		child := exec.Command(os.Args[0], "-test.run", t.Name())
		child.Env = append(append(os.Environ(), inChild+"=1"), strings.Fields(variables)...)
		if got, err := child.CombinedOutput(); (err != nil) != strings.Contains(variables, "many") || !strings.Contains(string(got), want) {
			t.Errorf("%s: want %q, got %v\n%s", variables, want, err, got)
		}
	}
}

func second[T any](_ T, err error) error { return err }
