package server

import (
	"errors"
	"math"
	"time"

	"github.com/penstock-llm/penstock/kernels"
)

// paced stands in for a GPU: it overlaps steps, takes a fixed time over a step, and does no arithmetic.
type paced struct {
	step       time.Duration
	vocabulary int
}

type nothing struct{}

func (nothing) Bytes() int64 { return 0 }

func (paced) Device() kernels.Device {
	return kernels.Device{Name: "paced", FreeMemory: math.MaxInt64, KVBudget: 1 << 40, Overlap: true}
}

func (paced) LoadMatrix(kernels.MatrixSpec) (kernels.Matrix, error)    { return nothing{}, nil }
func (paced) LoadExperts(kernels.ExpertsSpec) (kernels.Experts, error) { return nothing{}, nil }
func (paced) LoadVector([]float32) (kernels.Vector, error)             { return kernels.Vector{}, nil }
func (paced) Close() error                                             { return nil }

func (paced) NewBuffer(spec kernels.BufferSpec) (kernels.Buffer, error) {
	return kernels.Buffer{Rows: spec.Rows, Width: spec.Width}, nil
}

func (p paced) NewRunner(kernels.RunnerSpec) (kernels.Runner, error) {
	return &pacedRunner{paced: p}, nil
}

type pacedRunner struct {
	paced
	sampled, collected int
	results            [2]kernels.Result
	ends               [2]time.Time
}

func (r *pacedRunner) Forward(*kernels.Batch, func(kernels.Ops)) error {
	slot := r.sampled % 2
	r.ends[slot] = time.Now().Add(max(0, time.Until(r.ends[1-slot])) + r.step)
	return nil
}

func (r *pacedRunner) Sample(samples []kernels.Sample, _ func(kernels.Ops)) error {
	const firstText = 300 // past the special tokens and single bytes, so that each token is an event
	result := &r.results[r.sampled%2]
	r.sampled++
	result.Tokens = result.Tokens[:0]
	for i := range samples {
		token := firstText + samples[i].Key%uint64(r.vocabulary-firstText)
		result.Tokens = append(result.Tokens, kernels.SampledToken{Candidate: kernels.Candidate{Token: int32(token), Logprob: -1}})
	}
	return nil
}

func (r *pacedRunner) Collect() (*kernels.Result, error) {
	slot := r.collected % 2
	r.collected++
	time.Sleep(time.Until(r.ends[slot]))
	return &r.results[slot], nil
}

// poison is the temperature of a request whose logits are to stop being finite.
const poison = 0.75

var errInjected = errors.New("an injected failure")

// faulty is a real backend that a test interferes with.
type faulty struct {
	kernels.Backend
	overlap bool
	failAt  int             // the step that fails, unless zero
	open    <-chan struct{} // if not nil, no step runs until it is closed
}

func (f faulty) Device() kernels.Device {
	device := f.Backend.Device()
	device.Overlap = f.overlap
	return device
}

func (f faulty) NewRunner(spec kernels.RunnerSpec) (kernels.Runner, error) {
	runner, err := f.Backend.NewRunner(spec)
	return &faultyRunner{Runner: runner, faults: f}, err
}

type faultyRunner struct {
	kernels.Runner
	faults   faulty
	steps    int
	poisoned [][]int // the samples of each step in flight
}

func (r *faultyRunner) Forward(batch *kernels.Batch, body func(kernels.Ops)) error {
	if r.faults.open != nil {
		<-r.faults.open
	}
	return r.Runner.Forward(batch, body)
}

func (r *faultyRunner) Sample(samples []kernels.Sample, head func(kernels.Ops)) error {
	var poisoned []int
	for i, sample := range samples {
		if sample.Sampling != nil && sample.Sampling.Temperature == poison && len(sample.Generated) >= 2 {
			poisoned = append(poisoned, i)
		}
	}
	r.poisoned = append(r.poisoned, poisoned)
	return r.Runner.Sample(samples, head)
}

func (r *faultyRunner) Collect() (*kernels.Result, error) {
	result, err := r.Runner.Collect()
	if r.steps++; err != nil || r.steps == r.faults.failAt {
		return nil, errors.Join(err, errInjected)
	}
	for _, i := range r.poisoned[0] {
		result.Tokens[i].Logprob = float32(math.NaN())
	}
	r.poisoned = r.poisoned[1:]
	return result, nil
}
