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

// runner queues a step as two passes, the body and the head. Each is one upload and a list of
// launches, and one download follows them. Only Collect waits.
type runner struct {
	host.Step
	backend   *backend
	attention attention
	graphs    map[bucket]*graph

	// Steps follow each other on the stream, so they share these.
	uploadedBatch, uploadedSamples, results, editedLogits growableBuffer

	inFlight [2]inFlightStep

	// The step being queued.
	step  *inFlightStep
	batch batchUpload

	// The pass being recorded.
	pass *pass
	bucket
	replayable bool // it is padded to its bucket, and may run as a graph
	launches   []launch
	latest     producer
	turn       int  // which of the two buffers for rounded inputs was used last
	selected   bool // Select has run, so later buffers have a row for each output
	err        error
}

func (b *backend) NewRunner(spec kernels.RunnerSpec) (kernels.Runner, error) {
	r := &runner{Step: host.NewStep(spec), backend: b, graphs: map[bucket]*graph{}}
	return r, b.within(func() (err error) {
		b.own(r.dropGraphs)
		for i := range r.inFlight {
			if r.inFlight[i].done, err = b.newEvent(sleepingEvent); err != nil {
				return err
			}
		}
		if err = b.grow(&r.results, 0); err != nil { // every body has its address, to fill in placeholders
			return err
		}
		// Whatever is large is made now, so that memory can't run out on the first request.
		if err = r.growEditedLogits(b.widestPrecise); err != nil {
			return err
		}
		if r.attention, err = b.newAttention(&r.Step); err != nil {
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

func (r *runner) Forward(batch *kernels.Batch, body func(kernels.Ops)) error {
	if err := r.BeginForward(batch); err != nil {
		return err
	}
	r.step = &r.inFlight[(r.Forwarded-1)%len(r.inFlight)]
	return r.backend.step(func() error { return r.queueBody(batch, body) })
}

func (r *runner) queueBody(batch *kernels.Batch, body func(kernels.Ops)) error {
	exact := bucket{len(batch.Tokens), len(batch.Outputs)}
	r.pass, r.bucket, r.replayable = &r.step.body, exact, r.IsDecode() && r.backend.options.OnKernel == nil
	if r.replayable {
		r.bucket = exact.rounded(r.Spec.MaxRows)
	}
	r.batch.describe(&r.Step, r.bucket)
	for i := range r.attention.caches {
		if p := &r.attention.caches[i].plan; r.Spec.Encoder {
			p.planInputs(r.Inputs)
		} else {
			p.plan(batch.Groups, i, r.batch.rows)
		}
	}
	if err := r.stage(&r.uploadedBatch, r.batch.encode(&r.Step, r.attention.caches)); err != nil {
		return err
	}
	if err := r.recordPass(func(ops kernels.Ops) { r.beginStep(); body(ops) }, exact); err != nil {
		return err
	}
	if err := r.backend.copyIn(r.uploadedBatch.address, r.pass.upload); err != nil {
		return err
	}
	if len(batch.Copies) > 0 {
		if err := r.copyPages(); err != nil {
			return err
		}
	}
	return r.issuePass()
}

func (r *runner) Sample(samples []kernels.Sample, head func(kernels.Ops)) error {
	if err := r.BeginSample(samples); err != nil {
		return err
	}
	return r.backend.step(func() error {
		if err := r.queueHead(head); err != nil {
			return err
		}
		if err := r.backend.copyOut(r.step.results, r.results.address); err != nil {
			return err
		}
		return r.step.done.Record(r.backend.stream)
	})
}

func (r *runner) queueHead(head func(kernels.Ops)) error {
	b, s := r.backend, r.step
	r.pass, r.rows = &s.head, 0 // so that one graph serves every body with as many outputs
	s.sampling.describe(&r.Step, r.outputs)
	resultBytes := s.sampling.results * candidateBytes
	if err := b.grow(&r.results, resultBytes); err != nil {
		return err
	}
	if err := b.growPinned(&s.results, resultBytes); err != nil {
		return err
	}
	if err := r.stage(&r.uploadedSamples, s.sampling.encode()); err != nil {
		return err
	}
	if err := r.recordPass(head, bucket{outputs: r.Step.Outputs()}); err != nil {
		return err
	}
	if len(r.launches) == 0 { // nothing reads the samples
		return r.issueAll()
	}
	if err := b.copyIn(r.uploadedSamples.address, r.pass.upload); err != nil {
		return err
	}
	return r.issuePass()
}

// stage puts the pass's upload in pinned memory, and grows its destination, whose address the launches take.
func (r *runner) stage(destination *growableBuffer, encoded []byte) error {
	if len(encoded) > math.MaxInt32 {
		return fmt.Errorf("a step takes %d MB to describe: raise --page-size, or lower --decode-batch", len(encoded)/1e6)
	}
	if err := r.backend.grow(destination, len(encoded)); err != nil {
		return err
	}
	if err := r.backend.growPinned(&r.pass.upload, len(encoded)); err != nil {
		return err
	}
	copy(r.pass.upload, encoded)
	return nil
}

// recordPass lists the launches of some operations. If they export, it starts again at the exact size,
// since the rows that pad a graph must not be exported.
func (r *runner) recordPass(operations func(kernels.Ops), exact bucket) error {
	r.launches, r.pass.runs, r.pass.exports = r.launches[:0], r.pass.runs[:0], r.pass.exports[:0]
	r.latest, r.selected, r.turn = producer{}, false, 0
	operations(r)
	if len(r.pass.exports) > 0 && r.replayable {
		r.bucket, r.replayable = exact, false
		return r.recordPass(operations, exact)
	}
	if r.err != nil {
		return r.err
	}
	return r.pass.prepare(r.backend)
}

// record adds a launch to the pass, unless it has no blocks.
func (r *runner) record(l launch, w work) {
	r.latest = producer{}
	if l.matmul == nil && slices.Contains(l.grid[:], 0) {
		return
	}
	r.launches = append(r.launches, l)
	if r.backend.options.OnKernel != nil {
		r.pass.runs = append(r.pass.runs, KernelRun{Name: l.name(), Bytes: float64(w.bytes), Operations: float64(w.operations)})
	}
}

func (r *runner) fail(err error) { r.err = cmp.Or(r.err, err) }

func (r *runner) issuePass() error {
	if r.replayable {
		return r.replay()
	}
	return r.issueAll()
}

// issueAll queues the launches one by one, with the exports and timers that lie between them.
func (r *runner) issueAll() error {
	b, p := r.backend, r.pass
	exports := p.exports
	for i := 0; ; i++ {
		for ; len(exports) > 0 && exports[0].after == i; exports = exports[1:] {
			if err := b.copyOut(exports[0].pinned, exports[0].address); err != nil {
				return err
			}
		}
		if len(p.runs) > 0 {
			if err := p.timers[i].Record(b.stream); err != nil {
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
	s := &r.inFlight[r.Collected%len(r.inFlight)]
	result, err := r.Step.Collect()
	if err != nil {
		return nil, err
	}
	if err := r.backend.step(func() error { return s.wait(r.backend.options.OnKernel) }); err != nil {
		return nil, err
	}
	s.unpack(result)
	return result, nil
}
