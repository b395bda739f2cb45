//go:build cuda

package cuda

import (
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// tile is the share of a product that one block computes, as the end of linear.cu lists them.
type tile struct {
	mostRows                int // that it is chosen for
	tokens, features, depth int
	threads, sharedKiB      int
}

// Up to 128 rows one tile spans them all, so each weight is read once.
var tiles = [...]tile{
	{8, 8, 64, 128, 128, 72},
	{16, 16, 64, 128, 128, 80},
	{32, 32, 128, 64, 128, 80},
	{64, 64, 128, 64, 128, 96},
	{256, 128, 128, 64, 256, 96},
	{1 << 62, 128, 256, 32, 256, 96},
}

// splitScratch is where the blocks that split one tile's inputs meet.
type splitScratch struct{ partials, arrivals address }

func (b *backend) makeSplitScratch() (err error) {
	blocks, sums := 0, 0 // a product is split only while all its blocks run at once
	for _, byTile := range b.kernels.linear {
		for i, k := range byTile {
			blocks, sums = max(blocks, k.slots), max(sums, k.slots*tiles[i].tokens*tiles[i].features)
		}
	}
	if b.splits.partials, err = b.allocate(4 * sums); err != nil {
		return err
	}
	b.splits.arrivals, err = b.allocateZeros(4 * blocks)
	return err
}

func (r *runner) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	m, rows := weights.(*matrix), out.Rows
	expect(in.Rows == rows && in.Width == m.cols && out.Width == m.outputs(), "a product's buffers must fit its matrix")
	y, x := view(out), viewOf(in, kernels.BF16)
	switch {
	case y.precise():
		r.product(y, asFloat, x, m, rows)
		if m.remainder != 0 {
			r.product(y, addedToFloat, x, &matrix{weights: m.remainder, rows: m.rows, cols: m.cols}, rows)
		}
	case r.backend.library.takes(m, rows):
		r.libraryProduct(y, x, m, rows)
	default:
		r.product(y, asBF16, x, m, rows)
	}
}

// The ways to store results, as in finish.cuh.
const (
	asBF16 = iota
	asFloat
	addedToFloat
)

func (r *runner) product(y activations, how uint64, x activations, m *matrix, rows int) {
	chosen := slices.IndexFunc(tiles[:], func(t tile) bool { return rows <= t.mostRows })
	t, k := tiles[chosen], r.backend.kernels.linear[m.format][chosen]
	features := padded(m.rows)
	blocks := ceilDiv(rows, t.tokens) * ceilDiv(features, t.features)
	const leastStages = 4 // in a split: fewer would not fill its pipeline
	splits := max(min(k.slots/max(blocks, 1), x.stride/t.depth/leastStages), 1)
	r.record(k.over(blocks, splits).with(
		y.address, integer(y.stride), how, m.scales, m.bias, uint64(m.activation),
		x.address, m.weights, integer(rows), integer(features), integer(x.stride), r.backend.splits.partials, r.backend.splits.arrivals,
	), work{bytes: features*m.rowBytes() + rows*(x.rowBytes()+y.rowBytes()), operations: 2 * rows * m.rows * m.cols})
}
