//go:build cuda && sim

package driver

import (
	"regexp"
	"strings"
	"testing"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

func runEach(t *testing.T, tests map[string]func(*rig)) {
	for name, test := range tests {
		t.Run(name, func(t *testing.T) { test(newRig(t)) })
	}
}

func TestBadLaunchesAreRefused(t *testing.T) {
	r := newRig(t)
	numbers := uint64(r.numbers)
	r.ok(r.addToAll(1)) // gorgonia's next list is likely to reuse this one's memory
	r.expect(r.launch(r.add, 1, threads, 0, numbers), cu.InvalidValue, "takes 2 arguments, but was given 1")
	r.expect(r.launch(r.add, 1, threads, 0, numbers, 1, 1), cu.InvalidValue, "takes 2 arguments, but was given 3")
	r.expect(r.launch(r.add, 1, threads, 0, 1, numbers), cu.InvalidValue, "argument 1 has 4 bytes")

	r.expect(r.launch(r.add, 1, 257, 0, numbers, 1), cu.InvalidValue, "add", "257")
	r.expect(r.launch(r.reverse, 1, 1025, 0, numbers), cu.InvalidValue, "reverse", "1025")
	r.expect(r.launch(r.add, 0, threads, 0, numbers, 1), cu.InvalidValue, "add", "grid")
	r.expect(r.launch(r.add, 1<<16, threads, 0, numbers, 1), cu.InvalidValue, "add", "grid")

	// reverse has 1 KiB of static shared memory.
	r.ok(r.launch(r.reverse, 1, threads, 47<<10, numbers))
	r.expect(r.launch(r.reverse, 1, threads, 47<<10+1, numbers), cu.InvalidValue, "shared memory")
	r.expect(SetSharedLimit(r.reverse, 98<<10+1), cu.InvalidValue, "shared memory")
	r.ok(SetSharedLimit(r.reverse, 98<<10), r.launch(r.reverse, 1, threads, 98<<10, numbers), r.stream.Synchronize())
}

func TestKernelFaultsSurfaceAtTheWaitAndStick(t *testing.T) {
	runEach(t, map[string]func(*rig){
		"out of bounds": func(r *rig) {
			r.ok(r.launch(r.add, 1, threads+1, 0, uint64(r.numbers), 1))
			r.expect(r.stream.Synchronize(), cu.IllegalAddress, "add", "line", "out-of-bounds")
			r.expect(second(cu.MemAlloc(1)), cu.IllegalAddress, "add")
			r.ok(cu.Device(0).ReleasePrimaryCtx())
			r.ok(cu.SetCurrentContext(must(cu.Device(0).RetainPrimaryCtx())), second(cu.MemAlloc(1)))
		},
		"misaligned": func(r *rig) {
			r.ok(r.launch(r.add, 1, 1, 0, uint64(r.numbers)+2, 1), r.event.Record(r.stream))
			r.expect(r.event.Synchronize(), cu.MisalignedAddress, "add")
		},
		"missing barrier": func(r *rig) {
			defer libcuda.Inject(libcuda.Faults{RewritePTX: func(ptx string) string {
				return regexp.MustCompile(`bar\.sync\s+0;`).ReplaceAllString(ptx, "")
			}})()
			r.load()
			r.ok(r.launch(r.reverse, 1, threads, 0, uint64(r.numbers)))
			r.expect(r.stream.Synchronize(), cu.LaunchFailed, "reverse", "race")
		},
	})
}

func TestContextMistakes(t *testing.T) {
	runEach(t, map[string]func(*rig){
		"another thread": func(r *rig) { r.expect(elsewhere(r.upload), cu.InvalidContext, "no current context") },
		"left": func(r *rig) {
			r.ok(cu.SetCurrentContext(cu.CUContext{}))
			r.expect(r.addToAll(1), cu.InvalidContext)
		},
		"released": func(r *rig) {
			r.ok(cu.Device(0).ReleasePrimaryCtx())
			r.expect(r.addToAll(1), cu.ContextIsDestroyed)
			r.expect(cu.SetCurrentContext(r.context), cu.InvalidContext)
		},
		"another device": func(r *rig) {
			r.ok(cu.SetCurrentContext(must(cu.Device(1).RetainPrimaryCtx())))
			r.expect(r.stream.Synchronize(), cu.InvalidHandle, "stream belongs to another context")
			r.stream = must(cu.MakeStream(cu.NonBlocking))
			r.expect(r.addToAll(1), cu.InvalidHandle, "function belongs to another context")
			must(cu.MemAlloc(bufferBytes))
			r.expect(r.upload(), cu.InvalidValue, "not in this device's memory")
		},
	})
}

func TestIllegalCallsInvalidateACapture(t *testing.T) {
	for name, illegal := range map[string]func(*rig) error{
		"allocate":        func(*rig) error { return second(cu.MemAlloc(1)) },
		"pin":             func(*rig) error { return second(AllocPinned(1)) },
		"free":            func(r *rig) error { return cu.MemFree(r.numbers) },
		"unpin":           func(r *rig) error { return FreePinned(r.pinned) },
		"fill":            func(r *rig) error { return cu.MemsetD8Async(r.numbers, 0, 1, r.stream) },
		"load":            func(*rig) error { return second(cu.LoadData(must(compileKernels()))) },
		"wait":            func(r *rig) error { return r.stream.Synchronize() },
		"wait elsewhere":  func(*rig) error { return must(cu.MakeStream(cu.NonBlocking)).Synchronize() },
		"record an event": func(r *rig) error { return r.event.Record(r.stream) },
		"wait for event":  func(r *rig) error { return r.event.Synchronize() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			_, err := Capture(r.stream, func() error {
				r.expect(illegal(r), cu.StreamCaptureUnsupported, "illegal during capture")
				return nil
			})
			r.expect(err, cu.StreamCaptureInvalidated)
			r.ok(r.roundTrip(), r.stream.Synchronize())
		})
	}
}

