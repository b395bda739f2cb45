//go:build cuda && sim

package driver

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

const (
	threads     = 64
	bufferBytes = 4 * threads
	poison      = -1
)

var compileKernels = sync.OnceValues(func() (string, error) {
	folder, err := os.MkdirTemp("", "kernels")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(folder)
	path := filepath.Join(folder, "kernels.fatbin")
	compile := exec.Command("python3", "../../compile.py", "--toolchain", "../../../../.tools/cuda", "testdata/kernels.cu", path)
	if text, err := compile.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w; make kernels installs the toolchain\n%s", err, text)
	}
	fatbin, err := os.ReadFile(path)
	return string(fatbin), err
})

// rig is a thread in the context of a simulated device, with one of everything.
type rig struct {
	*testing.T
	context         cu.CUContext
	stream          cu.Stream
	event           cu.Event
	module          cu.Module
	add, reverse    cu.Function
	numbers         cu.DevicePtr
	pinned, results []byte // the source of uploads, and the destination of downloads
}

// must panics, and so fails the test, on an error in setting it up.
func must[T any](value T, err error) T {
	if err != nil {
		panic(Explain(err))
	}
	return value
}

// enter makes a new machine, and enters the context of its first device.
func enter(t *testing.T, config libcuda.Config) *rig {
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	t.Cleanup(libcuda.Configure(config))
	r := &rig{T: t}
	r.ok(Open())
	r.context = must(cu.Device(0).RetainPrimaryCtx())
	r.ok(cu.SetCurrentContext(r.context))
	return r
}

func newRig(t *testing.T) *rig {
	r := enter(t, libcuda.Config{})
	r.stream, r.event = must(cu.MakeStream(cu.NonBlocking)), must(cu.MakeEvent(cu.BlockingSyncEvent|cu.DisableTiming))
	r.load()
	r.numbers, r.pinned, r.results = must(cu.MemAlloc(bufferBytes)), must(AllocPinned(bufferBytes)), must(AllocPinned(bufferBytes))
	for i := range threads {
		words(r.pinned)[i] = int32(i)
	}
	return r
}

func (r *rig) load() {
	r.module = must(cu.LoadData(must(compileKernels())))
	r.add, r.reverse = must(r.module.Function("add")), must(r.module.Function("reverse"))
}

func (r *rig) ok(errs ...error) {
	r.Helper()
	if err := errors.Join(errs...); err != nil {
		r.Fatal(Explain(err))
	}
}

// expect checks an error's code and, once it is explained, its words.
func (r *rig) expect(err, code error, words ...string) {
	r.Helper()
	err = Explain(err)
	if !errors.Is(err, code) || slices.ContainsFunc(words, func(text string) bool { return !strings.Contains(err.Error(), text) }) {
		r.Fatalf("got %v, want %v with %q", err, code, words)
	}
}

func words(pinned []byte) []int32 { return unsafe.Slice((*int32)(unsafe.Pointer(&pinned[0])), threads) }

func (r *rig) expectFirst(want int32) {
	r.Helper()
	if got := words(r.results)[0]; got != want {
		r.Fatalf("the first number is %d, want %d", got, want)
	}
}

func (r *rig) upload() error {
	return cu.MemcpyHtoDAsync(r.numbers, unsafe.Pointer(&r.pinned[0]), bufferBytes, r.stream)
}

func (r *rig) download() error {
	return cu.MemcpyDtoHAsync(unsafe.Pointer(&r.results[0]), r.numbers, bufferBytes, r.stream)
}

func (r *rig) launch(f cu.Function, blocks, threads, shared int, slots ...uint64) error {
	args := make([]unsafe.Pointer, len(slots))
	for i := range slots {
		args[i] = unsafe.Pointer(&slots[i])
	}
	return f.Launch(1, blocks, 1, threads, 1, 1, shared, r.stream, args)
}

func (r *rig) addToAll(amount int64) error {
	return r.launch(r.add, 1, threads, 0, uint64(r.numbers), uint64(amount))
}

func (r *rig) addOne() error { return r.addToAll(1) }

// roundTrip queues the addition of one to the pinned numbers.
func (r *rig) roundTrip() error { return errors.Join(r.upload(), r.addToAll(1), r.download()) }

// elsewhere runs a function on another thread, since the rig's is locked.
func elsewhere(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, so that the thread ends with its context
		done <- f()
	}()
	return <-done
}
