package quantize

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/progress"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/quantize/corpus"
	"github.com/penstock-llm/penstock/internal/weights/round"
	"github.com/penstock-llm/penstock/kernels"
)

// Calibration says how to find the inputs that each layer should be most accurate on.
type Calibration struct {
	// Text is like what the model will read. If it is empty, the model writes its own.
	Text corpus.Corpus
	// OpenBackend is called for each layer, since closing a backend is what frees its memory.
	OpenBackend func() (kernels.Backend, error)
}

// calibrator takes the text through the unquantized model a layer at a time, and rounds each layer
// to suit the inputs that it saw.
type calibrator struct {
	Options
	source *model.Source
	writer *writer

	windows   [][]int32 // of the text
	residuals []float32 // a row for each of their tokens, after the layers so far
}

func (c *calibrator) run(ctx context.Context, dir string) (err error) {
	if c.windows, err = c.findWindows(ctx, dir); err != nil {
		return err
	}
	tokens := 0
	for _, window := range c.windows {
		tokens += len(window)
	}
	c.residuals = make([]float32, tokens*c.source.Config.Hidden)

	// Rounding a layer takes about as long as this many windows.
	const roundingCost = 8
	bar := progress.Start(c.Progress, fmt.Sprintf("calibrating on %d tokens", tokens), len(c.source.Layers)*(len(c.windows)+roundingCost), "")
	defer bar.Finish()
	for index, matmuls := range c.source.Layers {
		hessians, err := c.runLayer(ctx, index, bar.Advance)
		if err != nil {
			return err
		}
		for i, matmul := range matmuls {
			if err := c.roundMatmul(ctx, matmul, hessians[i]); err != nil {
				return err
			}
		}
		runtime.GC() // or the next layer's sums, which may take gigabytes, would join this one's
		bar.Advance(roundingCost)
	}
	return nil
}

// runLayer advances the residuals, and sums the inputs of each matmul that can be held in 4 bits.
func (c *calibrator) runLayer(ctx context.Context, index int, done func(int)) (hessians []*round.Hessian, err error) {
	backend, err := c.Calibration.OpenBackend()
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, backend.Close()) }()
	layer, err := c.source.LoadLayer(backend, index, c.residuals, windowTokens)
	if err != nil {
		return nil, err
	}
	runner, err := newRunner(backend, layer, 1)
	if err != nil {
		return nil, err
	}
	matmuls := c.source.Layers[index]
	hessians = make([]*round.Hessian, len(matmuls))
	for i, matmul := range matmuls {
		if width := matmul[0].Cols; round.Group(width) > 0 {
			hessians[i] = round.NewHessian(width, c.Threads)
		}
	}

	first := 0
	for _, window := range c.windows {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		rows := len(window)
		if index > 0 {
			window = countFrom(first, rows)
		}
		batch := &kernels.Batch{Tokens: window, Groups: []kernels.Group{continuing(layer.RunnerSpec(), 0, 0, rows)}, Outputs: countFrom(0, rows)}
		result, err := kernels.RunStep(runner, batch, layer.Trace, nil, nil)
		if err != nil {
			return nil, err
		}
		values := result.Values
		for i, matmul := range matmuls {
			if hessians[i] != nil {
				hessians[i].Add(values[:rows*matmul[0].Cols])
			}
			values = values[rows*matmul[0].Cols:]
		}
		copy(c.residuals[first*c.source.Config.Hidden:], values)
		first += rows
		done(1)
	}
	return hessians, nil
}

func (c *calibrator) roundMatmul(ctx context.Context, matmul model.Matmul, hessian *round.Hessian) error {
	convert := func(t kernels.Tensor) kernels.Tensor { return round.Nearest(t, c.Format) }
	if hessian != nil {
		feedback, err := hessian.Factor()
		if err != nil {
			return fmt.Errorf("%s: %w", matmul[0].Name, err)
		}
		convert = feedback.Round
	}
	layers := slices.Clone(matmul)
	for i, l := range layers {
		layers[i].Tensor = convert(l.Tensor)
	}
	return c.writer.write(ctx, layers, func(int) {})
}

const (
	pageSize    = 32
	windowPages = windowTokens / pageSize
)

// newRunner has pages for some windows side by side, unless the model is an encoder.
func newRunner(backend kernels.Backend, m *model.Model, windows int) (kernels.Runner, error) {
	spec := m.RunnerSpec()
	if !spec.Encoder {
		spec.PageSize, spec.Pages = pageSize, windows*windowPages
	}
	return backend.NewRunner(spec)
}

// continuing adds rows to one of those windows.
func continuing(spec kernels.RunnerSpec, window, position, rows int) kernels.Group {
	branch := kernels.Branch{Position: position, Rows: rows}
	if !spec.Encoder {
		branch.Tables = spec.SameTables(countFrom(window*windowPages, (position+rows-1)/pageSize+1))
	}
	return kernels.Group{Branches: []kernels.Branch{branch}}
}

func countFrom(first, count int) []int32 {
	numbers := make([]int32, count)
	for i := range numbers {
		numbers[i] = int32(first + i)
	}
	return numbers
}