func TestUseAfterFree(t *testing.T) {
	replayAfter := func(free func(*rig) error, code error, words string) func(*rig) {
		return func(r *rig) {
			graph := must(Capture(r.stream, r.addOne))
			r.ok(free(r), graph.Launch(r.stream))
			r.expect(r.stream.Synchronize(), code, words)
		}
	}
	runEach(t, map[string]func(*rig){
		"handles": func(r *rig) {
			graph, stream, event := must(Capture(r.stream, r.addOne)), r.stream, r.event
			r.ok(graph.Destroy(), r.module.Unload(), cu.DestroyEvent(&event))
			r.expect(graph.Launch(r.stream), cu.InvalidHandle, "executableGraph")
			r.expect(r.addToAll(1), cu.InvalidHandle, "function")
			r.expect(r.event.Record(r.stream), cu.InvalidHandle, "event")
			r.ok(stream.Destroy())
			r.expect(r.upload(), cu.InvalidHandle, "stream")
		},
		"memory": func(r *rig) {
			r.ok(r.addToAll(1), cu.MemFree(r.numbers))
			r.expect(cu.MemFree(r.numbers), cu.InvalidValue)
			r.expect(r.upload(), cu.InvalidValue, "freed")
			r.expect(r.stream.Synchronize(), cu.IllegalAddress, "add")
		},
		"a graph's memory": replayAfter(func(r *rig) error { return cu.MemFree(r.numbers) }, cu.IllegalAddress, "add"),
		"a copy's memory": func(r *rig) {
			r.ok(r.upload(), cu.MemFree(r.numbers))
			r.expect(r.stream.Synchronize(), cu.IllegalAddress, "device memory was freed")
		},
		"a graph's module": replayAfter(func(r *rig) error { return r.module.Unload() }, cu.LaunchFailed, "module was unloaded"),
	})
}

