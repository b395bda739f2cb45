package cpu

// #include "jobs.h"
import "C"

import "github.com/penstock-llm/penstock/kernels"

func (r *runner) Embed(out kernels.Buffer, tokens, positions, types kernels.Matrix) {
	r.embed(out, tokens.(*matrix), r.Tokens, false)
	if positions != nil {
		r.embed(out, positions.(*matrix), r.Positions, true)
	}
	if types != nil {
		r.embed(out, types.(*matrix), r.Types, true)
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
		post:     C.bool(norm.Post),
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
// Every core with AMX has 2 MiB, and multiplies so fast that reading the weights once more would show.
const bandBytes, amxBandBytes = 512 << 10, 1 << 20

// A small matrix of int8 stays in the L2 cache, and its matmul waits for the outputs' memory instead. Short bands
// write that nearly in order, and leave each thread the rows that it reads next.
const smallMatrixBytes, shortBandRows = 640 << 10, 64

func (r *runner) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	m, b := weights.(*matrix), r.backend
	inputBytes, spreadBytes := b.matmulScratch(m, in.Rows), b.spreadBytes(m, in.Rows)
	scratch, ok := r.takeScratch(inputBytes + b.threads*spreadBytes)
	if !ok {
		return
	}
	job := b.planMatmul(describe(out, in.Rows, m.outputs), describe(in, in.Rows, int(m.c.inputs)), m, scratch)
	if spreadBytes > 0 {
		job.spread = start[C.char](scratch[inputBytes:])
	}
	run(b, job.pack, &job, packTasks(&job))
	r.expectAfter(m)
	run(b, job.multiply, &job, matmulTasks(&job))
}

// spreadBytes is a thread's room for a panel's 4-bit codes as bytes, or zero where spreading them doesn't pay.
func (b *backend) spreadBytes(m *matrix, rows int) int {
	const fewestRows = 48
	if m.c.encoding != C.TYPE_U4 || rows < fewestRows || b.set.wide_rows > 0 {
		return 0
	}
	return 2 * int(m.c.panel_bytes)
}

// expectAfter lets idle threads prefetch the next matrix. Every step multiplies the same ones in the same order.
func (r *runner) expectAfter(m *matrix) {
	if r.latest != nil {
		r.latest.next = m
	}
	if r.latest = m; m.next != nil {
		C.pool_expect(r.backend.pool, m.next.c.panels, m.next.c.panel_bytes*C.size_t(m.next.c.panel_count))
	}
}

func (m *matrix) holdsIntegers() bool {
	return m.c.encoding == C.TYPE_I8 || m.c.encoding == C.TYPE_U4 || m.c.encoding == C.TYPE_MX4
}

// packedBytes is the size of rows of input once they are packed for m, without their scales.
func (b *backend) packedBytes(m *matrix, rows int) int {
	size := 1
	if m.c.parts > 0 {
		size = 2 * int(m.c.parts)
	} else if !m.holdsIntegers() {
		size = 4
	}
	return rows * int(m.c.depth) * size
}

// matmulScratch has the scales after the inputs, for floats too: AMX reads a row past a tile that is shorter than the first.
func (b *backend) matmulScratch(m *matrix, rows int) int {
	return roundUp(b.packedBytes(m, rows)+rows*int(m.c.depth/m.c.chunk)*C.sizeof_chunk_scale, cacheLine)
}

func (b *backend) planMatmul(out, in C.buffer, m *matrix, scratch []byte) C.linear_job {
	rows := int(out.rows)
	method, packedBytes := b.methodFor(m, rows), b.packedBytes(m, rows)
	tiles, bands := ceilDiv(rows, method.tileRows), ceilDiv(packedBytes, bandBytes)
	if method.onAMX {
		bands = max(ceilDiv(packedBytes, amxBandBytes), ceilDiv(tiles, C.AMX_BAND_TILES))
	} else if m.c.encoding == C.TYPE_I8 && m.bytes <= smallMatrixBytes {
		bands = max(bands, rows/shortBandRows)
	}
	return C.linear_job{
		out:      out,
		in:       in,
		m:        m.c,
		packed:   start[C.char](scratch),
		scales:   start[C.chunk_scale](scratch[packedBytes:]),
		tiles:    C.int(tiles),
		height:   C.int(rows / max(tiles, 1)),
		taller:   C.int(rows % max(tiles, 1)),
		bands:    C.int(min(bands, tiles)),
		span:     C.int(method.span),
		pack:     method.pack,
		multiply: method.multiply,
	}
}

// matmulMethod is a matmul's kernels, and the most rows and panels that they take at once.
type matmulMethod struct {
	pack, multiply C.task_fn
	tileRows, span int
	onAMX          bool
}

// fewestAMXRows is where AMX starts to repay the widening of integer weights. Either way gives the same bits.
const fewestAMXRows = 5

func (b *backend) hasAMX() bool { return b.set.linear_amx != nil }

func (b *backend) methodFor(m *matrix, rows int) matmulMethod {
	method := matmulMethod{pack: b.set.pack_input, multiply: b.set.linear, tileRows: int(b.set.tile_rows), span: 1}
	switch {
	case m.c.parts > 0:
		method.pack, method.multiply = b.set.pack_bf16, b.set.linear_bf16
		if b.hasAMX() {
			method.tileRows, method.onAMX = C.AMX_BF16_ROWS/int(m.c.parts), true
		}
	case m.holdsIntegers() && rows >= fewestAMXRows && b.hasAMX():
		method.multiply, method.onAMX = b.set.linear_amx, true
	case m.holdsIntegers() && rows > method.tileRows && b.set.wide_rows > 0:
		method.tileRows, method.span = int(b.set.wide_rows), 2
	case rows == 1 && b.suitsQuarters(m):
		method.span = C.QUARTERS
	}
	return method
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
