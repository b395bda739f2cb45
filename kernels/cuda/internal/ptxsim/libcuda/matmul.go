//go:build sim

package libcuda

import "C"

import (
	"errors"
	"runtime"
	"unsafe"

	"golang.org/x/sync/errgroup"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim"
)

const bf16Bytes = 2

// matrix is an operand in device memory.
type matrix struct {
	*ltLayout
	address uint64
}

func (m matrix) columnBytes() int {
	if m.fp8 {
		return m.rows
	}
	return m.rows * bf16Bytes
}

func (m matrix) column(i int) uint64 { return m.address + uint64(i*m.columnBytes()) }

func (m matrix) bytes() int64 { return int64(m.columns * m.columnBytes()) }

// readColumn fills dst, by way of scratch.
func (m matrix) readColumn(memory *ptxsim.Memory, column int, dst []float32, scratch []byte) error {
	err := memory.Read(scratch[:m.columnBytes()], m.column(column))
	if !m.fp8 {
		floats.Decode(dst, scratch, kernels.BF16)
		return err
	}
	for i := range dst {
		dst[i] = floats.FromF8(scratch[i])
	}
	return err
}

// matmul is d = aᵀ × b, the only form that our binding asks for.
type matmul struct {
	a, b, d    matrix
	truncating bool
	ltAlgorithm
}

// describeMatmul checks that the layouts of A, B, C and D make a matmul.
func (c *context) describeMatmul(handle, operationHandle uintptr, layouts [4]uintptr) (matmul, error) {
	_, handleErr := find[*ltHandle](c, handle)
	operation, operationErr := find[*ltOperation](c, operationHandle)
	a, aErr := find[*ltLayout](c, layouts[0])
	b, bErr := find[*ltLayout](c, layouts[1])
	d, dErr := find[*ltLayout](c, layouts[3])
	switch err := errors.Join(handleErr, operationErr, aErr, bErr, dErr); {
	case err != nil:
		return matmul{}, err
	case operation.transposeA != 1 || layouts[2] != layouts[3]:
		return matmul{}, ltNotSupported.errorf("the simulator needs A transposed, and C laid out as D")
	case a.rows != b.rows || a.columns != d.rows || b.columns != d.columns:
		return matmul{}, ltInvalidValue.errorf("A %+v, B %+v and D %+v do not agree", *a, *b, *d)
	}
	p := matmul{a: matrix{ltLayout: a}, b: matrix{ltLayout: b}, d: matrix{ltLayout: d}}
	p.truncating = operation.fastAccumulation == 1 && host.config.Truncating
	return p, p.checkFP8(operation.fastAccumulation)
}

// checkFP8 holds a matmul with any E4M3 operand to the stricter rules for those.
func (p matmul) checkFP8(fastAccumulation int8) error {
	switch fp8 := p.a.fp8; {
	case p.b.fp8 != fp8 || p.d.fp8:
		return ltNotSupported.errorf("the simulator takes E4M3 only for both A and B")
	case fastAccumulation != 0 && fastAccumulation != 1:
		return ltInvalidValue.errorf("fast accumulation is 0 or 1, not %d", fastAccumulation)
	case !fp8 && fastAccumulation == 1:
		return ltNotSupported.errorf("fast accumulation is only for FP8")
	case fp8 && host.config.Capability < 89:
		return ltNotSupported.errorf("FP8 needs compute capability 8.9")
	case fp8 && (p.a.columnBytes()|p.d.columnBytes())%16 != 0:
		return ltNotSupported.errorf("FP8 needs every column to be a multiple of 16 bytes")
	}
	return nil
}

// checkAlignment holds the addresses of A, B, C and D, and the workspace, to what the algorithm needs.
func (p *ltPreference) checkAlignment(addresses [4]uint64, workspace, workspaceSize uint64) error {
	for i, address := range addresses {
		if address%uint64(max(p.alignment[i], bf16Bytes)) != 0 {
			return ltNotSupported.errorf("%c at %#x is not aligned to the %d bytes that the heuristic was promised", 'A'+i, address, p.alignment[i])
		}
	}
	if workspace%workspaceAlignment != 0 {
		return ltInvalidValue.errorf("the workspace at %#x is not aligned to %d bytes", workspace, workspaceAlignment)
	}
	if workspaceSize < p.workspace {
		return ltInvalidValue.errorf("the workspace has %d bytes, but the algorithm needs %d", workspaceSize, p.workspace)
	}
	return nil
}

