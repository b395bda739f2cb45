package cpu

// #include "jobs.h"
import "C"

import (
	"math"
	"unsafe"

	"github.com/penstock-llm/penstock/kernels"
)

// experts has two matrices for each expert. up holds both the gate and up projections.
type experts struct {
	up, down []matrix
	topK     int
	matmuls  []C.linear_job // one for each expert, outside Go's heap
}

func (e *experts) Bytes() int64 { return int64(len(e.up)) * (e.up[0].bytes + e.down[0].bytes) }

func (b *backend) LoadExperts(spec kernels.ExpertsSpec) (kernels.Experts, error) {
	if err := spec.Validate(); err != nil {
		return nil, err
	}
	ups, downs := make([]kernels.MatrixSpec, spec.Count), make([]kernels.MatrixSpec, spec.Count)
	for i := range spec.Count {
		add := func(to *kernels.MatrixSpec, all kernels.Tensor, bias []float32) {
			own, rows := all, all.Rows/spec.Count
			own.Rows, own.Read = rows, func(dst []byte, first int) error { return all.Read(dst, i*rows+first) }
			to.Parts, to.Bias = append(to.Parts, own), append(to.Bias, bias[i*rows:][:rows]...)
		}
		ups[i].Activation = kernels.SwiGLU
		add(&ups[i], spec.Gate, spec.GateBias)
		add(&ups[i], spec.Up, spec.UpBias)
		add(&downs[i], spec.Down, spec.DownBias)
	}
	matmuls, err := b.working.allocate(spec.Count * C.sizeof_linear_job)
	if err != nil {
		return nil, err
	}
	e := &experts{topK: spec.TopK, matmuls: view[C.linear_job](matmuls)}
	if e.up, err = b.loadMatrices(ups...); err != nil {
		return nil, err
	}
	if e.down, err = b.loadMatrices(downs...); err != nil {
		return nil, err
	}
	for i := range e.up {
		e.up[i].c.activation, e.up[i].c.limit = C.ACTIVATION_CLAMPED, C.float(spec.Limit)
	}
	return e, nil
}

// moeBatch is the scratch memory of one MoE operation. Each pair of a row and a chosen expert has a slot,
// and slots are sorted by expert.
type moeBatch struct {
	slots         []int32   // [row][choice]
	routerWeights []float32 // [row][choice]
	rows          []int32   // by slot
	firsts        []int32   // each expert's first slot, followed by the number of slots
	// values has a row for each slot: the activations and, once those are packed, the outputs.
	values []float32
	stride int
	starts []int32 // for a grouped job
	packed []byte
}

func (r *runner) MoE(out, in, scores kernels.Buffer, weights kernels.Experts) {
	r.moe(out, in, scores, weights.(*experts))
}

// moe returns how many experts had rows.
func (r *runner) moe(out, in, scores kernels.Buffer, e *experts) (used int) {
	b, hidden := r.backend, e.down[0].outputs
	expect(scores.Rows == in.Rows && scores.Width == len(e.up), "a buffer has the wrong shape")
	x, ok := r.newMoEBatch(e, in.Rows)
	if !ok || in.Rows == 0 {
		return 0
	}
	x.route(scores, e.topK)

	ups := x.plan(b, e.up, e.matmuls, func(first, _ int) (C.buffer, []int32) {
		return describe(in, in.Rows, hidden), x.rows[first:]
	})
	x.multiply(b, ups)
	x.multiply(b, x.plan(b, e.down, e.matmuls, func(first, end int) (C.buffer, []int32) {
		return x.buffer(first, end, e.up[0].outputs), nil
	}))
	run(b, b.set.sum_experts, &C.sum_experts_job{
		out:     describe(out, in.Rows, hidden),
		in:      x.buffer(0, len(x.slots), hidden),
		rows:    (*C.int32_t)(&x.slots[0]),
		weights: (*C.float)(&x.routerWeights[0]),
		terms:   C.int(e.topK),
	}, in.Rows)
	return len(ups)
}