func TestCopyMistakes(t *testing.T) {
	runEach(t, map[string]func(*rig){
		"not pinned": func(r *rig) {
			r.pinned, r.results = make([]byte, bufferBytes), make([]byte, bufferBytes)
			r.expect(r.upload(), cu.InvalidValue, "not pinned")
			r.expect(r.download(), cu.InvalidValue, "not pinned")
		},
		"too long": func(r *rig) {
			r.expect(cu.MemcpyHtoDAsync(r.numbers, unsafe.Pointer(&r.pinned[1]), bufferBytes, r.stream), cu.InvalidValue, "not pinned")
			r.expect(cu.MemsetD8Async(r.numbers+1, 0, bufferBytes, r.stream), cu.InvalidValue, "overrun")
		},
		"source reused": func(r *rig) {
			r.ok(r.upload())
			words(r.pinned)[9]++
			r.expect(r.stream.Synchronize(), cu.LaunchFailed, "reused before the copy")
		},
		"source freed": func(r *rig) {
			r.ok(r.upload())
			r.expect(FreePinned(r.pinned), cu.InvalidValue, "freed before its copy")
		},
		"destination read early": func(r *rig) {
			r.ok(r.roundTrip(), r.stream.Synchronize(), r.download())
			r.expectFirst(poison)
		},
		"destination shared with a later copy": func(r *rig) {
			r.ok(r.download())
			r.expect(r.download(), cu.InvalidValue, "in use by an earlier copy")
		},
		"null stream": func(r *rig) {
			r.expect(cu.MemsetD8Async(r.numbers, 0, bufferBytes, cu.NoStream), cu.InvalidHandle, "no live stream")
		},
	})
}

func TestInjectedFaults(t *testing.T) {
	runEach(t, map[string]func(*rig){
		"out of memory": func(r *rig) {
			defer libcuda.Inject(libcuda.Faults{OutOfMemoryAt: 2})()
			must(cu.MemAlloc(1))
			r.expect(second(AllocPinned(1)), cu.OutOfMemory)
			must(cu.MemAlloc(1))
		},
		"kernel": func(r *rig) {
			defer libcuda.Inject(libcuda.Faults{FailKernelAt: 2})()
			r.ok(r.addToAll(1), r.stream.Synchronize(), r.addToAll(1))
			r.expect(r.stream.Synchronize(), cu.LaunchFailed, "add")
		},
		"graph": func(r *rig) {
			defer libcuda.Inject(libcuda.Faults{FailGraphAt: 2})()
			graph := must(Capture(r.stream, r.addOne))
			r.ok(graph.Launch(r.stream), r.stream.Synchronize(), graph.Launch(r.stream))
			r.expect(r.stream.Synchronize(), cu.LaunchFailed)
		},
		"broken kernel": func(r *rig) {
			defer libcuda.Inject(libcuda.Faults{BreakKernel: "add"})()
			r.ok(r.roundTrip(), r.stream.Synchronize())
			r.expectFirst(0)
		},
	})
}

func TestAFatbinMustSuitTheDevice(t *testing.T) {
	fatbin := must(compileKernels())
	for _, test := range []struct {
		capability, driver int
		want               string
	}{
		{80, 12000, ""},
		{87, 12000, ""},
		{110, 12090, ""},
		{110, 12080, "UNSUPPORTED_PTX_VERSION"},
		{75, 13000, "NO_BINARY_FOR_GPU"},
	} {
		enter(t, libcuda.Config{Capability: test.capability, DriverVersion: test.driver})
		err := Explain(second(cu.LoadData(fatbin)))
		if (err == nil) != (test.want == "") || (err != nil && !strings.Contains(err.Error(), test.want)) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
	r := newRig(t)
	r.expect(second(cu.LoadData("neither a fatbin nor anything else")), cu.InvalidImage)
	r.expect(second(r.module.Function("absent")), cu.NotFound, "absent")
}
