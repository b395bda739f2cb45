//go:build cuda && sim

package cublaslt

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/driver"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

// No two sizes are equal, so that none can stand in for another.
var ragged = Shape{Rows: 5, Outputs: 48, Inputs: 96}

// Attributes and values from cublasLt.h, with which the tests undo what Open sets.
const (
	transposeA                      = 3
	fastAccumulation                = 25
	workspaceLimit, reductionScheme = 1, 3
	alignmentOfA                    = 5
)

// rig is a matmul's operands on a simulated device. They are aligned to 16 bytes and no more.
type rig struct {
	*testing.T
	*Library
	shape                       Shape
	choice                      Choice
	stream                      cu.Stream
	out, in, weights, workspace cu.DevicePtr
	want                        []byte
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(driver.Explain(err))
	}
	return value
}

func (r *rig) ok(errs ...error) {
	r.Helper()
	if err := errors.Join(errs...); err != nil {
		r.Fatal(driver.Explain(err))
	}
}

func (r *rig) expect(err error, words string) {
	r.Helper()
	if err = driver.Explain(err); err == nil || !strings.Contains(err.Error(), words) {
		r.Fatalf("got %v, want %q", err, words)
	}
}

func encode(numbers []float32) []byte {
	data := make([]byte, 2*len(numbers))
	floats.Encode(data, numbers, kernels.BF16)
	return data
}

func newRig(t *testing.T, s Shape) *rig { return newRigOn(t, libcuda.Config{}, s) }

func newRigOn(t *testing.T, config libcuda.Config, s Shape) *rig {
	runtime.LockOSThread()
	t.Cleanup(runtime.UnlockOSThread)
	t.Cleanup(libcuda.Configure(config))
	r := &rig{T: t, shape: s}
	r.ok(driver.Open(), cu.SetCurrentContext(must(cu.Device(0).RetainPrimaryCtx())))
	r.Library, r.stream, r.workspace = must(Open()), must(cu.MakeStream(cu.NonBlocking)), must(cu.MemAlloc(WorkspaceBytes))

	random := rand.New(rand.NewPCG(1, 2))
	fill := func(count int) ([]float32, cu.DevicePtr) {
		numbers := make([]float32, count)
		for i := range numbers {
			numbers[i] = float32(random.IntN(61) - 30) // so that sums are exact in float32, but not in BF16
		}
		address, pinned := must(cu.MemAlloc(int64(16+2*count)))+16, must(driver.AllocPinned(2*count))
		copy(pinned, encode(numbers))
		r.ok(cu.MemcpyHtoDAsync(address, unsafe.Pointer(&pinned[0]), int64(len(pinned)), r.stream))
		return numbers, address
	}
	var in, weights, out []float32
	in, r.in = fill(s.Rows * s.Inputs)
	weights, r.weights = fill(s.Outputs * s.Inputs)
	out, r.out = fill(s.Rows * s.Outputs)
	for row := range s.Rows {
		for output := range s.Outputs {
			var sum float32
			for i := range s.Inputs {
				sum += in[row*s.Inputs+i] * weights[output*s.Inputs+i]
			}
			out[row*s.Outputs+output] = sum
		}
	}
	r.want = encode(out)
	return r
}

func (r *rig) run() error {
	matmul, err := r.Prepare(r.shape, r.choice)
	if err != nil {
		return err
	}
	return matmul.Run(r.stream, r.out, r.in, r.weights, r.workspace)
}

// correct says whether the output is right.
func (r *rig) correct() bool {
	got := must(driver.AllocPinned(len(r.want)))
	r.ok(cu.MemcpyDtoHAsync(unsafe.Pointer(&got[0]), r.out, int64(len(got)), r.stream), r.stream.Synchronize())
	return bytes.Equal(got, r.want)
}

func TestMatmul(t *testing.T) {
	r := newRig(t, ragged)
	r.ok(r.run())
	if !r.correct() {
		t.Error("the matmul is wrong")
	}
	if r.Version() != 120900 {
		t.Errorf("version %d", r.Version())
	}
	stats := libcuda.TakeStats(0).Kernels[libcuda.MatmulKernel]
	if stats.Runs != 1 || stats.Global[uint64(r.weights-16)].Loaded != 2*48*96 || stats.Global[uint64(r.out-16)].Stored != 2*5*48 {
		t.Errorf("stats: %+v", stats)
	}
}

func TestOnlyFastAccumulationTruncates(t *testing.T) {
	const inputs, e4m3One, e4m3Most = 128, 0x38, 0x7e
	for _, c := range []struct {
		truncating, fast bool
		want             float32
	}{{false, true, inputs - 2}, {true, false, inputs - 2}, {true, true, inputs - 32}} {
		r := newRigOn(t, libcuda.Config{Truncating: c.truncating}, Shape{1, 16, inputs, true})
		if !c.fast {
			r.ok(set(r.Library, r.setOperation, r.fp8, fastAccumulation, int8(0)))
		}
		// Two huge products that cancel lie in successive sixteens, whose other products are too small to count beside them.
		r.ok(cu.MemsetD8Async(r.in, e4m3One, inputs, r.stream), cu.MemsetD8Async(r.weights, e4m3One, 16*inputs, r.stream),
			cu.MemsetD8Async(r.in+15, e4m3Most, 2, r.stream), cu.MemsetD8Async(r.weights+15, e4m3Most, 1, r.stream),
			cu.MemsetD8Async(r.weights+16, e4m3Most|0x80, 1, r.stream), r.run())
		if r.want = encode([]float32{c.want}); !r.correct() {
			t.Errorf("%+v: the first sum is another", c)
		}
	}
}

