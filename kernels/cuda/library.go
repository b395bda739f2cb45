//go:build cuda

package cuda

import (
	"errors"
	"fmt"
	"math"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/cublaslt"
)

// library is cuBLASLt, which has instructions for large products that our kernels do without.
type library struct {
	*cublaslt.Library
	leastRows [len(formatNames)]int // of the products that it takes
	workspace address
	// Each of these holds scratchBytes of BF16: int8 weights unpacked, and products not yet finished.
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
	l.leastRows[kernels.AsStored], l.leastRows[kernels.Int8] = 129, math.MaxInt
	// Unpacking is a pass over the weights, which only the faster tensor instructions of these two repay.
	if b.card.major == 9 || b.card.major == 10 {
		l.leastRows[kernels.Int8] = 768
	}
	if l.workspace, err = b.allocate(cublaslt.WorkspaceBytes + 2*l.scratchBytes); err != nil {
		return err
	}
	l.unpacked = l.workspace + cublaslt.WorkspaceBytes
	l.products = l.unpacked + address(l.scratchBytes)
	b.library = l
	return nil
}

func (l *library) takes(m *matrix, rows int) bool {
	return l != nil && rows >= l.leastRows[m.format] && l.mostFeatures(m, rows) > 0
}

// mostFeatures is how many rows of weights the scratch memory has room for.
func (l *library) mostFeatures(m *matrix, rows int) int {
	return l.scratchBytes / 2 / max(rows, padded(m.cols)) / chunkFeatures * chunkFeatures
}

func (r *runner) libraryProduct(out, in activations, m *matrix, rows int) {
	l, k, features := r.backend.library, &r.backend.kernels, padded(m.rows)
	if m.scales == 0 && m.bias == 0 && m.activation == kernels.Identity {
		r.recordProduct(out.address, in, m.weights, rows, features)
		return
	}
	chunks := ceilDiv(features, l.mostFeatures(m, rows))
	size := roundUp(ceilDiv(features, chunks), chunkFeatures)
	for first := 0; first < features; first += size {
		count, weights := min(size, features-first), m.weights+address(first*m.rowBytes())
		if m.format == kernels.Int8 {
			bytes := count * m.rowBytes()
			r.record(k.unpackInt8.over(ceilDiv(bytes/16, k.unpackInt8.threads), 1).with(l.unpacked, weights, integer(bytes/16)), work{bytes: 3 * bytes})
			weights = l.unpacked
		}
		r.recordProduct(l.products, in, weights, rows, count)
		r.record(k.finishProduct.over(rows, ceilDiv(count/8, k.finishProduct.threads)).fewerThreads(count/8).with(
			out.address, integer(out.stride), m.scales, m.bias, uint64(m.activation), l.products, integer(first), integer(count),
		), work{bytes: 2 * rows * count * (m.rows + m.outputs()) / m.rows})
	}
}

// recordProduct writes rows of features numbers, with no gap between them.
func (r *runner) recordProduct(out address, in activations, weights address, rows, features int) {
	product, err := r.backend.library.Prepare(cublaslt.Shape{
		Rows: rows, Outputs: features, Inputs: in.stride, InStride: in.stride, WeightStride: in.stride, OutStride: features,
	})
	if err != nil {
		r.fail(fmt.Errorf("multiplying %d rows by %d × %d weights: %w", rows, features, in.stride, err))
		return
	}
	r.record(launch{product: product}.with(out, in.address, weights),
		work{bytes: 2 * (features*in.stride + rows*(in.stride+features)), operations: 2 * rows * features * in.stride})
}
