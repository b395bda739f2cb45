package checkpoint

import (
	"encoding/binary"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// Every layout packs 4-bit fields eight to a little-endian word, lowest first.
func nibble(words []byte, word, field int) byte { return words[4*word+field/2] >> (field % 2 * 4) & 15 }

// findCompressed reads compressed-tensors, which stores a row for each output, as [kernels.Tensor] does.
// Packed fields are offset by half their range. A word of zero points holds those of eight rows.
func (l *quantizedLayer) findCompressed() {
	const plain, packed, scales, zeros = "weight", "weight_packed", "weight_scale", "weight_zero_point"
	l.weights.skip(l.name, "weight_shape", "input_scale", "input_zero_point", "output_scale", "output_zero_point")
	groups, words := 1, l.describe(packed).Shape
	l.DType, l.storedGroup = kernels.I8, l.Cols
	switch {
	case words == nil:
		if l.describe(plain).DType == f8Type {
			l.DType = kernels.F8
		}
		l.copyCodes = copyRows(l.use(plain, []string{"I8", f8Type}, l.Rows, l.Cols), l.Cols, 0)
	case l.Format == kernels.Int4 && !slices.Equal(words, []int{l.Rows, ceilDiv(l.Cols, 4)}):
		groups = l.useGroups(scales, 1)
		l.copyCodes = copyRows(l.words(packed, l.Rows, ceilDiv(l.Cols, 8)), l.Cols/2, 0)
	default:
		l.copyCodes = copyRows(l.words(packed, l.Rows, ceilDiv(l.Cols, 4)), 4*ceilDiv(l.Cols, 4), 0x80)
	}

	if shape := l.describe(scales).Shape; len(shape) == 0 || slices.Equal(shape, []int{1}) || slices.Equal(shape, []int{1, 1}) {
		l.useScales(scales, 0, 0, shape...)
	} else {
		l.useScales(scales, groups, 1, l.Rows, groups)
	}

	if l.DType == kernels.U4 && (!l.symmetric || l.describe(zeros).DType == "I32") {
		points := l.words(zeros, ceilDiv(l.Rows, 8), groups)
		l.zero = func(row, group int) byte { return nibble(points, row/8*groups+group, row%8) }
	} else {
		l.skipZeros(zeros)
		l.zero = func(int, int) byte { return 8 }
	}
	l.checkOrder("weight_g_idx")
}

// copyRows takes rows of size bytes, and flips some bits of each byte.
func copyRows(src []byte, size int, flip byte) func(dst []byte, stride, first, count int) {
	return func(dst []byte, stride, first, count int) {
		for i := range count {
			row := dst[i*stride:][:size]
			copy(row, src[(first+i)*size:])
			for j := 0; flip != 0 && j < size; j++ {
				row[j] ^= flip
			}
		}
	}
}

// findTransposed reads what AWQ and GPTQ have in common: a row of scales and of zero points for
// each group, with a column for each output. field says where in its word an output's point is.
func (l *quantizedLayer) findTransposed(field [8]int) {
	groups, width := l.useGroups("scales", 0), ceilDiv(l.Rows, 8)
	l.useScales("scales", 1, l.Rows, groups, l.Rows)
	points := l.words("qzeros", groups, width)
	// GPTQ's first format stores each zero point minus one, modulo 16.
	l.zero = func(row, group int) byte {
		return (nibble(points, group*width+row/8, field[row%8]) + l.zeroOffset) & 15
	}
	l.skipZeros("bias")
}

// findGPTQ reads words that each hold eight inputs of one output.
func (l *quantizedLayer) findGPTQ() {
	l.findTransposed([8]int{0, 1, 2, 3, 4, 5, 6, 7})
	// Some symmetric checkpoints claim the first format, yet store their zero point of 8 as it is.
	if l.holdsOnly("qzeros", 0x88) {
		l.zeroOffset = 0
	}
	codes := l.words("qweight", l.Cols/8, l.Rows)
	l.copyCodes = func(dst []byte, stride, first, count int) {
		copyColumns(dst, stride, count, codes[4*first:], 1, l.Rows, l.Cols/8, 4)
	}
	l.checkOrder("g_idx")
}

// findAWQ reads words that each hold one input of eight outputs, the even ones first.
func (l *quantizedLayer) findAWQ() {
	field, width := [8]int{0, 4, 1, 5, 2, 6, 3, 7}, ceilDiv(l.Rows, 8)
	l.findTransposed(field)
	codes := l.words("qweight", l.Cols, width)
	l.copyCodes = func(dst []byte, stride, first, count int) {
		const band = 32 // inputs at a time, so that their cache lines serve the next outputs too
		for top := 0; top < l.Cols; top += band {
			for word := first / 8; 8*word < first+count; word++ {
				for input := top; input < top+band; input += 8 {
					var square [8]uint32
					for i := range square {
						square[i] = binary.LittleEndian.Uint32(codes[4*((input+i)*width+word):])
					}
					transposeNibbles(&square)
					for row := max(8*word, first); row < min(8*word+8, first+count); row++ {
						binary.LittleEndian.PutUint32(dst[(row-first)*stride+input/2:], square[field[row&7]])
					}
				}
			}
		}
	}
}

// transposeNibbles transposes 8 × 8 fields by swapping the off-diagonal blocks: 4 × 4, then 2 × 2, then 1 × 1.
func transposeNibbles(square *[8]uint32) {
	swap := func(i, j, shift int, mask uint32) {
		differences := (square[i]>>shift ^ square[j]) & mask
		square[i], square[j] = square[i]^differences<<shift, square[j]^differences
	}
	for i := range 4 {
		swap(i, i+4, 16, 0x0000ffff)
	}
	for _, i := range [...]int{0, 1, 4, 5} {
		swap(i, i+2, 8, 0x00ff00ff)
	}
	for i := 0; i < 8; i += 2 {
		swap(i, i+1, 4, 0x0f0f0f0f)
	}
}
