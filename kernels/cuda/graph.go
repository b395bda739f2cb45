//go:build cuda

package cuda

import (
	"cmp"
	"slices"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/driver"
)

// bucket is the size of a step, which is all that a graph depends on.
type bucket struct{ rows, outputs int }

// rounded keeps the graphs few. It never crosses into a larger tile, so the padding is nearly free.
func (b bucket) rounded(mostRows int) bucket {
	round := func(n int) int {
		for _, level := range [...]struct{ upTo, multiple int }{{2, 1}, {8, 4}, {64, 8}, {256, 16}} {
			if n <= level.upTo {
				return roundUp(n, level.multiple)
			}
		}
		return roundUp(n, 64)
	}
	return bucket{min(round(b.rows), mostRows), min(round(b.outputs), mostRows)}
}

// graph is a bucket's launches, and their capture once they have come twice in a row.
type graph struct {
	launches []launch
	captured *driver.Graph
}

// replay runs the recorded launches as one. The first time they run one by one, which does
// whatever setting up cuBLASLt would refuse to do during a capture.
func (r *runner) replay() error {
	g := r.graphs[r.bucket]
	if g == nil || !slices.Equal(g.launches, r.launches) {
		r.graphs[r.bucket] = &graph{launches: slices.Clone(r.launches)}
		return cmp.Or(g.drop(), r.issueAll())
	}
	if g.captured == nil {
		captured, err := driver.Capture(r.backend.stream, r.issueAll)
		if err != nil {
			return err
		}
		g.captured = &captured
	}
	return g.captured.Launch(r.backend.stream)
}

// drop may come while the graph runs: the driver lets it finish.
func (g *graph) drop() error {
	if g == nil || g.captured == nil {
		return nil
	}
	return g.captured.Destroy()
}

func (r *runner) dropGraphs() (err error) {
	for _, g := range r.graphs {
		err = cmp.Or(err, g.drop())
	}
	return err
}
