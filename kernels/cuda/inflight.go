//go:build cuda

package cuda

import (
	"slices"
	"unsafe"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

// inFlightStep is the host's side of one step, from Forward to Collect. The device may use its
// pinned memory until done.
type inFlightStep struct {
	body, head pass
	done       cu.Event

	sampling   sampleUpload
	results    []byte // pinned: a Candidate for each sample, and then their top logprobs
	vocabulary int
}

// pass is one half of a step: the launches of Forward, or those of Sample.
type pass struct {
	upload, download []byte // pinned
	exports          []export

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

// prepare makes the memory and the timers that the recorded launches need.
func (p *pass) prepare(b *backend) error {
	bytes := 0
	for _, e := range p.exports {
		bytes += e.rows * e.rowBytes()
	}
	if err := b.growPinned(&p.download, bytes); err != nil {
		return err
	}
	rest := p.download
	for i, e := range p.exports {
		size := e.rows * e.rowBytes()
		p.exports[i].pinned, rest = rest[:size], rest[size:]
	}

	for len(p.runs) > 0 && len(p.timers) <= len(p.runs) {
		timer, err := b.newEvent(cu.DefaultEvent)
		if err != nil {
			return err
		}
		p.timers = append(p.timers, timer)
	}
	return nil
}

func (p *pass) reportRuns(report func(KernelRun)) (err error) {
	for _, e := range p.exports {
		if e.profile != nil {
			e.profile(e.pinned)
		}
	}
	for i, run := range p.runs {
		if run.Time, err = between(p.timers[i], p.timers[i+1]); err != nil {
			return err
		}
		report(run)
	}
	return nil
}

func (p *pass) appendExports(values []float32) []float32 {
	for _, e := range p.exports {
		values = slices.Grow(values, e.rows*e.width)
		for row := range slices.Chunk(e.pinned, e.rowBytes()) {
			start := len(values)
			values = values[:start+e.width]
			floats.Decode(values[start:], row, e.dtype)
		}
	}
	return values
}

func (s *inFlightStep) wait(report func(KernelRun)) error {
	if err := s.done.Synchronize(); err != nil {
		return err
	}
	if err := s.body.reportRuns(report); err != nil {
		return err
	}
	return s.head.reportRuns(report)
}

func (s *inFlightStep) unpack(result *kernels.Result) {
	candidates := unsafe.Slice((*kernels.Candidate)(unsafe.Pointer(unsafe.SliceData(s.results))), len(s.results)/candidateBytes)
	for i, sample := range s.sampling.samples {
		result.Tokens[i] = kernels.SampledToken{Candidate: candidates[i]}
		if sample.topLogprobs > 0 {
			result.Tokens[i].TopLogprobs = slices.Clone(candidates[sample.firstTopLogprob:][:min(int(sample.topLogprobs), s.vocabulary)])
		}
	}
	result.Values = s.head.appendExports(s.body.appendExports(result.Values))
}
