//go:build cuda && sim

package cuda

import (
	"log/slog"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

// decoding is a tiny model on a machine of its own.
type decoding struct {
	*testing.T
	backend *backend
	model   *model.Model
	runners [2]kernels.Runner
	log     strings.Builder
}

const mostSequences = 8

func newDecoding(t *testing.T, config libcuda.Config) *decoding {
	t.Cleanup(libcuda.Configure(config))
	t.Cleanup(func() { wantNothingLeft(t) })
	d := &decoding{T: t, backend: openUntested(t)}
	d.backend.options.Logger = slog.New(slog.NewTextHandler(&d.log, nil))
	d.model = testutil.Must(model.Load(d.backend, fixture.Tiny(t, "llama"), model.Options{MaxRows: mostSequences}))
	spec := d.model.RunnerSpec()
	spec.PageSize, spec.Pages = 8, mostSequences
	for i := range d.runners {
		d.runners[i] = testutil.Must(d.backend.NewRunner(spec))
	}
	return d
}

// firstTokens is a step that a graph can hold: the first token of each of some sequences.
func firstTokens(sequences int) *kernels.Batch {
	batch := &kernels.Batch{}
	for i := range int32(sequences) {
		batch.Tokens, batch.Outputs = append(batch.Tokens, 10+i), append(batch.Outputs, i)
		batch.Groups = append(batch.Groups, kernels.Group{Branches: []kernels.Branch{{Rows: 1, Tables: []kernels.PageTable{{i}}}}})
	}
	return batch
}

// repeat runs a step until any graph for it is captured, and wants the same sampled each time. It gives the last's stats.
func (d *decoding) repeat(runner, sequences int) libcuda.Stats {
	d.Helper()
	var first []kernels.SampledToken
	for i := range 4 {
		libcuda.TakeStats(0)
		if sampled := generate(d.runners[runner], d.model, firstTokens(sequences)).Tokens; i == 0 {
			first = slices.Clone(sampled)
		} else if !reflect.DeepEqual(sampled, first) {
			d.Errorf("step %d sampled %+v, and the first %+v", i, sampled, first)
		}
	}
	return libcuda.TakeStats(0)
}

func (d *decoding) wantGraph(runner, sequences int, want bool) {
	d.Helper()
	if stats := d.repeat(runner, sequences); (stats.GraphLaunches == graphsPerStep) != want || (stats.EagerLaunches == 0) != want || stats.Captures > 0 {
		d.Errorf("%d sequences took %d graph launches, %d others and %d captures", sequences, stats.GraphLaunches, stats.EagerLaunches, stats.Captures)
	}
}

func (d *decoding) wantOneWarning(cause string) {
	d.Helper()
	if log := d.log.String(); strings.Count(log, "without CUDA graphs") != 1 || !strings.Contains(log, cause) {
		d.Errorf("want one warning with %q, got %q", cause, log)
	}
}

func (d *decoding) free() int64 { return d.backend.Device().FreeMemory }

// leave takes all the free memory but some, as another process might.
func (d *decoding) leave(bytes int64) {
	for _, unit := range []int64{2 << 20, 1 << 20, 512} { // so that nothing is rounded up
		for spare := d.free() - bytes; spare >= unit; spare = d.free() - bytes {
			if unit == 1<<20 {
				spare = unit
			}
			testutil.Must(0, d.backend.within(func() error { _, err := d.backend.allocate(int(spare / unit * unit)); return err }))
		}
	}
}

func TestGraphsTakeMemoryByDriverAndLaunch(t *testing.T) {
	for version, nodeBytes := range map[int]int64{12020: 64 << 10, 12040: 4 << 10} {
		t.Run(strconv.Itoa(version), func(t *testing.T) {
			d := newDecoding(t, libcuda.Config{DriverVersion: version})
			generate(d.runners[0], d.model, firstTokens(1))
			before := d.free()
			nodes := int64(d.repeat(0, 1).Total().Runs)
			if taken := before - d.free(); taken != nodes*nodeBytes || d.log.Len() > 0 {
				t.Errorf("with driver %d, %d launches took %d bytes; the log has %q", version, nodes, taken, d.log.String())
			}
		})
	}
}

func TestStepsGoOnWithoutGraphMemory(t *testing.T) {
	for _, stage := range []libcuda.GraphStage{libcuda.GraphCapture, libcuda.GraphInstantiation, libcuda.GraphFirstLaunch} {
		t.Run(string(stage), func(t *testing.T) {
			d := newDecoding(t, libcuda.Config{})
			d.wantGraph(0, 1, true)
			restore := libcuda.Inject(libcuda.Faults{NoGraphMemoryIn: stage})
			d.wantGraph(0, 2, false)
			d.wantGraph(1, 2, false)
			d.wantGraph(0, 1, true)
			restore()
			d.wantGraph(0, 2, false) // it is not tried again
			d.wantOneWarning(string(stage))
		})
	}
}

func TestGraphsLeaveMemoryForTheDriver(t *testing.T) {
	d := newDecoding(t, libcuda.Config{DriverVersion: 12020})
	libcuda.TakeStats(0)
	generate(d.runners[0], d.model, firstTokens(1))
	nodes := int64(libcuda.TakeStats(0).Total().Runs)
	d.leave(graphFloor + (nodes-1)*64<<10) // so that this step's last graph crosses the floor
	d.wantGraph(0, 1, true)
	d.wantGraph(0, 2, false)
	d.wantOneWarning("MB of its memory are free")
}

func TestGraphsGiveWayToAnotherRunner(t *testing.T) {
	d := newDecoding(t, libcuda.Config{DriverVersion: 12020})
	d.wantGraph(0, 1, true)
	d.leave(0)
	// The graph is still running when the other runner's first step needs room.
	queue(d.runners[0], d.model, firstTokens(1))
	d.wantGraph(1, 2, false)
	testutil.Must(d.runners[0].Collect())
	d.wantGraph(0, 1, false)
	d.wantOneWarning("CUDA_ERROR_OUT_OF_MEMORY")
}

func TestGraphsComeBackAfterGivingWay(t *testing.T) {
	d := newDecoding(t, libcuda.Config{})
	d.wantGraph(0, 1, true)
	for _, pinned := range []bool{false, true} {
		libcuda.Inject(libcuda.Faults{OutOfMemoryAt: 1})
		testutil.Must(0, d.backend.within(func() error {
			if pinned {
				return d.backend.growPinned(new([]byte), 1)
			}
			return d.backend.grow(new(growableBuffer), 1)
		}))
		d.wantGraph(0, 1, true)
	}
	d.wantOneWarning("CUDA_ERROR_OUT_OF_MEMORY")
}
