//go:build cuda

package cuda

import (
	"errors"
	"math"
	"slices"
	"time"

	"gorgonia.org/cu"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/conformance"
)

// trial times and checks one problem's methods, on random inputs and the models' own weights and buffers.
type trial struct {
	*workload
	backend *backend
	// runner is used only to record and issue launches.
	runner  *runner
	rounded activations // the inputs, in the problem's arithmetic
	// tokens are the rows that a check looks at.
	tokens []int
	pinned []byte
	// sawFinite says that some method has given finite results.
	sawFinite bool
}

const (
	// A timed run goes through the weights of several layers, so that they come from memory as in a step, not from the L2 cache.
	timedBytes, maxTimedMatmuls = 256 << 20, 16
	// Fewer will do for matmuls that take this many operations.
	timedOperations = 1e11
	checkedTokens   = 8
)

// newTrial fills the workload's inputs with random numbers. When the trial's memory is released, it zeroes
// the buffers again, since their padding must hold zeros.
func (b *backend) newTrial(d *workload) (*trial, error) {
	rows := d.benchRows()
	t := &trial{
		workload: d, backend: b, tokens: conformance.Spread(checkedTokens, rows),
		runner: &runner{backend: b, pass: &pass{}, graphs: map[bucket]*graph{}},
	}
	b.own(func() error { return b.clear(d.in.address, rows*d.in.rowBytes()) })
	b.own(func() error { return b.clear(d.out.address, rows*d.out.rowBytes()) })
	b.own(t.runner.dropGraphs)
	t.runner.record(b.kernels.fillRandom.over(rows, 1).with(d.in.address, integer(d.cols), integer(d.in.stride), 0), work{})
	t.rounded = t.runner.quantizeInputs(d.in, rows, d.problem)
	return t, t.run(t.runner.issueAll)
}

// run issues what has been recorded, without a profile's timers.
func (t *trial) run(issue func() error) error {
	t.runner.pass.runs = nil
	if t.runner.err != nil {
		return t.runner.err
	}
	return issue()
}

func (t *trial) record(how method, m *matrix) {
	t.runner.multiply(t.out, t.rounded, m, t.benchRows(), t.problem, how)
}

func (t *trial) forget() { t.runner.launches, t.runner.err = nil, nil }

// time returns what one matmul costs in a step. It leaves out scaling that the next kernel would fuse, and
// includes quantizing the results for the next matmul.
func (t *trial) time(how method) (time.Duration, error) {
	r, rows, first := t.runner, t.benchRows(), t.matrices[0]
	count := min(ceilDiv(timedBytes, int(first.Bytes())), ceilDiv(timedOperations, 2*rows*t.rows*t.cols), maxTimedMatmuls, len(t.matrices))
	next := t.problem
	next.cols = first.outputs()
	t.forget()
	for _, m := range t.matrices[:count] {
		t.record(how, m)
		if t.activation == kernels.Identity {
			r.takeScaling(t.out, rows)
		} else if !t.precise {
			r.turn = 1 // so that the results' codes don't replace the inputs'
			r.quantizeInputs(t.out, rows, next)
		}
	}
	elapsed, err := t.backend.clock.measure(t.problem, how, func() error { return t.run(r.replay) })
	return elapsed / time.Duration(count), err
}

// check compares a sample of a method's results with the reference.
func (t *trial) check(how method) error {
	b, sample := t.backend, t.backend.samples[t.shape]
	t.forget()
	t.record(how, sample.matrix)
	const notANumber = 0xff // stays wherever no result is written
	if err := cu.MemsetD8Async(cu.DevicePtr(t.out.address), notANumber, int64(t.benchRows()*t.out.rowBytes()), b.stream); err != nil {
		return err
	}
	if err := t.run(t.runner.issueAll); err != nil {
		return err
	}
	inputs, err := t.download(t.in, t.cols)
	if err != nil {
		return err
	}
	results, err := t.download(t.out, sample.matrix.outputs())
	if err != nil {
		return err
	}
	if slices.ContainsFunc(slices.Concat(results...), func(x float32) bool { return !(math.Abs(float64(x)) <= math.MaxFloat32) }) {
		return errors.New("some results are missing, or not finite")
	}
	t.sawFinite = true
	return sample.Check(t.arithmetic, inputs, results)
}

// download returns the rows that are checked.
func (t *trial) download(x activations, width int) (rows [][]float32, err error) {
	b := t.backend
	if err := b.growPinned(&t.pinned, len(t.tokens)*x.rowBytes()); err != nil {
		return nil, err
	}
	encoded := slices.Collect(slices.Chunk(t.pinned, x.rowBytes()))
	for i, token := range t.tokens {
		if err := b.copyOut(encoded[i], x.address+address(token*x.rowBytes())); err != nil {
			return nil, err
		}
	}
	if err := b.stream.Synchronize(); err != nil {
		return nil, err
	}
	for _, row := range encoded {
		rows = append(rows, make([]float32, width))
		floats.Decode(rows[len(rows)-1], row, x.dtype)
	}
	return rows, nil
}

// sampled is the first matrix of a shape, and some of its rows on the host.
type sampled struct {
	*conformance.Sample
	matrix *matrix
}

func (b *backend) saveSample(m *matrix, spec kernels.MatrixSpec) error {
	if _, kept := b.samples[m.shape]; kept || b.options.Tuning == nil {
		return nil
	}
	sample, err := conformance.SampleOf(spec)
	if err != nil {
		return err
	}
	b.samples[m.shape] = sampled{sample, m}
	b.own(func() error {
		delete(b.samples, m.shape)
		return nil
	})
	return nil
}
