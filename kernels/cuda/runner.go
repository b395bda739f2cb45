//go:build cuda

package cuda

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/host"
)

// runner turns a step into one upload, a list of launches and one download, and waits for none of them.
type runner struct {
	host.Step
	backend   *backend
	attention attention
	graphs    map[bucket]*graph

	// Steps follow each other on the stream, so they share these.
	uploaded, results, editedLogits growableBuffer

	flights              [2]flight
	submitted, collected int

	// The step being submitted.
	bucket
	replayable  bool
	flight      *flight
	description description
	launches    []launch
	latest      producer
	turn        int  // of the rooms for rounded inputs
	selected    bool // its outputs, so that later buffers have their rows
	err         error
}

func (b *backend) NewRunner(spec kernels.RunnerSpec) (kernels.Runner, error) {
	r := &runner{Step: host.Step{Spec: spec}, backend: b, graphs: map[bucket]*graph{}}
	return r, b.within(func() (err error) {
		b.own(r.dropGraphs)
		for i := range r.flights {
			if r.flights[i].done, err = b.newEvent(sleepingEvent); err != nil {
				return err
			}
		}
		// Whatever is large is made now, so that memory can't run out on the first request.
		if err = r.growEditedLogits(b.widestPrecise); err != nil {
			return err
		}
		if r.attention, err = b.newAttention(spec); err != nil {
			return err
		}
		if free, err := b.freeMemory(); err == nil && free < servingReserve {
			return b.outOfMemory(servingReserve)
		}
		return b.stream.Synchronize() // so that whatever went wrong in loading the model shows here
	})
}

func (r *runner) Rows() int    { return r.rows }
func (r *runner) Outputs() int { return r.outputs }

func (r *runner) Submit(batch *kernels.Batch, forward func(kernels.Ops)) error {
	if err := r.Begin(batch); err != nil {
		return err
	}
	r.flight = &r.flights[r.submitted%len(r.flights)]
	r.submitted++
	return r.backend.step(func() error { return r.submit(batch, forward) })
}

func (r *runner) submit(batch *kernels.Batch, forward func(kernels.Ops)) error {
	b, d, f := r.backend, &r.description, r.flight
	exact := bucket{len(batch.Tokens), len(batch.Outputs)}
	r.bucket, r.replayable = exact, r.IsDecode() && b.options.OnKernel == nil
	if r.replayable {
		r.bucket = exact.rounded(r.Spec.MaxRows)
	}
	d.describeRows(&r.Step, r.rows)
	d.describeSamples(&r.Step, r.outputs)
	lastPicks, planned := r.results.address, len(r.attention.plans)
	if err := r.plan(batch); err != nil {
		return err
	}
	r.recordStep(forward, lastPicks)
	// Only the operations say what the layers' windows are, so a model's first step is recorded twice.
	if len(r.attention.plans) > planned {
		if err := r.plan(batch); err != nil {
			return err
		}
		r.recordStep(forward, lastPicks)
	}
	if len(f.exports) > 0 && r.replayable { // the rows that pad a graph must not be exported
		r.bucket, r.replayable = exact, false
		r.recordStep(forward, lastPicks)
	}
	if err := cmp.Or(r.err, f.prepare(b, d)); err != nil {
		return err
	}

	copy(f.upload, d.encoded)
	if err := b.copyIn(r.uploaded.address, f.upload); err != nil {
		return err
	}
	if len(batch.Copies) > 0 {
		if err := b.issue(new(r.copyPages())); err != nil {
			return err
		}
	}
	run := r.issueAll
	if r.replayable {
		run = r.replay
	}
	return cmp.Or(run(), b.copyOut(f.candidates, r.results.address), f.done.Record(b.stream))
}

// plan completes the step's description with its attention, and makes room for it and its results.
func (r *runner) plan(batch *kernels.Batch) error {
	b, d := r.backend, &r.description
	for _, p := range r.attention.plans {
		p.plan(batch.Groups, d.rows)
	}
	bytes := len(d.encode(batch, r.attention.plans))
	if bytes > math.MaxInt32 {
		return fmt.Errorf("a step takes %d MB to describe: raise --page-size, or lower --decode-batch", bytes/1e6)
	}
	return cmp.Or(b.grow(&r.uploaded, bytes), b.grow(&r.results, d.results*candidateBytes), b.growPinned(&r.flight.upload, bytes))
}

func (r *runner) recordStep(forward func(kernels.Ops), lastPicks address) {
	r.launches, r.flight.runs, r.flight.exports, r.flight.vocabulary = r.launches[:0], r.flight.runs[:0], r.flight.exports[:0], 0
	r.selected, r.turn = false, 0
	a, pairs := &r.attention, len(r.Spec.Frequencies)
	r.record(r.backend.kernels.beginStep.over(r.rows, 1).fewerThreads(max(pairs, 1)).with(
		r.uploaded.address, cmp.Or(lastPicks, r.results.address), a.rotations, a.frequencies, integer(pairs),
	), work{bytes: r.rows * pairs * 8})
	forward(r)
}

// record adds a launch to the step, unless it has no blocks.
func (r *runner) record(l launch, w work) {
	r.latest = producer{}
	if l.matmul == nil && slices.Contains(l.grid[:], 0) {
		return
	}
	r.launches = append(r.launches, l)
	if r.backend.options.OnKernel != nil {
		r.flight.runs = append(r.flight.runs, KernelRun{Name: l.name(), Bytes: float64(w.bytes), Operations: float64(w.operations)})
	}
}

func (r *runner) fail(err error) { r.err = cmp.Or(r.err, err) }

// issueAll queues the launches one by one, with the exports and timers that lie between them.
func (r *runner) issueAll() error {
	b, f := r.backend, r.flight
	exports := f.exports
	for i := 0; ; i++ {
		for ; len(exports) > 0 && exports[0].after == i; exports = exports[1:] {
			if err := b.copyOut(exports[0].pinned, exports[0].address); err != nil {
				return err
			}
		}
		if len(f.runs) > 0 {
			if err := f.timers[i].Record(b.stream); err != nil {
				return err
			}
		}
		if i == len(r.launches) {
			return nil
		}
		if err := b.issue(&r.launches[i]); err != nil {
			return err
		}
	}
}

func (r *runner) Collect() (*kernels.Result, error) {
	result, err := r.Step.Collect()
	if err != nil {
		return nil, err
	}
	f := &r.flights[r.collected%len(r.flights)]
	r.collected++
	err = r.backend.step(func() error {
		if err := f.done.Synchronize(); err != nil {
			return err
		}
		return f.reportRuns(r.backend.options.OnKernel)
	})
	if err != nil {
		return nil, err
	}
	f.unpack(result)
	return result, nil
}
