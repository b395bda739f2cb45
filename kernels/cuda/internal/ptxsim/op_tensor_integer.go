package ptxsim

import (
	"math"
	"slices"
)

// byteRows views a register of an 8-bit mma. Lane 4r+c has four numbers of row r of A, or of column r of B.
func byteRows(w *warp, o operand) *[8][16]int8 { return (*[8][16]int8)(w.pointer(o)) }

// rowPairs is A by its columns. Row r+8 lies 32 bits above row r in one number, so that one multiply serves both.
type rowPairs [32][8]int64

// multiplyIntegers is D = A B + C, for 16 rows, 8 columns and 32 of K.
func multiplyIntegers(saturating bool) form {
	return form{slices.Repeat([]int{32}, 14), func(w *warp, in *instruction) {
		if !w.gatherAll() {
			return
		}
		w.block.counters.TensorInstructions++
		d, a, b, c := in.operands[0:4], in.operands[4:8], in.operands[8:10], in.operands[10:14]
		var pairs rowPairs
		for half := range 2 {
			upper, lower, columns := byteRows(w, a[2*half]), byteRows(w, a[2*half+1]), (*[16][8]int64)(pairs[16*half:])
			for r := range upper {
				for k := range columns {
					columns[k][r] = int64(upper[r][k]) + int64(lower[r][k])<<32
				}
			}
		}
		var sums [4][warpSize]int32
		var products [8]int64
		for column := range uint(8) {
			// A small batch pads B with columns that are all alike.
			if column == 0 || !repeats(lanes[uint32](w, b[0]), column) || !repeats(lanes[uint32](w, b[1]), column) {
				pairs.times(&byteRows(w, b[0])[column], &byteRows(w, b[1])[column], &products)
			}
			for r, both := range products {
				lane := 4*uint(r) + column/2
				sums[column%2][lane], sums[column%2+2][lane] = int32(both), int32((both+1<<31)>>32)
			}
		}
		for i := range sums {
			addIntegers(&sums[i], lanes[int32](w, c[i]), saturating)
		}
		for i := range sums {
			*lanes[int32](w, d[i]) = sums[i]
		}
	}}
}

func (p *rowPairs) times(first, second *[16]int8, products *[8]int64) {
	var p0, p1, p2, p3, p4, p5, p6, p7 int64 // separate, so that they stay in registers
	for k := range first {
		x, y, a, b := int64(first[k]), int64(second[k]), &p[k], &p[k+16]
		p0, p1, p2, p3 = p0+a[0]*x+b[0]*y, p1+a[1]*x+b[1]*y, p2+a[2]*x+b[2]*y, p3+a[3]*x+b[3]*y
		p4, p5, p6, p7 = p4+a[4]*x+b[4]*y, p5+a[5]*x+b[5]*y, p6+a[6]*x+b[6]*y, p7+a[7]*x+b[7]*y
	}
	*products = [8]int64{p0, p1, p2, p3, p4, p5, p6, p7}
}

func addIntegers(sums, addends *[warpSize]int32, saturating bool) {
	for lane, addend := range addends {
		sum := int64(sums[lane]) + int64(addend)
		if saturating {
			sum = min(max(sum, math.MinInt32), math.MaxInt32)
		}
		sums[lane] = int32(sum)
	}
}
