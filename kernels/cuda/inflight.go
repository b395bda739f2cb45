//go:build cuda

package cuda

import (
	"slices"
	"time"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

// flight is the host's side of one step, from Submit to Collect. Its pinned memory is the
// device's until done.
type flight struct {
	upload, download []byte
	done             cu.Event

	candidates  []byte  // the start of download
	topLogprobs []int32 // how many each sample asked for
	vocabulary  int
	exports     []export

	// With [Options.OnKernel], a timer is recorded before each run and after the last.
	runs   []KernelRun
	timers []cu.Event
}

type export struct {
	activations
	rows, width int
	after       int    // this many launches
	pinned      []byte // its part of download
	// profile, if set, takes those bytes before the runs are reported. Such an export has no width.
	profile func([]byte)
}

// prepare makes room for what the recorded step gives back.
func (f *flight) prepare(b *backend, d *description) error {
	f.topLogprobs = f.topLogprobs[:0]
	for _, sample := range d.samples {
		f.topLogprobs = append(f.topLogprobs, sample.topLogprobs)
	}
	bytes := d.results * candidateBytes
	for _, e := range f.exports {
		bytes += e.rows * e.rowBytes()
	}
	if err := b.growPinned(&f.download, bytes); err != nil {
		return err
	}
	rest := f.download
	take := func(bytes int) (taken []byte) {
		taken, rest = rest[:bytes], rest[bytes:]
		return taken
	}
	f.candidates = take(d.results * candidateBytes)
	for i, e := range f.exports {
		f.exports[i].pinned = take(e.rows * e.rowBytes())
	}

	for len(f.runs) > 0 && len(f.timers) <= len(f.runs) {
		timer, err := b.newEvent(cu.DefaultEvent)
		if err != nil {
			return err
		}
		f.timers = append(f.timers, timer)
	}
	return nil
}

func (f *flight) reportRuns(report func(KernelRun)) error {
	for _, e := range f.exports {
		if e.profile != nil {
			e.profile(e.pinned)
		}
	}
	for i, run := range f.runs {
		milliseconds, err := f.timers[i].Elapsed(f.timers[i+1])
		if err != nil {
			return err
		}
		run.Time = time.Duration(milliseconds * float64(time.Millisecond))
		report(run)
	}
	return nil
}

func (f *flight) unpack(result *kernels.Result) {
	candidates := unsafe.Slice((*kernels.Candidate)(unsafe.Pointer(unsafe.SliceData(f.candidates))), len(f.candidates)/candidateBytes)
	rest := candidates[len(f.topLogprobs):]
	for i, asked := range f.topLogprobs {
		result.Tokens[i] = kernels.SampledToken{Candidate: candidates[i]}
		if asked > 0 {
			result.Tokens[i].TopLogprobs, rest = slices.Clone(rest[:min(int(asked), f.vocabulary)]), rest[asked:]
		}
	}
	for _, e := range f.exports {
		result.Values = slices.Grow(result.Values, e.rows*e.width)
		for row := range slices.Chunk(e.pinned, e.rowBytes()) {
			start := len(result.Values)
			result.Values = result.Values[:start+e.width]
			floats.Decode(result.Values[start:], row, e.dtype)
		}
	}
}
