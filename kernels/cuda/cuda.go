package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/kernels"
)

// ErrNoGPU matches the error for a machine with no NVIDIA driver or no GPU, and for a program
// built without CUDA.
var ErrNoGPU = errors.New("no GPU is available")

// Options configures a backend.
type Options struct {
	// Device counts from 0 among those that CUDA_VISIBLE_DEVICES leaves.
	Device int
	// OnKernel, if set, is told of every kernel of a step as the step is collected. Steps then
	// run without graphs, and more slowly.
	OnKernel func(KernelRun)
	// SkipSelfTest is for timing a GPU on made-up weights, where wrong results harm nobody.
	SkipSelfTest bool
	// OnSelfTestFailure, if set, is told of each failure, and the GPU is opened all the same if it still works.
	OnSelfTestFailure func(error)
	// Tuning, if set, makes [kernels.Tuner] time the kernels.
	Tuning *Tuning
	// Logger gets a warning for each problem that the backend works around. It may be nil.
	Logger *slog.Logger
}

// Tuning says how kernels are timed.
type Tuning struct {
	// Folder keeps the choices between starts. If empty, none are kept.
	Folder string
	// Progress may be nil.
	Progress io.Writer
}

// TuningRemedy ends the error of a start that might have succeeded without tuning.
const TuningRemedy = "--tune off starts without tuning"

// KernelRun is one launch: its time, and the minimum memory traffic and arithmetic that it needed.
type KernelRun struct {
	Name              string
	Time              time.Duration
	Bytes, Operations float64
}

// Backend is one GPU.
type Backend interface {
	kernels.Backend
	kernels.Tuner
	// MeasurePeak needs 1 GiB of the GPU's memory while it runs.
	MeasurePeak() (Peak, error)
	// KeptChoices reads the file that [Tuning.Folder] has for this GPU, which may be absent.
	KeptChoices() (path string, choices []Choice, err error)
}

// Peak is the most that a GPU was seen to do in a second.
type Peak struct {
	Bytes      float64 // read from its memory
	Operations float64 // multiplications and additions of BF16
}

// Choice is the method that tuning found for a matmul at some number of rows.
type Choice struct {
	Matmul string `json:"product"`
	Rows   int    `json:"rows"`
	Method string `json:"method"`
	// Microseconds is the method's time, and Untuned is that of the default method. Either is zero if unknown.
	Microseconds float64 `json:"microseconds,omitzero"`
	Untuned      float64 `json:"untuned_microseconds,omitzero"`
}

// ListChoices formats a heading for each matmul, with a line under it for each number of rows.
func ListChoices(choices []Choice, indent string) string {
	choices = slices.SortedFunc(slices.Values(choices), func(a, b Choice) int { return cmp.Or(cmp.Compare(a.Matmul, b.Matmul), a.Rows-b.Rows) })
	var w strings.Builder
	for i, c := range choices {
		if i == 0 || c.Matmul != choices[i-1].Matmul {
			fmt.Fprintf(&w, "%s%s\n", indent, c.Matmul)
		}
		fmt.Fprintf(&w, "%s%6d rows  %s", indent, c.Rows, c.Method)
		if c.Microseconds > 0 {
			fmt.Fprintf(&w, ", %.1f µs", c.Microseconds)
		}
		if c.Untuned > c.Microseconds {
			fmt.Fprintf(&w, " (untuned %.1f)", c.Untuned)
		}
		w.WriteByte('\n')
	}
	return w.String()
}
