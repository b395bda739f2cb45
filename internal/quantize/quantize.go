// Package quantize writes a model's layers in 8 or 4 bits, as a Hugging Face folder in the
// compressed-tensors layout.
package quantize

import (
	"cmp"
	"context"
	"io"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/progress"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/weights/round"
	"github.com/penstock-llm/penstock/kernels"
)

// Options adjust [Write].
type Options struct {
	// Format is any but AsStored.
	Format kernels.Format
	// Calibration, which is for Int4, is nil to round each weight by itself.
	Calibration *Calibration
	// Threads is how many threads round. Zero is one for each core.
	Threads int
	// Progress receives a bar if it is a terminal, and plain lines otherwise. Nil is silent.
	Progress io.Writer
}

// Write fills the empty folder dest with the model in the folder dir, quantized. After an error,
// what dest holds is of no use. Memory does not grow with the number of layers, except while the
// model writes its own calibration text.
func Write(ctx context.Context, dest, dir string, o Options) (err error) {
	source, err := model.OpenSource(dir)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, source.Close()) }()
	o.Threads = cmp.Or(o.Threads, runtime.GOMAXPROCS(0))

	layers := source.Linears()
	for i, l := range layers {
		layers[i].Tensor = round.Nearest(l.Tensor, o.Format)
	}
	scheme := describe(layers, source)
	if err := cmp.Or(copyWithKey(dest, dir, "config.json", "quantization_config", scheme), copyFiles(dest, dir)); err != nil {
		return err
	}
	tensors := slices.Concat(source.Others, layers)
	w, err := newWriter(filepath.Join(dest, "model.safetensors"), tensors, o.Threads)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, w.file.Close()) }()

	if o.Calibration != nil {
		// These come first, so that a NaN among them is found by name.
		if err := w.write(ctx, source.Others, func(int) {}); err != nil {
			return err
		}
		c := &calibrator{Options: o, source: source, writer: w}
		return c.run(ctx, dir)
	}
	bar := progress.Start(o.Progress, "quantizing", countWeights(tensors), "")
	defer bar.Finish()
	return w.write(ctx, tensors, bar.Advance)
}
