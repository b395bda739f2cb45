package quantize

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json/v2"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/internal/weights/round"
	"github.com/penstock-llm/penstock/kernels"
)

// A strip is what one thread reads, rounds and writes at a time.
const (
	stripWeights = 1 << 19
	// stripRowUnit is a multiple of the eight rows whose zero points share a word, and enough for
	// error feedback to multiply matrices.
	stripRowUnit = 64
)

// writer fills a safetensors file. The header comes first, so each strip can go to its place as
// soon as it is ready.
type writer struct {
	file    *os.File
	starts  map[string]int // in the file, of each tensor
	threads int
}

// entry is a tensor in the header.
type entry struct {
	name    string
	size    int    // of an element
	DType   string `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets [2]int `json:"data_offsets"`
}

// The tensors that stand for a layer's weights, after its name.
const (
	bytesPart  = ".weight"
	packedPart = ".weight_packed"
	scalesPart = ".weight_scale"
	zerosPart  = ".weight_zero_point"
	shapePart  = ".weight_shape"
)

// entriesOf gives the one entry for a tensor of floats, or those that stand for a layer of codes.
func entriesOf(l checkpoint.Named) []entry {
	part := func(suffix, dtype string, size int, shape ...int) entry {
		return entry{name: l.Name + suffix, size: size, DType: dtype, Shape: shape}
	}
	switch l.DType {
	case kernels.F32, kernels.F16, kernels.BF16:
		return []entry{part("", l.DType.String(), l.DType.Size(), l.Shape...)}
	case kernels.I8:
		return []entry{part(bytesPart, "I8", 1, l.Rows, l.Cols), part(scalesPart, "BF16", 2, l.Rows, 1)}
	case kernels.F8:
		return []entry{part(bytesPart, "F8_E4M3", 1, l.Rows, l.Cols), part(scalesPart, "BF16", 2, l.Rows, 1)}
	}
	groups := l.Cols / l.Group
	return []entry{
		part(packedPart, "I32", 4, l.Rows, l.Cols/8), part(scalesPart, "BF16", 2, l.Rows, groups),
		part(zerosPart, "I32", 4, (l.Rows+7)/8, groups), part(shapePart, "I64", 8, 2),
	}
}

// newWriter creates the file and writes its header. It reads no tensor.
func newWriter(path string, tensors []checkpoint.Named, threads int) (*writer, error) {
	var entries []entry
	for _, t := range tensors {
		entries = append(entries, entriesOf(t)...)
	}
	// The format allows no gaps, so the widest types go first, which aligns them all.
	slices.SortStableFunc(entries, func(a, b entry) int { return b.size - a.size })
	fields, end := map[string]any{"__metadata__": map[string]string{"format": "pt"}}, 0
	for i := range entries {
		e, bytes := &entries[i], entries[i].size
		for _, length := range e.Shape {
			bytes *= length
		}
		e.Offsets, fields[e.name], end = [2]int{end, end + bytes}, e, end+bytes
	}
	header, err := json.Marshal(fields, json.Deterministic(true))
	if err != nil {
		return nil, err
	}
	for len(header)%8 != 0 {
		header = append(header, ' ')
	}
	header = append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)

	w := &writer{starts: map[string]int{}, threads: threads}
	for _, e := range entries {
		w.starts[e.name] = len(header) + e.Offsets[0]
	}
	if err := os.WriteFile(path, header, 0o644); err != nil {
		return nil, err
	}
	w.file, err = os.OpenFile(path, os.O_WRONLY, 0)
	return w, err
}

func countWeights(tensors []checkpoint.Named) (count int) {
	for _, t := range tensors {
		count += t.Rows * t.Cols
	}
	return count
}

// write stores layers of codes, and other tensors as they are. It reports each strip's weights to done.
func (w *writer) write(ctx context.Context, tensors []checkpoint.Named, done func(weights int)) error {
	workers, running := errgroup.WithContext(ctx)
	workers.SetLimit(w.threads)
	for _, t := range tensors {
		step := max(1, stripWeights/t.Cols/stripRowUnit) * stripRowUnit
		for first := 0; first < t.Rows && running.Err() == nil; first += step {
			workers.Go(func() error {
				rows := min(step, t.Rows-first)
				defer done(rows * t.Cols)
				return w.writeStrip(t, first, rows)
			})
		}
	}
	return cmp.Or(workers.Wait(), ctx.Err())
}

func (w *writer) writeStrip(t checkpoint.Named, first, rows int) error {
	name, store := t.Name, func(strip []byte) error { return w.put(t.Name, first*t.RowBytes(), strip) }
	if t.DType.Format() != kernels.AsStored {
		name, store = t.Name+bytesPart, func(strip []byte) error { return w.putCodes(t, strip, first) }
	}
	if err := round.WithStrip(t.Tensor, first, rows, store); err != nil {
		return fmt.Errorf("tensor %s: %w", name, err)
	}
	return nil
}

func (w *writer) put(name string, offset int, data []byte) error {
	_, err := w.file.WriteAt(data, int64(w.starts[name]+offset))
	return err
}

// putCodes writes a strip of quantized rows as the file's separate tensors of codes, scales and zero points. It
// overwrites strip.
func (w *writer) putCodes(l checkpoint.Named, strip []byte, first int) error {
	rows, codeBytes := len(strip)/l.RowBytes(), l.Cols*l.DType.Bits()/8
	groups, leading := l.Cols/cmp.Or(l.Group, l.Cols), make([]float32, l.ScaleBytes()/4)
	scales, zeros := make([]byte, 2*rows*groups), make([]byte, 4*((rows+7)/8)*groups)
	for i := range rows {
		row := strip[i*l.RowBytes():]
		floats.Decode(leading, row, kernels.F32)
		for group := range groups {
			floats.Encode(scales[2*(i*groups+group):], leading[2*group:][:1], kernels.BF16)
			if l.DType == kernels.U4 {
				zeros[4*(i/8*groups+group)+i%8/2] |= byte(leading[2*group+1]) << (i % 2 * 4)
			}
		}
		copy(strip[i*codeBytes:], row[l.ScaleBytes():][:codeBytes])
	}
	codes, err := strip[:rows*codeBytes], w.put(l.Name+scalesPart, 2*first*groups, scales)
	if l.DType != kernels.U4 {
		return cmp.Or(err, w.put(l.Name+bytesPart, first*codeBytes, codes))
	}
	if first == 0 {
		shape := binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(nil, uint64(l.Rows)), uint64(l.Cols))
		err = cmp.Or(err, w.put(l.Name+shapePart, 0, shape))
	}
	return cmp.Or(err, w.put(l.Name+packedPart, first*codeBytes, codes), w.put(l.Name+zerosPart, first/2*groups, zeros))
}
