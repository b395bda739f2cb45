package cpu

// #include "jobs.h"
import "C"

import (
	"math"
	"unsafe"

	"github.com/penstock-llm/penstock/kernels"
)

// experts has two matrices for each expert. The first holds its gate too.
type experts struct {
	up, down []matrix
	chosen   int
	products []C.linear_job // room for one for each, outside Go's heap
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
	products, err := b.working.allocate(spec.Count * C.sizeof_linear_job)
	if err != nil {
		return nil, err
	}
	e := &experts{chosen: spec.Chosen, products: view[C.linear_job](products)}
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

// mixture is one use of some experts. Each of a row's choices has a slot, and slots are in order of expert.
type mixture struct {
	slots  []int32   // [row][choice]
	shares []float32 // [row][choice]
	rows   []int32   // by slot
	firsts []int32   // by expert, its first slot; and then the end
	// values has a row for each slot: the activations and, once those are packed, the outputs.
	values []float32
	stride int
	starts []int32 // for a grouped job
	packed []byte
}

func (r *runner) Mix(out, in, scores kernels.Buffer, weights kernels.Experts) {
	r.mix(out, in, scores, weights.(*experts))
}

// mix returns how many experts had rows.
func (r *runner) mix(out, in, scores kernels.Buffer, e *experts) (used int) {
	b, hidden := r.backend, e.down[0].outputs
	expect(scores.Rows == in.Rows && scores.Width == len(e.up), "a buffer has the wrong shape")
	x, ok := r.newMixture(e, in.Rows)
	if !ok || in.Rows == 0 {
		return 0
	}
	x.route(scores, e.chosen)

	ups := x.plan(b, e.up, e.products, func(first, _ int) (C.buffer, []int32) {
		return describe(in, in.Rows, hidden), x.rows[first:]
	})
	x.multiply(b, ups)
	x.multiply(b, x.plan(b, e.down, e.products, func(first, end int) (C.buffer, []int32) {
		return x.buffer(first, end, e.up[0].outputs), nil
	}))
	run(b, b.set.blend, &C.blend_job{
		out:    describe(out, in.Rows, hidden),
		in:     x.buffer(0, len(x.slots), hidden),
		rows:   (*C.int32_t)(&x.slots[0]),
		shares: (*C.float)(&x.shares[0]),
		terms:  C.int(e.chosen),
	}, in.Rows)
	return len(ups)
}

func (r *runner) newMixture(e *experts, rows int) (mixture, bool) {
	count, slots, stride := len(e.up), rows*e.chosen, strideFor(max(e.up[0].outputs, e.down[0].outputs))
	packed := slots * max(r.backend.productScratch(&e.up[0], 1), r.backend.productScratch(&e.down[0], 1))
	lists := 3*roundUp(4*slots, cacheLine) + 2*roundUp(4*(count+1), cacheLine)
	memory, ok := r.takeScratch(lists + 4*slots*stride + packed)
	if !ok {
		return mixture{}, false
	}
	return mixture{
		slots: carve[int32](&memory, slots), shares: carve[float32](&memory, slots), rows: carve[int32](&memory, slots),
		firsts: carve[int32](&memory, count+1), starts: carve[int32](&memory, count),
		values: carve[float32](&memory, slots*stride), stride: stride, packed: carve[byte](&memory, packed),
	}, true
}

// route chooses each row's experts, and gives out the slots by a counting sort.
func (x *mixture) route(scores kernels.Buffer, chosen int) {
	for i := range scores.Rows {
		choose(x.slots[i*chosen:][:chosen], x.shares[i*chosen:][:chosen], row(scores, i))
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
		x.slots[i], x.rows[*first] = *first, int32(i/chosen)
	}
}

// choose finds the experts with the highest scores, best first, and the softmax over those scores.
func choose(best []int32, shares, scores []float32) {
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
		shares[i] = float32(math.Exp(float64(scores[expert] - scores[best[0]])))
		total += shares[i]
	}
	for i := range shares {
		shares[i] /= total
	}
}

func (x *mixture) buffer(first, end, width int) C.buffer {
	return C.buffer{data: (*C.float)(&x.values[first*x.stride]), stride: C.size_t(x.stride), rows: C.int(end - first), width: C.int(width)}
}

// plan gives a product for each expert that has slots, into those slots' values.
func (x *mixture) plan(b *backend, matrices []matrix, room []C.linear_job, input func(first, end int) (C.buffer, []int32)) []C.linear_job {
	products, packed := room[:0], x.packed
	for i := range matrices {
		m, first, end := &matrices[i], int(x.firsts[i]), int(x.firsts[i+1])
		if first == end {
			continue
		}
		in, rows := input(first, end)
		job := b.planProduct(x.buffer(first, end, m.outputs), in, m, carve[byte](&packed, b.productScratch(m, end-first)))
		job.rows = (*C.int32_t)(unsafe.SliceData(rows))
		products = append(products, job)
	}
	return products
}

// multiply packs all the products' inputs in one job, and computes them all in another.
func (x *mixture) multiply(b *backend, products []C.linear_job) {
	runAll := func(kernel C.task_fn, tasksOf func(*C.linear_job) int) {
		tasks := 0
		for i := range products {
			x.starts[i] = int32(tasks)
			tasks += tasksOf(&products[i])
		}
		job := C.grouped_job{run: kernel, products: &products[0], starts: (*C.int32_t)(&x.starts[0]), count: C.int(len(products))}
		run(b, b.set.grouped, &job, tasks)
	}
	runAll(b.set.pack_input, packTasks)
	runAll(b.set.linear, productTasks)
}
