//go:build cuda

package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/driver"
)

// bucket is the size of a pass, which is all that a graph depends on. A head has only outputs.
type bucket struct{ rows, outputs int }

// rounded keeps the graphs few. It never crosses into a larger tile, so the padding is nearly free.
func (b bucket) rounded(maxRows int) bucket {
	round := func(n int) int {
		for _, level := range [...]struct{ upTo, multiple int }{{2, 1}, {8, 4}, {64, 8}, {256, 16}} {
			if n <= level.upTo {
				return roundUp(n, level.multiple)
			}
		}
		return roundUp(n, 64)
	}
	return bucket{min(round(b.rows), maxRows), min(round(b.outputs), maxRows)}
}

// graph is a bucket's launches, and their capture once they have come twice in a row.
type graph struct {
	launches []launch
	captured *driver.Graph
	plain    bool // there was no room for its capture, so it isn't tried again
}

// replay runs the recorded launches as one. The first time they run one by one, which does
// whatever setting up cuBLASLt would refuse to do during a capture.
func (r *runner) replay() error {
	b, g := r.backend, r.graphs[r.bucket]
	if g == nil || !slices.Equal(g.launches, r.launches) {
		r.graphs[r.bucket] = &graph{launches: slices.Clone(r.launches)}
		if err := b.dropGraph(g); err != nil {
			return err
		}
		return r.issueAll()
	}
	if g.plain {
		return r.issueAll()
	}
	if g.captured == nil {
		// cuBLASLt's errors don't tell a lack of memory from other faults, but those will recur without a graph.
		if err := r.capture(g); err != nil {
			return r.doWithout(g, err)
		}
	}
	err := g.captured.Launch(b.stream)
	if errors.Is(err, cu.OutOfMemory) { // the first launch uploads it
		return r.doWithout(g, err)
	}
	return err
}

func (r *runner) capture(g *graph) error {
	b := r.backend
	free, err := b.freeMemory()
	if err != nil {
		return err
	}
	if free < graphFloor {
		return fmt.Errorf("only %d MB of its memory are free", free/1e6)
	}
	captured, err := driver.Capture(b.stream, r.issueAll)
	if err != nil {
		return err
	}
	g.captured, b.captured = &captured, append(b.captured, g)
	return nil
}

// doWithout launches a graph's kernels one by one, now and from now on.
func (r *runner) doWithout(g *graph, cause error) error {
	g.plain = true
	if err := r.backend.dropGraph(g); err != nil {
		return err
	}
	if err := r.issueAll(); err != nil {
		return err
	}
	r.backend.warnOfGraphs(cause)
	return nil
}

// evictingGraphs runs an allocation, and if memory is short runs it again without any graph.
// They are captured anew if there is room.
func (b *backend) evictingGraphs(allocate func() error) error {
	short := driver.Explain(allocate())
	if !errors.Is(short, cu.OutOfMemory) || len(b.captured) == 0 {
		return short
	}
	for _, g := range slices.Clone(b.captured) {
		if err := b.dropGraph(g); err != nil {
			return err
		}
	}
	// A running graph keeps its memory.
	if err := b.stream.Synchronize(); err != nil {
		return err
	}
	if err := allocate(); err != nil {
		return err
	}
	b.warnOfGraphs(short)
	return nil
}

func (b *backend) warnOfGraphs(cause error) {
	if !b.warnedOfGraphs {
		b.warnedOfGraphs = true
		b.options.Logger.Warn("some steps will run without CUDA graphs, and more slowly; lower --kv-pages to leave them memory",
			"device", b.name(), "cause", cause)
	}
}

// dropGraph may come while the graph runs: the driver lets it finish.
func (b *backend) dropGraph(g *graph) error {
	if g == nil || g.captured == nil {
		return nil
	}
	captured := g.captured
	g.captured, b.captured = nil, slices.DeleteFunc(b.captured, func(other *graph) bool { return other == g })
	return captured.Destroy()
}

func (r *runner) dropGraphs() (err error) {
	for _, g := range r.graphs {
		err = cmp.Or(err, r.backend.dropGraph(g))
	}
	return err
}
