//go:build cuda

package cuda

import (
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/cublaslt"
)

// rowBuckets are the upper ends of the ranges of rows that share a method. The last also takes any larger batch.
var rowBuckets = [...]int{8, 16, 32, 64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 4096}

// problem is a class of matmuls that share a method: one shape, arithmetic and row bucket.
type problem struct {
	shape
	arithmetic kernels.Arithmetic
	precise    bool // the output is float32
	bucket     int
}

func (b *backend) problemOf(m *matrix, rows int, precise bool) problem {
	i, _ := slices.BinarySearch(rowBuckets[:], rows)
	return problem{m.shape, b.gpu.arithmeticOf(m, rows, precise), precise, rowBuckets[min(i, len(rowBuckets)-1)]}
}

// String leaves out the bucket. It names the problem in the tuner's file.
func (p problem) String() string {
	weights := [formats]string{kernels.AsStored: "bf16", kernels.Int8: "int8", kernels.FP8: "fp8", kernels.Int4: fmt.Sprint("int4/", p.group)}[p.format]
	name := fmt.Sprintf("%dx%d %s in %v", p.rows, p.cols, weights, p.arithmetic)
	if p.activation != kernels.Identity {
		name += ", " + p.activation.String()
	}
	if p.precise {
		name += ", to float32"
	}
	return name
}

func (p problem) family() family {
	if p.arithmetic == kernels.InInt8 {
		return family{p.format, p.arithmetic, p.group}
	}
	return family{p.format, p.arithmetic, 0}
}

// method is one way to run a matmul: a kernel of ours and its number of split-K slices, or a cuBLASLt algorithm.
// A problem's methods differ only in the order of their sums, and in that cuBLASLt rounds to BF16 before the epilogue.
type method struct {
	kernel    *kernel // nil for cuBLASLt
	splits    int
	algorithm cublaslt.Choice
}

func (m method) String() string {
	switch {
	case m.kernel == nil:
		return fmt.Sprint("cuBLASLt algorithm ", m.algorithm.Index)
	case m.splits > 1:
		return fmt.Sprintf("%s in %d splits", m.kernel.name, m.splits)
	}
	return m.kernel.name
}

// invariantRows chooses the one tile that a batch-invariant matmul uses for any number of rows.
const invariantRows = 256

func (b *backend) methodFor(p problem, rows int) method {
	if p.batchInvariant {
		return method{kernel: b.nativeMethod(p, invariantRows).kernel, splits: 1}
	}
	if tuned, found := b.tuned[p]; found {
		return tuned
	}
	return b.untunedMethod(p, rows)
}

func (b *backend) untunedMethod(p problem, rows int) method {
	if b.cublasLtSupports(p) && rows >= b.gpu.cublasLtMinRows(p) {
		return method{}
	}
	return b.nativeMethod(p, rows)
}

// nativeMethod is the default choice among our own kernels.
func (b *backend) nativeMethod(p problem, rows int) method {
	byTile := b.kernels.linear[p.family()]
	k := byTile[len(byTile)-1]
	if i := slices.IndexFunc(byTile, func(k *kernel) bool { return rows <= k.tile.maxRows }); i >= 0 {
		k = byTile[i]
	}
	return method{kernel: k, splits: k.splitsToFill(k.blocks(rows, padded(p.rows)), padded(p.cols))}
}

// candidates are the methods that are worth timing, starting with the untuned one if it can run.
func (b *backend) candidates(p problem, rows int) ([]method, error) {
	var algorithms, own []method
	// Unpacking weights for cuBLASLt pays off only with many rows.
	if b.cublasLtSupports(p) && (!p.unpacks() || rows > 256) {
		count, err := b.cublasLt.CountAlgorithms(p.cublasLtShape(rows))
		if err != nil {
			return nil, err
		}
		for i := range count {
			var choice cublaslt.Choice // zero is the untuned choice: the heuristic's first, for each number of rows
			if i > 0 {
				choice = cublaslt.Choice{Rows: rows, Index: i}
			}
			algorithms = append(algorithms, method{algorithm: choice})
		}
	}
	own = append(own, b.nativeMethod(p, rows))
	for _, k := range b.kernels.linear[p.family()] {
		if 2*k.tile.tokens < min(rows, 128) || k.tile.tokens > 2*rows {
			continue
		}
		for _, splits := range []int{1, 2, 3, 4, 6, 8, 12, 16} {
			if m := (method{kernel: k, splits: splits}); m != own[0] && splits <= k.maxSplits(k.blocks(rows, padded(p.rows)), padded(p.cols)) {
				own = append(own, m)
			}
		}
	}
	if b.untunedMethod(p, rows).kernel == nil {
		return append(algorithms, own...), nil
	}
	return append(own, algorithms...), nil
}
