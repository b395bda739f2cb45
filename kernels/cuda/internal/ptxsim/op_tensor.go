package ptxsim

import (
	"slices"
	"strconv"
	"sync"

	"github.com/penstock-llm/penstock/internal/base/floats"
)

func tensorRules() []rule {
	rules := []rule{
		{`mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32`, multiplyMatrices(halfPrecision, unpackBF16)},
		{`mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32`, multiplyMatrices(halfPrecision, unpackF16)},
		{`mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32`, multiplyMatrices(FP8Precision, unpackE4M3(0), unpackE4M3(16))},
		{`mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32`, multiplyIntegers(false)},
		{`mma.sync.aligned.m16n8k32.row.col(.satfinite.s32.s8.s8.s32|.s32.s8.s8.s32.satfinite)`, multiplyIntegers(true)},
	}
	for _, count := range []int{2, 4} {
		x, bits := ".x"+strconv.Itoa(count), append(slices.Repeat([]int{32}, count), anyBits)
		rules = append(rules,
			rule{`ldmatrix.sync.aligned(.m8n8` + x + `|` + x + `.m8n8).shared.b16`, form{bits, loadMatrices(false)}},
			rule{`ldmatrix.sync.aligned(.m8n8` + x + `.trans|` + x + `.trans.m8n8).shared.b16`, form{bits, loadMatrices(true)}})
	}
	return rules
}

// loadMatrices reads 8x8 matrices of 16-bit numbers. Eight lanes give the addresses of each one's rows,
// and lane 4r+c receives columns 2c and 2c+1 of row r.
func loadMatrices(transposed bool) func(*warp, *instruction) {
	return func(w *warp, in *instruction) {
		if !w.gatherAll() {
			return
		}
		var at places
		var addresses [warpSize]uint32
		count := len(in.operands) - 1
		rows := allLanes >> (warpSize - 8*count)
		w.locateShared(&at, &addresses, in.operands[count], rows, 16, &w.block.counters.BankConflicts.LoadMatrix)
		w.noteReads(&addresses, rows, 16, true)
		for i, o := range in.operands[:count] {
			d := (*[8][8]uint16)(w.pointer(o))
			for r, p := range at[8*i:][:8] {
				row := (*[8]uint16)(p)
				if !transposed {
					d[r] = *row
					continue
				}
				for c, value := range row {
					d[c][r] = value
				}
			}
		}
	}
}

// tile is eight rows of A, or the eight columns of B, each with 16 numbers along K.
// A pair of registers holds one: lane 4r+c has two numbers of row r in each.
type tile [8][16]float32

// unpacker widens two numbers from each lane of a pair of registers. It may put a row's numbers in any order,
// since A and B get the same.
type unpacker func(t *tile, low, high *[warpSize]uint32)

// multiplyMatrices is D = A B + C, for 16 rows and 8 columns. Each unpacker covers 16 of K.
func multiplyMatrices(precision Precision, unpackers ...unpacker) form {
	return form{slices.Repeat([]int{32}, 14), func(w *warp, in *instruction) {
		if !w.gatherAll() {
			return
		}
		w.block.counters.TensorInstructions++
		d, a, b, c := in.operands[0:4], in.operands[4:8], in.operands[8:10], in.operands[10:14]
		var sums [4][warpSize]float32
		for i := range sums {
			sums[i] = *lanes[float32](w, c[i])
		}
		low, high := lanes[uint32](w, b[0]), lanes[uint32](w, b[1])
		upper, lower, columns := &w.block.tiles[0], &w.block.tiles[1], &w.block.tiles[2]
		for _, unpack := range unpackers {
			unpack(upper, lanes[uint32](w, a[0]), lanes[uint32](w, a[2]))
			unpack(lower, lanes[uint32](w, a[1]), lanes[uint32](w, a[3]))
			unpack(columns, low, high)
			if w.block.launch.Truncating {
				precision.addTruncated(&sums, upper, lower, columns)
				continue
			}
			var above, below [8]float32
			for column := range uint(8) {
				// A small batch pads B with columns that are all alike.
				if column == 0 || !repeats(low, column) || !repeats(high, column) {
					upper.times(&columns[column], &above)
					lower.times(&columns[column], &below)
				}
				// Lane 4r+c has the sums of rows r and r+8, each for columns 2c and 2c+1.
				for r := range uint(8) {
					sums[column%2][4*r+column/2] += above[r]
					sums[column%2+2][4*r+column/2] += below[r]
				}
			}
		}
		for i := range sums {
			*lanes[float32](w, d[i]) = sums[i]
		}
	}}
}

// repeats reports whether a register's share of a column is the same as that of the column before.
func repeats(register *[warpSize]uint32, column uint) bool {
	return *(*[4]uint32)(register[4*column:]) == *(*[4]uint32)(register[4*column-4:])
}

func (t *tile) times(column *[16]float32, products *[8]float32) {
	var p0, p1, p2, p3, p4, p5, p6, p7 float32 // separate, so that they stay in registers
	for k, b := range column {
		p0, p1, p2, p3 = p0+t[0][k]*b, p1+t[1][k]*b, p2+t[2][k]*b, p3+t[3][k]*b
		p4, p5, p6, p7 = p4+t[4][k]*b, p5+t[5][k]*b, p6+t[6][k]*b, p7+t[7][k]*b
	}
	*products = [8]float32{p0, p1, p2, p3, p4, p5, p6, p7}
}

func (t *tile) quarter(lane uint) *[4]float32 { return (*[4]float32)(t[lane/4][lane%4*4:]) }

func unpackBF16(t *tile, low, high *[warpSize]uint32) {
	for lane := range uint(warpSize) {
		q, x, y := t.quarter(lane), low[lane], high[lane]
		q[0], q[1], q[2], q[3] = fromBF16(uint16(x)), fromBF16(uint16(x>>16)), fromBF16(uint16(y)), fromBF16(uint16(y>>16))
	}
}

var f16Values = sync.OnceValue(func() *[1 << 16]float32 {
	var values [1 << 16]float32
	for bits := range values {
		values[bits] = floats.FromF16(uint16(bits))
	}
	return &values
})

func unpackF16(t *tile, low, high *[warpSize]uint32) {
	values := f16Values()
	for lane := range uint(warpSize) {
		q, x, y := t.quarter(lane), low[lane], high[lane]
		q[0], q[1], q[2], q[3] = values[uint16(x)], values[x>>16], values[uint16(y)], values[y>>16]
	}
}

// unpackE4M3 takes two of each register's four numbers, from the given bit on.
func unpackE4M3(shift int) unpacker {
	var values [256]float32
	for bits := range values {
		values[bits] = floats.FromF8(uint8(bits))
	}
	return func(t *tile, low, high *[warpSize]uint32) {
		for lane := range uint(warpSize) {
			q, x, y := t.quarter(lane), low[lane]>>shift, high[lane]>>shift
			q[0], q[1], q[2], q[3] = values[uint8(x)], values[uint8(x>>8)], values[uint8(y)], values[uint8(y>>8)]
		}
	}
}
