//go:build cuda

package cuda

import (
	"fmt"

	"github.com/penstock-llm/penstock/kernels"
)

// tile is the part of a matmul's output that one thread block computes.
type tile struct {
	maxRows            int // the largest batch for which it is the default
	tokens, features   int
	threads, sharedKiB int
	minInputs          int // of a split-K slice: fewer would not fill the pipeline. Zero never splits.
}

// These must match the tiles at the end of linear.cuh and integers.cuh. One tile covers a batch of up
// to 128 rows, so each weight is read once.
var (
	floatTiles = []tile{
		{8, 8, 64, 128, 72, 512},
		{16, 16, 64, 128, 80, 512},
		{32, 32, 128, 128, 80, 512},
		{64, 64, 128, 128, 96, 512},
		{256, 128, 128, 256, 96, 512},
		{1 << 62, 128, 256, 256, 96, 256},
	}
	integerTiles = []tile{
		{16, 16, 64, 128, 48, 512},
		{32, 32, 128, 128, 84, 512},
		{64, 64, 128, 128, 98, 512},
		{256, 128, 128, 256, 98, 512},
		{1 << 62, 128, 256, 256, 98, 512},
	}
)

// family is the matmul kernels of one file, which differ only in their tiles.
type family struct {
	format     kernels.Format
	arithmetic kernels.Arithmetic
	group      int // of 4-bit weights in int8
}

func (c deviceProperties) families() (all []family) {
	for format := range kernels.Format(formats) {
		for _, arithmetic := range c.arithmetics()[format] {
			if format == kernels.Int4 && arithmetic == kernels.InInt8 {
				all = append(all, family{format, arithmetic, 32}, family{format, arithmetic, 64}, family{format, arithmetic, 128})
			} else {
				all = append(all, family{format, arithmetic, 0})
			}
		}
	}
	return all
}

func (f family) source() (file string, tiles []tile) {
	narrow := floatTiles[:len(floatTiles)-1]
	switch {
	case f.group > 0:
		return fmt.Sprint("linear_w4a8_g", f.group), integerTiles
	case f.arithmetic == kernels.InInt8:
		return "linear_w8a8", integerTiles
	case f.arithmetic == kernels.InFP8:
		return "linear_fp8", narrow
	case f.format == kernels.FP8:
		return "linear_fp8_widened", floatTiles
	case f.format == kernels.Int8:
		return "linear_int8", floatTiles
	case f.format == kernels.Int4:
		return "linear_int4", narrow
	}
	return "linear_bf16", floatTiles
}

// blocks is how many tiles cover a matmul.
func (k *kernel) blocks(rows, features int) int {
	return ceilDiv(rows, k.tile.tokens) * ceilDiv(features, k.tile.features)
}

// splitsToFill is the number of split-K slices that fills the GPU when a matmul has too few blocks.
func (k *kernel) splitsToFill(blocks, inputs int) int {
	if k.tile.minInputs == 0 {
		return 1
	}
	return max(min(k.slots/max(blocks, 1), inputs/k.tile.minInputs), 1)
}

// splitWaves bounds the blocks of a split-K matmul. A wave is as many blocks as run at once.
const splitWaves = 2

// maxSplits is the most slices that fit the scratch memory, while each has at least one pipeline stage of inputs.
func (k *kernel) maxSplits(blocks, inputs int) int {
	return max(min(splitWaves*k.slots/blocks, inputs/256), 1)
}

// splitKScratch holds each slice's partial sums, and for each tile a count of the slices that have finished.
type splitKScratch struct {
	partials, arrivals address
	tiles              int // the length of arrivals
}

func (b *backend) makeSplitKScratch() (err error) {
	s, sums := &b.splits, 0
	for _, k := range b.kernels.tiled {
		if k.tile.minInputs > 0 {
			s.tiles, sums = max(s.tiles, splitWaves*k.slots), max(sums, splitWaves*k.slots*k.tile.tokens*k.tile.features)
		}
	}
	if s.partials, err = b.allocate(4 * sums); err != nil {
		return err
	}
	s.arrivals, err = b.allocateZeros(4 * s.tiles)
	return err
}
