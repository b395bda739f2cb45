package ptxsim

import (
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/penstock-llm/penstock/internal/floats"
)

func tensorRules() []rule {
	rules := []rule{
		{`mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32`, multiplyMatrices(unpackBF16)},
		{`mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32`, multiplyMatrices(unpackF16)},
		{`mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32`, multiplyMatrices(unpackE4M3(0), unpackE4M3(16))},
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
		for lane := range 8 * count {
			w.noteRead(lane, addresses[lane], 16, w.stamp(int(wholeWarp)))
		}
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
func multiplyMatrices(unpackers ...unpacker) form {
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
		upper, lower, columns := &w.block.tiles[0], &w.block.tiles[1], &w.block.tiles[2]
		for _, unpack := range unpackers {
			unpack(upper, lanes[uint32](w, a[0]), lanes[uint32](w, a[2]))
			unpack(lower, lanes[uint32](w, a[1]), lanes[uint32](w, a[3]))
			unpack(columns, lanes[uint32](w, b[0]), lanes[uint32](w, b[1]))
			accumulate(&sums, upper, lower, columns)
		}
		for i := range sums {
			*lanes[float32](w, d[i]) = sums[i]
		}
	}}
}

// accumulate adds to the four sums of lane 4r+c: rows r and r+8, each by columns 2c and 2c+1.
func accumulate(sums *[4][warpSize]float32, upper, lower, columns *tile) {
	for lane := range uint(warpSize) {
		a0, a1, b0, b1 := &upper[lane/4], &lower[lane/4], &columns[lane%4*2], &columns[lane%4*2+1]
		sums[0][lane] += dot(a0, b0)
		sums[1][lane] += dot(a0, b1)
		sums[2][lane] += dot(a1, b0)
		sums[3][lane] += dot(a1, b1)
	}
}

func dot(a, b *[16]float32) float32 {
	return (a[0]*b[0] + a[1]*b[1] + a[2]*b[2] + a[3]*b[3]) + (a[4]*b[4] + a[5]*b[5] + a[6]*b[6] + a[7]*b[7]) +
		((a[8]*b[8] + a[9]*b[9] + a[10]*b[10] + a[11]*b[11]) + (a[12]*b[12] + a[13]*b[13] + a[14]*b[14] + a[15]*b[15]))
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
		// The same fields as a half's, but for an exponent that is biased by 8 less, and no infinities.
		if values[bits] = floats.FromF16(uint16(bits&0x80<<8|bits&0x7f<<7)) * 0x1p8; bits&0x7f == 0x7f {
			values[bits] = float32(math.NaN())
		}
	}
	return func(t *tile, low, high *[warpSize]uint32) {
		for lane := range uint(warpSize) {
			q, x, y := t.quarter(lane), low[lane]>>shift, high[lane]>>shift
			q[0], q[1], q[2], q[3] = values[uint8(x)], values[uint8(x>>8)], values[uint8(y)], values[uint8(y>>8)]
		}
	}
}
