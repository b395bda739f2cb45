package checkpoint

import (
	"cmp"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// Experts finds a projection of count experts, each with rows outputs and cols inputs. The stored tensor
// may fuse several parts, such as gate and up, whose outputs alternate. The result has a tensor for each
// part, which stacks the experts' rows.
func (w *Weights) Experts(q Quantization, name string, count, rows, cols, parts int) ([]kernels.Tensor, error) {
	tensors := make([]kernels.Tensor, parts)
	if q.Method != mxfp4 || !w.Has(name+"_blocks") {
		tensor, err := w.find(name, floatTypes, count, cols, parts*rows)
		for part := 0; err == nil && part < parts; part++ {
			tensors[part] = tensor.transposed(count, rows, cols, part, parts)
		}
		return tensors, err
	}
	shape := []int{count, parts * rows, cols / kernels.MXBlock, kernels.MXBlock / 2}
	blocks, blocksErr := w.find(name+"_blocks", []string{"U8"}, shape...)
	scales, scalesErr := w.find(name+"_scales", []string{"U8"}, shape[:3]...)
	for part := range tensors {
		t := kernels.Tensor{DType: kernels.MX4, Rows: count * rows, Cols: cols}
		t.Read = func(dst []byte, first int) error {
			size, first := t.RowBytes(), first*parts+part
			err := cmp.Or(scales.copyRowsTo(dst, size, cols/kernels.MXBlock, first, parts),
				blocks.copyRowsTo(dst[t.ScaleBytes():], size, cols/2, first, parts))
			for row := range slices.Chunk(dst, size) {
				if err == nil && slices.Max(row[:cols/kernels.MXBlock]) > kernels.MaxMXScale {
					err = scales.errHolds("a scale that makes weights infinite or NaN")
				}
			}
			return err
		}
		tensors[part] = t
	}
	return tensors, cmp.Or(blocksErr, scalesErr)
}

// copyRowsTo fills places in dst, stride bytes apart, with rows of size bytes: row first, and every step-th after it.
func (t *stored) copyRowsTo(dst []byte, stride, size, first, step int) error {
	count := ceilDiv(len(dst), stride)
	defer t.file.release(t.Offsets[0]+first*size, t.Offsets[0]+(first+count*step)*size)
	return t.file.read(func() {
		for i := range count {
			copy(dst[i*stride:], t.bytes()[(first+i*step)*size:][:size])
		}
	})
}
