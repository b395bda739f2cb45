//go:build cuda

package cuda

import (
	"errors"
	"math"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/cublaslt"
)

// cublasLt is NVIDIA's optional library. For large matmuls it uses tensor instructions that our kernels don't.
type cublasLt struct {
	*cublaslt.Library
	workspace address
	refused   map[shape]bool // shapes that it had no algorithm for, which are logged once
}

func (b *backend) openCuBLASLt() error {
	opened, err := cublaslt.Open()
	if errors.Is(err, cublaslt.ErrAbsent) {
		if b.gpu.needsCuBLASLt() {
			b.options.Logger.Warn("without cuBLASLt, long prompts are slower on this GPU; install libcublasLt, or use the full image",
				"device", b.name(), "cause", err)
		}
		return nil
	} else if err != nil {
		return err
	}
	b.own(opened.Close)
	b.cublasLt = &cublasLt{Library: opened, refused: map[shape]bool{}}
	b.cublasLt.workspace, err = b.allocate(cublaslt.WorkspaceBytes)
	return err
}

// cublasLtSupports excludes float32 outputs, and int8 inputs, since cuBLASLt has no per-group scales.
func (b *backend) cublasLtSupports(p problem) bool {
	return b.cublasLt != nil && !p.precise && p.arithmetic != kernels.InInt8
}

// needsCuBLASLt says that the GPU's fastest tensor instructions are not those of our kernels.
func (c deviceProperties) needsCuBLASLt() bool { return c.major == 9 || c.major == 10 }

// cublasLtMinRows is the fewest rows for which cuBLASLt should beat our kernels. Each is the start of a row bucket.
func (c deviceProperties) cublasLtMinRows(p problem) int {
	switch {
	case c.needsCuBLASLt() && p.unpacks():
		return 769
	case c.needsCuBLASLt():
		return 65
	case p.unpacks():
		return math.MaxInt
	}
	return 129
}

// unpacks says that cuBLASLt needs a copy of the weights in BF16.
func (p problem) unpacks() bool {
	return p.format != kernels.AsStored && p.arithmetic == kernels.InBF16
}

func (p problem) unpackedBytes() int {
	if !p.unpacks() {
		return 0
	}
	return 2 * padded(p.rows) * padded(p.cols)
}

// gateUpBytes is the scratch size for a gated matmul's raw output, which is twice as wide as its result.
// Any other matmul writes to the result's buffer, and its epilogue works in place.
func (p problem) gateUpBytes(rows int) int {
	if !p.activation.Gated() {
		return 0
	}
	return 2 * rows * padded(p.rows)
}

func (p problem) cublasLtShape(rows int) cublaslt.Shape {
	return cublaslt.Shape{Rows: rows, Outputs: padded(p.rows), Inputs: padded(p.cols), FP8: p.arithmetic == kernels.InFP8}
}

// cublasLtMatmul records a cuBLASLt call and its epilogue. It returns false if cuBLASLt has no algorithm for the shape.
func (r *runner) cublasLtMatmul(y, x activations, m *matrix, rows int, p problem, choice cublaslt.Choice) bool {
	b, features := r.backend, padded(m.rows)
	matmul, err := b.cublasLt.Prepare(p.cublasLtShape(rows), choice)
	if err != nil {
		if !errors.Is(err, cublaslt.ErrNoAlgorithm) {
			r.fail(err)
		} else if !b.cublasLt.refused[p.shape] {
			b.cublasLt.refused[p.shape] = true
			b.options.Logger.Warn("our own kernels take a product that cuBLASLt refuses", "device", b.name(), "cause", err)
		}
		return false
	}
	weights, raw := m.weights, y.address
	if p.unpacks() {
		weights = r.unpack(m, p)
	}
	if bytes := p.gateUpBytes(rows); bytes > 0 {
		r.fail(b.growScratch(&b.scratch.gated, bytes))
		raw = b.scratch.gated.address
	}
	r.record(launch{matmul: matmul}.with(raw, x.address, weights),
		work{bytes: (features+rows)*x.rowBytes() + 2*rows*features, operations: 2 * rows * features * x.stride})

	s := scaling{m.scales, x.scales, m.bias}
	if s == (scaling{}) && m.activation == kernels.Identity {
		return true
	}
	r.record(b.kernels.epilogue.byColumns(rows, y.stride).with(
		y.address, integer(y.stride), s.scales, s.tokenScales, s.bias, uint64(m.activation), raw, integer(features),
	).withoutCodes(), work{bytes: rows * (2*features + y.rowBytes())})
	r.latest = producer{out: y.address, rows: rows, byColumns: true}
	if m.activation == kernels.Identity {
		r.latest.scaling = s
	}
	return true
}

// unpack records a launch that converts the weights to BF16 in scratch memory, and returns their address.
func (r *runner) unpack(m *matrix, p problem) address {
	b, chunks := r.backend, m.rowBytes()/16
	r.fail(b.growScratch(&b.scratch.unpacked, p.unpackedBytes()))
	k, arguments := b.kernels.unpack[m.format], []uint64{b.scratch.unpacked.address, m.weights, integer(chunks)}
	if m.format == kernels.Int4 {
		arguments = append(arguments, m.groups, m.groupShift())
	}
	r.record(k.over(padded(m.rows), ceilDiv(chunks, k.threads)).fewerThreads(chunks).with(arguments...),
		work{bytes: padded(m.rows)*m.rowBytes() + p.unpackedBytes()})
	return b.scratch.unpacked.address
}
