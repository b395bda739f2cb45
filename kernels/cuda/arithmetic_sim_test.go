//go:build cuda && sim

package cuda

import (
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

func TestAutoArithmetic(t *testing.T) {
	// The fewest rows that are multiplied in 8 bits. docs/gpu.md has the same table.
	for capability, want := range map[int]string{
		80: "int8 65, int4 33", 86: "int8 65, int4 33", 89: "int8 65, fp8 65, int4 33",
		90: "int8 65, fp8 65, int4 33", 100: "fp8 65", 120: "int8 65, fp8 65, int4 33",
	} {
		c := deviceProperties{major: capability / 10, minor: capability % 10}
		var got []string
		for _, format := range allFormats {
			for rows, last := 1, kernels.InBF16; rows <= 9000; rows++ {
				arithmetic := c.autoArithmetic(format, rows)
				if arithmetic != last {
					got, last = append(got, fmt.Sprint(format, rows)), arithmetic
					if !slices.Contains(c.arithmetics()[format], arithmetic) || !slices.Contains(rowBuckets[:], rows-1) {
						t.Errorf("sm_%d takes %v to %v at %d rows", capability, format, arithmetic, rows)
					}
				}
			}
		}
		if strings.Join(got, ", ") != want {
			t.Errorf("sm_%d: got %v, want %s", capability, got, want)
		}
	}
}

// layerLaunches counts the kernels of one more layer in a step.
func layerLaunches(t *testing.T, format kernels.Format, batch *kernels.Batch) (count int) {
	c, listed := openCounted(t, 3, format, Options{}), []string{}
	testutil.Must(0, c.runner.Forward(batch, func(ops kernels.Ops) {
		c.model.Forward(ops)
		listed = listed[:0]
		for _, l := range c.runner.launches {
			listed = append(listed, l.name())
		}
		c.runner.launches = nil // they needn't run
	}))
	isRotation := func(name string) bool { return strings.HasPrefix(name, "rotate_store") }
	listed = listed[slices.IndexFunc(listed, isRotation)+1:]
	listed = listed[:slices.IndexFunc(listed, isRotation)+1]
	t.Logf("%v, %d rows: %d launches: %v", format, len(batch.Tokens), len(listed), listed)
	return len(listed)
}

func TestAWideLayerTakesFewKernels(t *testing.T) {
	t.Cleanup(libcuda.Configure(likeH100))
	// A prompt beside other requests' decoding needs both kinds of attention.
	mixed := chatBatch(3, 7, 1)
	prompt := chatBatch(1, 1, 280)
	mixed.Tokens, mixed.Groups = append(mixed.Tokens, prompt.Tokens...), append(mixed.Groups, prompt.Groups...)
	const most = 11
	for _, format := range allFormats {
		for _, batch := range []*kernels.Batch{chatBatch(10, 7, 1), prompt, mixed} {
			if got := layerLaunches(t, format, batch); got > most {
				t.Errorf("%v, %d rows: %d launches, want at most %d", format, len(batch.Tokens), got, most)
			}
		}
	}
}

func TestInt8HalvesThePrefillsTensorInstructions(t *testing.T) {
	t.Cleanup(libcuda.Configure(libcuda.Config{Capability: 89}))
	const rows = 384
	prefill := func(format kernels.Format, arithmetic kernels.Arithmetic) (instructions int64) {
		c := openCountedIn(t, countedShape(t, 2, 512), format, arithmetic, Options{}) // whole tiles, as at real widths
		batch := withoutOutputs(chatBatch(1, 1, rows))
		batch.Groups[0].SharedPages, batch.Groups[0].Branches[0].Position = 0, 0
		for name, k := range c.stats(batch, 0).Kernels {
			if strings.HasPrefix(name, "linear") {
				instructions += k.TensorInstructions
			} else if strings.HasPrefix(name, "unpack") || name == libcuda.MatmulKernel {
				t.Errorf("%v in %v ran %s", format, arithmetic, name)
			}
		}
		if c.scratch.unpacked.bytes > 0 {
			t.Errorf("%v in %v has room for unpacked weights", format, arithmetic)
		}
		return instructions
	}
	for _, format := range []kernels.Format{kernels.Int4, kernels.Int8} {
		wide, narrow := prefill(format, kernels.InBF16), prefill(format, kernels.Auto)
		if t.Logf("%v: %d tensor instructions in BF16, and %d in int8", format, wide, narrow); narrow == 0 || 2*narrow > wide {
			t.Errorf("%v: that is more than half", format)
		}
	}
}

// unfused gives every matmul's inputs a launch of their own.
type unfused struct{ *runner }

func (u unfused) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	u.latest = producer{}
	u.runner.Linear(out, in, weights)
}

