//go:build cuda

package cuda

import (
	"errors"
	"math"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/cublaslt"
)

// library is cuBLASLt, which has instructions for large products that our kernels do without.
type library struct {
	*cublaslt.Library
	leastRows [formats]int // of the products that it takes
	workspace address
	// Each of these holds scratchBytes of BF16: integer weights unpacked, and products not yet finished.
	unpacked, products address
	scratchBytes       int
}

// chunkFeatures divides the features of each chunk of a product, so that cuBLASLt's tiles are whole.
const chunkFeatures = 256

func (b *backend) openLibrary() error {
	opened, err := cublaslt.Open()
	if errors.Is(err, cublaslt.ErrAbsent) {
		return nil
	} else if err != nil {
		return err
	}
	b.own(opened.Close)
	l := &library{Library: opened, scratchBytes: 128 << 20}
	l.leastRows = b.card.libraryRows()
	if l.workspace, err = b.allocate(cublaslt.WorkspaceBytes + 2*l.scratchBytes); err != nil {
		return err
	}
	l.unpacked = l.workspace + cublaslt.WorkspaceBytes
	l.products = l.unpacked + address(l.scratchBytes)
	b.library = l
	return nil
}

// libraryRows is the fewest rows of a product for which cuBLASLt should beat our kernels.
func (c card) libraryRows() [formats]int {
	const never = math.MaxInt
	switch {
	case c.major == 9 || c.major == 10:
		// It has faster tensor instructions here, which even repay a pass to unpack the weights,
		// while the FP8 instruction of our kernels is emulated.
		return [formats]int{kernels.AsStored: 65, kernels.Int8: 768, kernels.FP8: 65, kernels.Int4: 768}
	case c.hasFP8():
		return [formats]int{kernels.AsStored: 129, kernels.Int8: never, kernels.FP8: 129, kernels.Int4: never}
	}
	return [formats]int{kernels.AsStored: 129, kernels.Int8: never, kernels.FP8: never, kernels.Int4: never}
}

// tryLibrary records a product by cuBLASLt, unless that is absent, slower, or has no algorithm for it.
func (r *runner) tryLibrary(out, in activations, m *matrix, rows int) bool {
	if l := r.backend.library; l == nil || rows < l.leastRows[m.format] || l.mostFeatures(m, rows) == 0 {
		return false
	}
	launches, runs := r.launches, r.flight.runs
	if !r.libraryProduct(out, in, m, rows) {
		r.launches, r.flight.runs = launches, runs
		return false
	}
	return true
}

// mostFeatures is how many rows of weights the scratch memory has room for.
func (l *library) mostFeatures(m *matrix, rows int) int {
	return l.scratchBytes / 2 / max(rows, padded(m.cols)) / chunkFeatures * chunkFeatures
}

func (r *runner) libraryProduct(out, in activations, m *matrix, rows int) bool {
	l, k, features := r.backend.library, &r.backend.kernels, padded(m.rows)
	if m.format == kernels.AsStored && m.bias == 0 && m.activation == kernels.Identity {
		return r.recordProduct(out.address, in, m.weights, rows, features)
	}
	chunks := ceilDiv(features, l.mostFeatures(m, rows))
	size := roundUp(ceilDiv(features, chunks), chunkFeatures)
	for first := 0; first < features; first += size {
		count := min(size, features-first)
		if !r.recordProduct(l.products, in, r.plainWeights(m, first, count), rows, count) {
			return false
		}
		r.record(k.finishProduct.over(rows, ceilDiv(count/8, k.finishProduct.threads)).fewerThreads(count/8).with(
			out.address, integer(out.stride), m.scales, in.scales, m.bias, uint64(m.activation), l.products, integer(first), integer(count),
		), work{bytes: 2 * rows * count * (m.rows + m.outputs()) / m.rows})
	}
	return true
}

// plainWeights gives some rows of a matrix in a type that cuBLASLt takes.
func (r *runner) plainWeights(m *matrix, first, count int) address {
	k, unpacked, weights, chunks := &r.backend.kernels, r.backend.library.unpacked, m.weights+address(first*m.rowBytes()), m.rowBytes()/16
	w := work{bytes: count * (m.rowBytes() + 2*padded(m.cols))}
	switch m.format {
	case kernels.Int8:
		r.record(k.unpackInt8.over(ceilDiv(count*chunks, k.unpackInt8.threads), 1).with(unpacked, weights, integer(count*chunks)), w)
	case kernels.Int4:
		r.record(k.unpackInt4.over(count, ceilDiv(chunks, k.unpackInt4.threads)).fewerThreads(chunks).with(
			unpacked, weights, integer(chunks), m.groups, m.groupShift(), integer(first), integer(padded(m.rows))), w)
	default:
		return weights
	}
	return unpacked
}

// recordProduct writes rows of features numbers, with no gap between them.
func (r *runner) recordProduct(out address, in activations, weights address, rows, features int) bool {
	product, err := r.backend.library.Prepare(cublaslt.Shape{
		Rows: rows, Outputs: features, Inputs: in.stride, InStride: in.stride, WeightStride: in.stride, OutStride: features,
		FP8: in.dtype == kernels.F8,
	}, cublaslt.Choice{})
	if err != nil {
		return false
	}
	r.record(launch{product: product}.with(out, in.address, weights),
		work{bytes: (features+rows)*in.rowBytes() + 2*rows*features, operations: 2 * rows * features * in.stride})
	return true
}

// scratchToCome is the memory that the next runner will add for the products of what has loaded.
func (b *backend) scratchToCome() int64 { return 0 }
