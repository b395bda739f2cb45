package cpu

// #include "jobs.h"
import "C"

import "github.com/penstock-llm/penstock/kernels"

func (r *runner) Embed(out kernels.Buffer, tokens, positions kernels.Matrix) {
	r.embed(out, tokens.(*matrix), r.Tokens, false)
	if positions != nil {
		r.embed(out, positions.(*matrix), r.Positions, true)
	}
}

func (r *runner) embed(out kernels.Buffer, table *matrix, ids []int32, accumulate bool) {
	expect(table.c.encoding != C.TYPE_F8 && table.c.encoding != C.TYPE_U4, "an embedding is held as stored or in Int8")
	for _, id := range ids {
		expect(id >= 0 && int(id) < table.rows, "an id is outside its embedding")
	}
	run(r.backend, r.backend.set.embed, &C.embed_job{
		out:        describe(out, len(ids), int(table.c.inputs)),
		table:      table.c,
		ids:        pin[C.int32_t](&r.pinner, ids),
		accumulate: C.bool(accumulate),
	}, len(ids))
}

func (r *runner) AddNorm(out, residual, delta kernels.Buffer, norm kernels.Norm) {
	job := C.add_norm_job{
		out:      describe(out, out.Rows, out.Width),
		residual: describe(residual, out.Rows, out.Width),
		norm:     describeNorm(norm, out.Width),
	}
	if delta.Storage != nil {
		job.delta = describe(delta, out.Rows, out.Width)
	}
	run(r.backend, r.backend.set.add_norm, &job, ceilDiv(out.Rows, C.NORM_ROWS))
}

func describeNorm(norm kernels.Norm, width int) C.norm {
	return C.norm{
		weight:   address(norm.Weight, width),
		bias:     address(norm.Bias, width),
		epsilon:  C.float(norm.Epsilon),
		centered: C.bool(norm.Centered),
	}
}

// bandBytes is the size of a band: packed input rows that are multiplied by all the weights before the next
// rows are. A band roughly fits a core's L2 cache, beside the weights in use and those being prefetched.
const bandBytes = 512 << 10

func (r *runner) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	m, b := weights.(*matrix), r.backend
	scratch, ok := r.takeScratch(b.matmulScratch(m, in.Rows))
	if !ok {
		return
	}
	job := b.planMatmul(describe(out, in.Rows, m.outputs), describe(in, in.Rows, int(m.c.inputs)), m, scratch)
	run(b, b.set.pack_input, &job, packTasks(&job))
	run(b, b.set.linear, &job, matmulTasks(&job))
}

func (m *matrix) holdsIntegers() bool {
	return m.c.encoding == C.TYPE_I8 || m.c.encoding == C.TYPE_U4 || m.c.encoding == C.TYPE_MX4
}

// packedBytes is the size of rows of input once they are packed for m, without their scales.
func (b *backend) packedBytes(m *matrix, rows int) int {
	size := 1
	if !m.holdsIntegers() {
		size = 4
	} else if m.c.encoding == C.TYPE_I8 {
		size = int(b.set.i8_input_bytes)
	}
	return rows * int(m.c.depth) * size
}

func (b *backend) matmulScratch(m *matrix, rows int) int {
	return roundUp(b.packedBytes(m, rows)+rows*int(m.c.depth/m.c.chunk)*C.sizeof_chunk_scale, cacheLine)
}

func (b *backend) planMatmul(out, in C.buffer, m *matrix, scratch []byte) C.linear_job {
	rows := int(out.rows)
	tiles, span, packedBytes := ceilDiv(rows, int(b.set.tile_rows)), 1, b.packedBytes(m, rows)
	if tiles > 1 && m.holdsIntegers() && b.set.wide_rows > 0 {
		tiles, span = ceilDiv(rows, int(b.set.wide_rows)), 2
	} else if rows == 1 && b.suitsQuarters(m) {
		span = C.QUARTERS
	}
	return C.linear_job{
		out:    out,
		in:     in,
		m:      m.c,
		packed: start[C.char](scratch),
		scales: start[C.chunk_scale](scratch[packedBytes:]),
		tiles:  C.int(tiles),
		height: C.int(rows / max(tiles, 1)),
		taller: C.int(rows % max(tiles, 1)),
		bands:  C.int(min(ceilDiv(packedBytes, bandBytes), tiles)),
		span:   C.int(span),
	}
}

// suitsQuarters says whether a one-row matmul should read four parts of m at once: see QUARTERS in jobs.h.
// That needs enough tasks to share evenly, and enough bytes for each thread to reach full bandwidth.
func (b *backend) suitsQuarters(m *matrix) bool {
	const tasksPerThread, bytesPerThread = 4, 1 << 18
	panels := int(m.c.panel_count)
	return bool(b.set.quarters) && panels%C.QUARTERS == 0 && panels/C.QUARTERS >= tasksPerThread*b.threads && int(m.bytes) >= bytesPerThread*b.threads
}

func packTasks(job *C.linear_job) int   { return int(job.tiles) }
func matmulTasks(job *C.linear_job) int { return int(job.bands * job.m.panel_count / job.span) }

func (r *runner) Select(out, in kernels.Buffer) {
	for i, from := range r.Batch.Outputs {
		copy(Row(out, i), Row(in, int(from)))
	}
}

func (r *runner) Export(rows kernels.Buffer) {
	for i := range rows.Rows {
		r.Result.Values = append(r.Result.Values, Row(rows, i)...)
	}
}
