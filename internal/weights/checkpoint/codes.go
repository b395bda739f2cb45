package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

// Codes finds the weights of a linear layer, if they are stored quantized. Whatever the stored layout,
// the tensor reads as rows in the format that [kernels.Tensor] describes, with nothing rounded.
func (w *Weights) Codes(q Quantization, name string, rows, cols int) (t kernels.Tensor, found bool, err error) {
	l := &quantizedLayer{weights: w, Quantization: q, name: name, Tensor: kernels.Tensor{Rows: rows, Cols: cols}}
	switch {
	case q.Method == CompressedTensors && w.Has(name+".weight_scale"):
		l.findCompressed()
	case q.Method == awq && w.Has(name+".qweight"):
		l.findAWQ()
	case q.Method == gptq && w.Has(name+".qweight"):
		l.findGPTQ()
	case q.Method == "":
		return t, false, w.refuseUndeclared(name)
	default:
		return t, false, nil
	}
	l.Read = l.read
	return l.Tensor, true, l.err
}

// refuseUndeclared explains a layer of codes in a model whose config.json mentions none.
func (w *Weights) refuseUndeclared(layer string) error {
	for _, part := range []string{".weight_scale", ".qweight", ".scales"} {
		if w.Has(layer + part) {
			return fmt.Errorf("%s: tensor %s shows that the model is quantized, but config.json has no quantization_config, and "+
				"ModelOpt's hf_quant_config.json, early AWQ's quant_config.json and MLX are not supported; %s", w.dir, layer+part, requantize)
		}
	}
	return nil
}

// CacheScales gives what an attention module's keys and values are divided by in an FP8 cache, or
// zero where the checkpoint doesn't say. Of a scale for each head it takes the largest.
func (w *Weights) CacheScales(attention string) (key, value float32, err error) {
	largest := func(kind string) float32 {
		// Early releases of compressed-tensors kept them as the projections' output scales.
		for _, name := range []string{attention + "." + kind + "_scale", attention + "." + kind + "_proj.output_scale"} {
			if tensor := w.tensors[name]; tensor != nil {
				scales, readErr := w.Values(name, tensor.Shape...)
				scale := slices.Max(append(scales, 0))
				if !(scale == 0 || scale > 1e-30 && scale < 1e30) {
					readErr = fmt.Errorf("%s: tensor %s holds the impossible scale %v; %s", w.dir, name, scale, requantize)
				}
				err = cmp.Or(err, readErr)
				return scale
			}
		}
		return 0
	}
	w.skip(attention, "q_scale", "q_zero_point", "k_zero_point", "v_zero_point")
	key, value = largest("k"), largest("v")
	return key, value, err
}

// skip marks some of a module's tensors as used, if they exist, without reading them.
func (w *Weights) skip(module string, names ...string) {
	for _, name := range names {
		if tensor := w.tensors[module+"."+name]; tensor != nil {
			tensor.used = true
		}
	}
}

// quantizedLayer gathers the tensors that make up one matrix. The function for its layout, in
// layouts.go, fills it in. Its methods keep their first error in err.
type quantizedLayer struct {
	kernels.Tensor
	Quantization
	weights *Weights
	name    string
	err     error

	// copyCodes writes the codes of count rows, which start stride bytes apart.
	copyCodes   func(dst []byte, stride, first, count int)
	scale       func(row, group int) float32
	zero        func(row, group int) byte
	storedGroup int // a multiple of Group, or the whole row

	parts    []*stored
	scales   *stored // the part that holds the scales
	rowsRead atomic.Int64
}

func (l *quantizedLayer) failf(part, format string, args ...any) {
	l.err = cmp.Or(l.err, fmt.Errorf("%s: tensor %s.%s %s", l.weights.dir, l.name, part, fmt.Sprintf(format, args...)))
}

// describe gives the header's entry for one of the layer's tensors, which is zero if it has none.
func (l *quantizedLayer) describe(part string) entry {
	if tensor := l.weights.tensors[l.name+"."+part]; tensor != nil {
		return tensor.entry
	}
	return entry{}
}

// use gives the bytes of one of the layer's tensors.
func (l *quantizedLayer) use(part string, dtypes []string, shape ...int) []byte {
	tensor, err := l.weights.find(l.name+"."+part, dtypes, shape...)
	if l.err = cmp.Or(l.err, err); err != nil {
		return nil
	}
	l.parts = append(l.parts, tensor)
	return tensor.bytes()
}

func (l *quantizedLayer) words(part string, shape ...int) []byte {
	return l.use(part, []string{"I32"}, shape...)
}

// useScales takes the scale of a row's group from index row×down + group×across.
func (l *quantizedLayer) useScales(part string, down, across int, shape ...int) {
	data := l.use(part, floatTypes, shape...)
	dtype := floatDTypes[l.describe(part).DType]
	l.scales = l.weights.tensors[l.name+"."+part]
	l.scale = func(row, group int) float32 {
		var scale [1]float32
		floats.Decode(scale[:], data[(row*down+group*across)*dtype.Size():], dtype)
		return scale[0]
	}
}