func TestRoundingInTheKernelBeforeChangesNoBit(t *testing.T) {
	for _, format := range []kernels.Format{kernels.Int8, kernels.FP8, kernels.Int4} {
		// One token for each of many sequences, so that a graph's merge of attention is there too.
		c, batch := openCountedIn(t, countedShape(t, 2, 128), format, kernels.Auto, Options{}), firstTokens(260)
		run := func(body func(kernels.Ops)) ([]kernels.SampledToken, int) {
			libcuda.TakeStats(0)
			return slices.Clone(testutil.Must(kernels.RunStep(c.runner, batch, body, samplesOf(batch), c.model.Sample)).Tokens), libcuda.TakeStats(0).Kernels["quantize_inputs"].Runs
		}
		got, fewer := run(c.model.Forward)
		want, more := run(func(kernels.Ops) { c.model.Forward(unfused{c.runner}) })
		// The last layer's selected rows have no kernel that could round them.
		if !reflect.DeepEqual(got, want) || more != 8 || fewer != 1 {
			t.Errorf("%v: equal sampled: %t, after %d launches to round against %d", format, reflect.DeepEqual(got, want), fewer, more)
		}
	}
}

func TestStepsNeedNoMemoryAfterTune(t *testing.T) {
	for _, format := range allFormats {
		c := openCounted(t, 2, format, Options{})
		reserved := c.scratch
		for _, rows := range []int{7, 70, 512} {
			// Recording is what grows it, so the launches needn't run.
			onlyRecord := func(operations func(kernels.Ops)) func(kernels.Ops) {
				return func(ops kernels.Ops) {
					operations(ops)
					c.runner.launches = nil
				}
			}
			batch := chatBatch(1, 1, rows)
			testutil.Must(kernels.RunStep(c.runner, batch, onlyRecord(c.model.Forward), samplesOf(batch), onlyRecord(c.model.Sample)))
		}
		if c.scratch != reserved {
			t.Errorf("%v: the scratch memory grew from %+v to %+v", format, reserved, c.scratch)
		}
	}
}

func TestCuBLASLtErrors(t *testing.T) {
	wide := func(c *counted) error {
		batch := chatBatch(1, 1, 130)
		if err := c.runner.Forward(batch, c.model.Forward); err != nil {
			return err
		}
		return c.runner.Sample(samplesOf(batch), c.model.Sample)
	}
	t.Run("no algorithm is logged once for each shape", func(t *testing.T) {
		t.Cleanup(libcuda.Inject(libcuda.Faults{NoAlgorithms: true}))
		var log strings.Builder
		c := openCounted(t, 2, kernels.AsStored, Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})
		testutil.Must(0, wide(c))
		testutil.Must(0, wide(c))
		if lines := strings.Count(log.String(), "cuBLASLt refuses"); lines != 3 {
			t.Errorf("want a line for each of 3 shapes:\n%s", &log)
		}
	})
	t.Run("others fail the step", func(t *testing.T) {
		t.Cleanup(libcuda.Configure(libcuda.Config{}))
		libcuda.Inject(libcuda.Faults{FailHeuristic: true})
		testutil.ErrorContains(t, wide(openCounted(t, 1, kernels.AsStored, Options{})), "cuBLASLt could not choose an algorithm")
	})
}

func TestMissingCuBLASLtIsNotedWhereItMatters(t *testing.T) {
	for capability, want := range map[int]bool{89: false, 90: true} {
		var log strings.Builder
		restore := libcuda.Configure(libcuda.Config{Capability: capability, NoCuBLASLt: true})
		testutil.Must(0, testutil.Must(open(Options{Logger: slog.New(slog.NewTextHandler(&log, nil))})).Close())
		restore()
		if strings.Contains(log.String(), "without cuBLASLt") != want {
			t.Errorf("sm_%d logged %q", capability, &log)
		}
	}
}
