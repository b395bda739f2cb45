package cuda

import (
	"errors"
	"io"
	"log/slog"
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