// useGroups marks the layer as 4-bit, and gives the number of groups in a row, which is the length of an
// axis of its scales. Backends take groups of 32, 64 or 128, so a stored group of any other size is
// split into several that repeat its scale.
func (l *quantizedLayer) useGroups(scales string, axis int) (count int) {
	count = 1
	if shape := l.describe(scales).Shape; len(shape) == 2 {
		count = shape[axis]
	}
	sizes := append(slices.Clip(l.groups), l.Cols)
	i := slices.IndexFunc(sizes, func(group int) bool { return ceilDiv(l.Cols, group) == count }) // the last group may be short
	group := sizes[max(i, 0)]
	l.DType, l.Group, l.storedGroup = kernels.U4, 128, group
	for l.Cols%l.Group != 0 || group%l.Group != 0 {
		l.Group /= 2
	}
	if i < 0 {
		l.failf(scales, "has %d scales for %d columns, which no group_size in config.json implies; %s", count, l.Cols, mismatch)
	} else if l.Group < 32 {
		l.failf(scales, "is for %d columns of 4 bits, and only multiples of 32 are supported; %s", l.Cols, requantize)
	}
	return count
}

// holds reports whether the layer has a tensor whose bytes pass a test.
func (l *quantizedLayer) holds(part string, test func(data []byte) bool) (passed bool) {
	if tensor := l.weights.tensors[l.name+"."+part]; tensor != nil {
		l.err = cmp.Or(l.err, tensor.file.read(func() { passed = test(tensor.bytes()) }))
	}
	return passed
}

func (l *quantizedLayer) holdsOnly(part string, value byte) bool {
	return l.holds(part, func(data []byte) bool { return bytes.Count(data, []byte{value}) == len(data) })
}

// skipZeros marks a tensor as used if it is all zeros. Some libraries save such placeholders.
func (l *quantizedLayer) skipZeros(part string) {
	if l.holdsOnly(part, 0) {
		l.weights.skip(l.name, part)
	}
}

// checkOrder refuses act-order: a g_idx tensor whose groups are not runs of consecutive columns.
func (l *quantizedLayer) checkOrder(part string) {
	if l.describe(part).DType == "" {
		return
	}
	l.words(part, l.Cols)
	if l.err == nil && !l.holds(part, func(data []byte) bool {
		for column := range l.Cols {
			// compressed-tensors marks an unused list with -1.
			if group := int(int32(binary.LittleEndian.Uint32(data[4*column:]))); group != -1 && group != column/l.storedGroup {
				return false
			}
		}
		return true
	}) {
		l.failf(part, "scatters the groups, and act-order with a g_idx is not supported; %s", requantize)
	}
}

func (l *quantizedLayer) read(dst []byte, first int) error {
	stride, leading := l.RowBytes(), l.ScaleBytes()
	count, finite := len(dst)/stride, true
	err := l.parts[0].file.read(func() {
		for i := range count {
			row := dst[i*stride:][:stride]
			finite = l.putScales(row[:leading], first+i) && finite
			clear(row[stride-4:]) // any padding
		}
		l.copyCodes(dst[leading:], stride, first, count)
	})
	if err == nil && !finite {
		err = l.scales.errHolds("a NaN, infinite or impossibly large scale")
	}
	for i := 0; err == nil && i < count && l.DType == kernels.F8; i++ {
		if hasNaN(dst[i*stride+leading : (i+1)*stride]) {
			err = l.parts[0].errHolds("NaN")
		}
	}
	// In most layouts any read touches every mapped page, so pages are released only after the last row.
	if l.rowsRead.Add(int64(count)) >= int64(l.Rows) {
		for _, part := range l.parts {
			part.file.release(part.Offsets[0], part.Offsets[1])
		}
	}
	return err
}

// putScales writes the floats that lead a row, and reports whether they are finite.
func (l *quantizedLayer) putScales(dst []byte, row int) bool {
	for column := 0; len(dst) > 0; column += l.Group {
		group := column / l.storedGroup
		scale := l.scale(row, group)
		if !(math.Abs(float64(scale)) < floats.Impossible) {
			return false
		}
		binary.LittleEndian.PutUint32(dst, math.Float32bits(scale))
		if dst = dst[4:]; l.DType == kernels.U4 {
			binary.LittleEndian.PutUint32(dst, math.Float32bits(float32(l.zero(row, group))))
			dst = dst[4:]
		}
	}
	return true
}

// hasNaN looks through E4M3 codes, four at a time, for one whose low seven bits are all set.
func hasNaN(codes []byte) bool {
	var carries uint32
	for ; len(codes) >= 4; codes = codes[4:] {
		carries |= binary.LittleEndian.Uint32(codes)&0x7f7f7f7f + 0x01010101
	}
	return carries&0x80808080 != 0
}