func TestAPreparedMatmulCanBeCaptured(t *testing.T) {
	r := newRig(t, ragged)
	_, err := driver.Capture(r.stream, r.run)
	r.expect(err, "heuristic is illegal during capture")
	_, err = driver.Capture(r.stream, func() error { _, err := Open(); return err })
	r.expect(err, "starting cuBLASLt is illegal during capture")

	must(r.Prepare(ragged, Choice{}))
	graph := must(driver.Capture(r.stream, r.run))
	if r.correct() {
		t.Error("capture ran the matmul")
	}
	if r.ok(graph.Launch(r.stream)); !r.correct() {
		t.Error("the graph's matmul is wrong")
	}
}

func TestCloseLeavesNothing(t *testing.T) {
	r := newRig(t, ragged)
	restore := libcuda.Inject(libcuda.Faults{FailHeuristic: true})
	r.expect(r.run(), "failure of the heuristic")
	restore()
	ofLibrary := func(name string) bool { return strings.HasPrefix(name, "lt") }
	before := libcuda.Live(0)
	r.ok(r.run(), r.Close())
	if live := libcuda.Live(0); !slices.ContainsFunc(before, ofLibrary) || slices.ContainsFunc(live, ofLibrary) {
		t.Errorf("live before: %q; after: %q", before, live)
	}
}

func TestOpenFails(t *testing.T) {
	r := newRig(t, ragged)
	r.ok(cu.SetCurrentContext(cu.CUContext{}))
	_, err := Open()
	r.expect(err, "no current context")
	defer libcuda.Configure(libcuda.Config{NoCuBLASLt: true})()
	if _, err := Open(); !errors.Is(err, ErrAbsent) {
		t.Errorf("got %v, want ErrAbsent", err)
	}
}

func TestBrokenRulesAreCaught(t *testing.T) {
	for words, plant := range map[string]func(*rig){
		"multiples of 16":              func(r *rig) { r.shape.Inputs = 88 },
		"not aligned to the 16":        func(r *rig) { r.in += 8 },
		"not aligned to the 256":       func(r *rig) { r.ok(set(r.Library, r.setPreference, r.preference, alignmentOfA, uint32(256))) },
		"not aligned to 256":           func(r *rig) { r.workspace += 128 },
		"the algorithm needs":          func(r *rig) { r.ok(set(r.Library, r.setPreference, r.preference, workspaceLimit, uint64(1<<30))) },
		"accumulation is only for FP8": func(r *rig) { r.ok(set(r.Library, r.setOperation, r.bf16, fastAccumulation, int8(1))) },
		"needs A transposed":           func(r *rig) { r.ok(set(r.Library, r.setOperation, r.bf16, transposeA, uint32(0))) },
		"out of bounds":                func(r *rig) { r.workspace = must(cu.MemAlloc(WorkspaceBytes / 2)) },
		"overrun an allocation":        func(r *rig) { r.shape.Rows++ },
		"memory, or was freed":         func(r *rig) { r.ok(r.stream.Synchronize(), cu.MemFree(r.weights-16)) },
		"belongs to another context":   func(r *rig) { r.ok(cu.SetCurrentContext(must(cu.Device(1).RetainPrimaryCtx()))) },
	} {
		t.Run(words, func(t *testing.T) {
			r := newRig(t, ragged)
			plant(r)
			err := r.run()
			if err == nil {
				err = r.stream.Synchronize()
			}
			r.expect(err, words)
		})
	}
	r := newRig(t, ragged)
	r.expect(set(r.Library, r.setPreference, r.preference, workspaceLimit, uint32(0)), "has 8 bytes, but was given 4")
	r.expect(set(r.Library, r.setOperation, r.fp8, fastAccumulation, uint32(1)), "has 1 bytes, but was given 4")
	r.ok(set(r.Library, r.setOperation, r.bf16, fastAccumulation, int8(2)))
	r.expect(r.run(), "is 0 or 1")
}

func TestBrokenFP8RulesAreCaught(t *testing.T) {
	r, fp8 := newRig(t, ragged), Shape{32, 32, 32, true}
	r.ok(set(r.Library, r.setOperation, r.fp8, transposeA, uint32(0)))
	_, err := r.Prepare(fp8, Choice{})
	r.expect(err, "needs A transposed")

	defer libcuda.Configure(libcuda.Config{Capability: 86})()
	r.ok(cu.SetCurrentContext(must(cu.Device(0).RetainPrimaryCtx())))
	_, err = must(Open()).Prepare(fp8, Choice{})
	r.expect(err, "compute capability 8.9")
}

func TestWrongNumbersCanBeHad(t *testing.T) {
	square := Shape{32, 32, 32, false}
	for name, plant := range map[string]func(*rig){
		"injected":             func(r *rig) { r.Cleanup(libcuda.Inject(libcuda.Faults{CorruptCuBLASLt: true})) },
		"sums reduced in BF16": func(r *rig) { r.ok(set(r.Library, r.setPreference, r.preference, reductionScheme, uint32(7))) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, square)
			plant(r)
			if r.ok(r.run()); r.correct() {
				t.Error("the matmul is still right")
			}
		})
	}
}
