//go:build cuda

package cuda

import (
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// tile is the share of a product that one block computes, as the end of linear.cuh lists them.
type tile struct {
	mostRows           int // that it is chosen for
	tokens, features   int
	threads, sharedKiB int
	leastInputs        int // of a split: fewer would not fill its pipeline. Zero never splits.
}

// splits is how many ways a product's inputs are split, to fill the chip with too few blocks.
func (t tile) splits(k *kernel, blocks, inputs int) int {
	if t.leastInputs == 0 {
		return 1
	}
	return max(min(k.slots/max(blocks, 1), inputs/t.leastInputs), 1)
}

// Up to 128 rows one tile spans them all, so each weight is read once.
var tiles = [...]tile{
	{8, 8, 64, 128, 72, 512},
	{16, 16, 64, 128, 80, 512},
	{32, 32, 128, 128, 80, 512},
	{64, 64, 128, 128, 96, 512},
	{256, 128, 128, 256, 96, 512},
	{1 << 62, 128, 256, 256, 96, 256},
}

// linearNames are the formats as in the kernels' names.
func (c card) linearNames() []string {
	names := []string{kernels.AsStored: "bf16", kernels.Int8: "int8", kernels.FP8: "fp8", kernels.Int4: "int4"}
	if !c.hasFP8() {
		names[kernels.FP8] = "fp8_widened"
	}
	return names
}

func (c card) hasFP8() bool { return c.major > 8 || c.minor >= 9 }

func (b *backend) quantizesInputs(m *matrix) bool { return m.format == kernels.FP8 && b.card.hasFP8() }

// splitScratch is where the blocks that split one tile's inputs meet.
type splitScratch struct{ partials, arrivals address }

func (b *backend) makeSplitScratch() (err error) {
	blocks, sums := 0, 0 // a product is split only while all its blocks run at once
	fit := func(byTile []*kernel, tiles []tile) {
		for i, k := range byTile {
			if t := tiles[i]; t.leastInputs > 0 {
				blocks, sums = max(blocks, k.slots), max(sums, k.slots*t.tokens*t.features)
			}
		}
	}
	for format := range formats {
		fit(b.kernels.linear[format], tiles[:])
		fit(b.kernels.experts[format], expertTiles[:])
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
	if r.backend.quantizesInputs(m) {
		x = r.quantize(x, rows)
	}
	if y.precise() {
		r.product(y, asFloat, x, m, rows)
		if m.remainder != 0 {
			r.product(y, addedToFloat, x, &matrix{weights: m.remainder, rows: m.rows, cols: m.cols}, rows)
		}
	} else if !r.tryLibrary(y, x, m, rows) {
		r.product(y, asBF16, x, m, rows)
	}
}

func quantizedBytes(rows, stride int) int { return rows * (stride + 4) }

// quantize rounds a product's inputs to FP8. A norm that has just made them does so on the way.
func (r *runner) quantize(x activations, rows int) activations {
	r.fail(r.backend.fit(&r.quantized, quantizedBytes(rows, x.stride)))
	codes := activations{address: r.quantized.address, stride: x.stride, dtype: kernels.F8, scales: r.quantized.address + address(rows*x.stride)}

	k := &r.backend.kernels
	if last := len(r.launches) - 1; last >= 0 {
		if l := &r.launches[last]; l.kernel == k.addNorm && l.arguments[0] == x.address && l.grid[0] == rows {
			l.arguments[l.count-2], l.arguments[l.count-1] = codes.address, codes.scales
			return codes
		}
	}
	r.record(k.quantizeInputs.over(rows, 1).fewerThreads(x.stride/8).with(codes.address, codes.scales, x.address, integer(x.stride)),
		work{bytes: rows * (x.rowBytes() + codes.rowBytes())})
	return codes
}

// The ways to store results, as in finish.cuh.
const (
	asBF16 = iota
	asFloat
	addedToFloat
)

func (r *runner) product(y activations, how uint64, x activations, m *matrix, rows int) {
	byTile := r.backend.kernels.linear[m.format]
	chosen := min(slices.IndexFunc(tiles[:], func(t tile) bool { return rows <= t.mostRows }), len(byTile)-1)
	t, k := tiles[chosen], byTile[chosen]
	features := padded(m.rows)
	blocks := ceilDiv(rows, t.tokens) * ceilDiv(features, t.features)
	r.record(k.over(blocks, t.splits(k, blocks, x.stride)).with(
		y.address, integer(y.stride), how, m.scales, x.scales, m.bias, uint64(m.activation), x.address, m.weights, m.groups, m.groupShift(),
		integer(rows), integer(features), integer(x.stride), r.backend.splits.partials, r.backend.splits.arrivals,
	), work{bytes: features*(m.rowBytes()+m.groupBytes()) + rows*(x.rowBytes()+y.rowBytes()), operations: 2 * rows * m.rows * m.cols})
}