//export sim_cublasLtMatmul
func sim_cublasLtMatmul(handle, operation uintptr, alpha *float32, a uint64, layoutA uintptr, b uint64, layoutB uintptr,
	beta *float32, addend uint64, layoutC uintptr, d uint64, layoutD uintptr,
	algorithmPointer unsafe.Pointer, workspace, workspaceSize uint64, streamHandle uintptr,
) int32 {
	return ltCall(func(c *context) error {
		p, matmulErr := c.describeMatmul(handle, operation, [4]uintptr{layoutA, layoutB, layoutC, layoutD})
		s, streamErr := find[*stream](c, streamHandle)
		if err := errors.Join(matmulErr, streamErr); err != nil {
			return err
		}
		if *alpha != 1 || *beta != 0 {
			return ltNotSupported.errorf("the simulator needs an alpha of one, and a beta of zero")
		}
		algorithm := (*ltAlgorithm)(algorithmPointer)
		if err := algorithm.check(p); err != nil {
			return err
		}
		p.a.address, p.b.address, p.d.address, p.ltAlgorithm = a, b, d, *algorithm
		if err := p.needs.checkAlignment([4]uint64{a, b, addend, d}, workspace, workspaceSize); err != nil {
			return err
		}
		return s.launch(MatmulKernel, func(counters *ptxsim.Counters) error {
			err := errors.Join(
				c.count(counters, p.a, ptxsim.Traffic{Loaded: p.a.bytes()}),
				c.count(counters, p.b, ptxsim.Traffic{Loaded: p.b.bytes()}),
				c.count(counters, p.d, ptxsim.Traffic{Stored: p.d.bytes()}),
				c.memory.Fill(workspace, int64(workspaceSize), 0xff), // whatever was kept there is lost
			)
			if err == nil {
				err = p.compute(c.memory)
			}
			if err != nil {
				return illegalAddress.errorf("%s: %w", MatmulKernel, err)
			}
			return nil
		})
	})
}

// count checks that a matrix lies in one allocation, and adds to that allocation's traffic.
func (c *context) count(counters *ptxsim.Counters, m matrix, traffic ptxsim.Traffic) error {
	if err := c.checkRange(m.address, m.bytes()); err != nil {
		return err
	}
	base, _, err := c.memory.Extent(m.address)
	counters.AddTraffic(base, traffic)
	return err
}

// compute holds all of b, but only a column of a to each worker, since a is the weights.
func (p matmul) compute(memory *ptxsim.Memory) error {
	m, n, k := p.d.rows, p.d.columns, p.a.rows
	columns, scratch := make([]float32, n*k), make([]byte, max(m, k)*bf16Bytes)
	for j := range n {
		if err := p.b.readColumn(memory, j, columns[j*k:][:k], scratch); err != nil {
			return err
		}
	}
	result := make([]float32, n*m)
	var group errgroup.Group
	workers := runtime.GOMAXPROCS(0)
	for worker := range workers {
		group.Go(func() error {
			row, scratch := make([]float32, k), make([]byte, k*bf16Bytes)
			for i := m * worker / workers; i < m*(worker+1)/workers; i++ {
				if err := p.a.readColumn(memory, i, row, scratch); err != nil {
					return err
				}
				for j := range n {
					result[j*m+i] = p.splitSum(row, columns[j*k:][:k])
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	for j := range n {
		floats.Encode(scratch, result[j*m:][:m], kernels.BF16)
		if err := memory.Write(p.d.column(j), scratch[:m*bf16Bytes]); err != nil {
			return err
		}
	}
	return nil
}

// splitSum is a dot product split along K, whose parts are rounded to BF16 unless the caller ruled that out.
func (p *matmul) splitSum(x, y []float32) (sum float32) {
	if host.faults.CorruptCuBLASLt || host.faults.WrongAlgorithm == p.number {
		x = x[:len(x)/2]
	}
	parts := ltAlgorithms[p.number-1].parts
	for i := range parts {
		from, to := len(x)*i/parts, len(x)*(i+1)/parts
		part := [1]float32{p.dot(x[from:to], y[from:to])}
		if p.needs.reductions&(reduceInPlace|reduceInOutputType) != 0 {
			var rounded [bf16Bytes]byte
			floats.Encode(rounded[:], part[:], kernels.BF16)
			floats.Decode(part[:], rounded[:], kernels.BF16)
		}
		sum += part[0]
	}
	return sum
}

func (p *matmul) dot(x, y []float32) float32 {
	if p.truncating {
		return ptxsim.FP8Precision.Dot(0, x, y)
	}
	var s0, s1, s2, s3 float32
	for ; len(x) >= 4 && len(y) >= 4; x, y = x[4:], y[4:] {
		s0, s1, s2, s3 = s0+x[0]*y[0], s1+x[1]*y[1], s2+x[2]*y[2], s3+x[3]*y[3]
	}
	for i := range x {
		s0 += x[i] * y[i]
	}
	return s0 + s1 + s2 + s3
}