func (r *runner) newMoEBatch(e *experts, rows int) (moeBatch, bool) {
	count, slots, stride := len(e.up), rows*e.topK, strideFor(max(e.up[0].outputs, e.down[0].outputs))
	packed := slots * max(r.backend.matmulScratch(&e.up[0], 1), r.backend.matmulScratch(&e.down[0], 1))
	lists := 3*roundUp(4*slots, cacheLine) + 2*roundUp(4*(count+1), cacheLine)
	memory, ok := r.takeScratch(lists + 4*slots*stride + packed)
	if !ok {
		return moeBatch{}, false
	}
	return moeBatch{
		slots: carve[int32](&memory, slots), routerWeights: carve[float32](&memory, slots), rows: carve[int32](&memory, slots),
		firsts: carve[int32](&memory, count+1), starts: carve[int32](&memory, count),
		values: carve[float32](&memory, slots*stride), stride: stride, packed: carve[byte](&memory, packed),
	}, true
}

// route chooses each row's experts, and gives out the slots by a counting sort.
func (x *moeBatch) route(scores kernels.Buffer, topK int) {
	for i := range scores.Rows {
		choose(x.slots[i*topK:][:topK], x.routerWeights[i*topK:][:topK], Row(scores, i))
	}
	clear(x.firsts)
	for _, expert := range x.slots {
		x.firsts[expert]++
	}
	for i := 1; i < len(x.firsts); i++ {
		x.firsts[i] += x.firsts[i-1]
	}
	for i := len(x.slots) - 1; i >= 0; i-- {
		first := &x.firsts[x.slots[i]]
		*first--
		x.slots[i], x.rows[*first] = *first, int32(i/topK)
	}
}

// choose finds the experts with the highest scores, best first, and the softmax over those scores.
func choose(best []int32, routerWeights, scores []float32) {
	for expert, score := range scores {
		place := min(expert, len(best))
		for place > 0 && score > scores[best[place-1]] {
			place--
		}
		if place < len(best) {
			copy(best[place+1:], best[place:])
			best[place] = int32(expert)
		}
	}
	var total float32
	for i, expert := range best {
		routerWeights[i] = float32(math.Exp(float64(scores[expert] - scores[best[0]])))
		total += routerWeights[i]
	}
	for i := range routerWeights {
		routerWeights[i] /= total
	}
}

func (x *moeBatch) buffer(first, end, width int) C.buffer {
	return C.buffer{data: (*C.float)(&x.values[first*x.stride]), stride: C.size_t(x.stride), rows: C.int(end - first), width: C.int(width)}
}

// plan returns a matmul for each expert that has slots. It writes to those slots' values.
func (x *moeBatch) plan(b *backend, matrices []matrix, jobs []C.linear_job, input func(first, end int) (C.buffer, []int32)) []C.linear_job {
	matmuls, packed := jobs[:0], x.packed
	for i := range matrices {
		m, first, end := &matrices[i], int(x.firsts[i]), int(x.firsts[i+1])
		if first == end {
			continue
		}
		in, rows := input(first, end)
		job := b.planMatmul(x.buffer(first, end, m.outputs), in, m, carve[byte](&packed, b.matmulScratch(m, end-first)))
		job.rows = (*C.int32_t)(unsafe.SliceData(rows))
		matmuls = append(matmuls, job)
	}
	return matmuls
}

// multiply packs all the matmuls' inputs in one job, and computes them all in another.
func (x *moeBatch) multiply(b *backend, matmuls []C.linear_job) {
	runAll := func(packing C.bool, tasksOf func(*C.linear_job) int) {
		tasks := 0
		for i := range matmuls {
			x.starts[i] = int32(tasks)
			tasks += tasksOf(&matmuls[i])
		}
		job := C.grouped_job{packing: packing, matmuls: &matmuls[0], starts: (*C.int32_t)(&x.starts[0]), count: C.int(len(matmuls))}
		run(b, b.set.grouped, &job, tasks)
	}
	runAll(true, packTasks)
	runAll(false, matmulTasks)
}
