//go:build cuda

package cuda

import (
	"math/bits"

	"github.com/penstock-llm/penstock/kernels"
)

// producer describes the latest launch, if it can also quantize the buffer that it writes: see codes.cuh.
// Each operation is recorded unfused. The next one may then edit that launch instead of adding its own.
type producer struct {
	out  address
	rows int
	// int8Only says that no block sees a whole row, which FP8's per-row scale would need.
	int8Only bool
	// byColumns says that the grid splits each row among blocks, but can be changed to a block per row.
	byColumns bool
	// scaling is set if the launch does nothing but apply it.
	scaling scaling
}

// scaling is the scales and bias that a matmul's raw output still needs: see epilogue.cuh. A zero address is none.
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
	r.pass.runs = r.pass.runs[:min(len(r.pass.runs), len(r.launches))]
	return taken
}

// withoutCodes adds the arguments of codes.cuh's Codes, for quantizeInputs to fill in.
func (l launch) withoutCodes() launch {
	l.count += 3
	return l
}

// codesBytes is the size of the quantized inputs and their scales.
func (p problem) codesBytes(rows int) int {
	if p.arithmetic == kernels.InBF16 {
		return 0
	}
	return rows*padded(p.cols) + 4*padded(rows)*ceilDiv(padded(p.cols), p.format.InputGroup())
}

// quantizeInputs converts a matmul's inputs to its 8-bit type. It fuses that into the launch that wrote them, if it can.
func (r *runner) quantizeInputs(x activations, rows int, p problem) activations {
	if p.arithmetic == kernels.InBF16 {
		return x
	}
	// One launch may read a matmul's codes or scales while it writes the next one's, so two buffers alternate.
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
