//go:build cuda

package cuda

import (
	"math/bits"

	"github.com/penstock-llm/penstock/kernels"
)

// producer describes the latest launch, if it can round the buffer that it writes: see codes.cuh.
// Each operation is recorded whole, and the next one then edits that launch to save one of its own.
type producer struct {
	out  address
	rows int
	// int8Only says that no block sees a whole row, as FP8's scale needs. byColumns says that several
	// blocks share a row, but that one could take it all.
	int8Only, byColumns bool
	// scaling, unless zero, is all that the launch does.
	scaling scaling
}

// scaling is what raw matmuls still need, as in epilogue.cuh. Each part may be zero, for none.
type scaling struct{ scales, tokenScales, bias address }

func (r *runner) justWrote(x activations, rows int) bool {
	return r.latest.out == x.address && r.latest.rows == rows
}

// takeScaling removes the latest launch if it only scales x, which the caller must then do as it reads.
func (r *runner) takeScaling(x activations, rows int) scaling {
	taken := r.latest.scaling
	if !r.justWrote(x, rows) || taken == (scaling{}) {
		return scaling{}
	}
	r.launches = r.launches[:len(r.launches)-1]
	r.flight.runs = r.flight.runs[:min(len(r.flight.runs), len(r.launches))]
	return taken
}

// withoutCodes adds the arguments of codes.cuh's Codes, for quantizeInputs to fill in.
func (l launch) withoutCodes() launch {
	l.count += 3
	return l
}

// codesBytes is the room for rounded inputs and their scales.
func (p problem) codesBytes(rows int) int {
	if p.arithmetic == kernels.InBF16 {
		return 0
	}
	return rows*padded(p.cols) + 4*padded(rows)*ceilDiv(padded(p.cols), p.format.InputGroup())
}

// quantizeInputs puts a matmul's inputs into its arithmetic, by the launch that made them if that can.
func (r *runner) quantizeInputs(x activations, rows int, p problem) activations {
	if p.arithmetic == kernels.InBF16 {
		return x
	}
	// One launch may read a matmul's codes or scales while it writes the next one's, so they take turns.
	r.turn = 1 - r.turn
	buffer := &r.backend.scratch.codes[r.turn]
	r.fail(r.backend.growScratch(buffer, p.codesBytes(rows)))
	codes := activations{address: buffer.address, stride: x.stride, dtype: kernels.F8, scales: buffer.address + address(rows*x.stride)}
	groupShift := 0
	if p.arithmetic == kernels.InInt8 {
		codes.dtype, groupShift = kernels.I8, bits.TrailingZeros(uint(p.format.InputGroup()))
	}

	if !r.justWrote(x, rows) || r.latest.int8Only && codes.dtype != kernels.I8 {
		r.record(r.backend.kernels.quantizeInputs.over(rows, 1).fewerThreads(x.stride/8).with(x.address, integer(x.stride)).withoutCodes(),
			work{bytes: rows * (x.rowBytes() + codes.rowBytes())})
	}
	l := &r.launches[len(r.launches)-1]
	copy(l.arguments[l.count-3:], []uint64{codes.address, codes.scales, integer(groupShift)})
	if r.latest.byColumns {
		l.grid[1], l.threads = 1, min(l.kernel.threads, roundUp(x.stride/8, 32))
	}
	return codes
}
