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

// bandBytes is how much packed input goes through all the weights before the next does. It stays in
// a core's L2 cache, or near it, beside the weights in use and those being fetched.
const bandBytes = 512 << 10

func (r *runner) Linear(out, in kernels.Buffer, weights kernels.Matrix) {
	m, set := weights.(*matrix), r.backend.set
	depth, integers := int(m.c.depth), m.c.encoding == C.TYPE_I8 || m.c.encoding == C.TYPE_U4
	packedBytes := in.Rows * depth
	if !integers {
		packedBytes *= 4
	} else if m.c.encoding == C.TYPE_I8 {
		packedBytes *= int(set.i8_input_bytes)
	}
	scratch, ok := r.takeScratch(packedBytes + in.Rows*depth/int(m.c.chunk)*C.sizeof_chunk_scale)
	if !ok {
		return
	}
	tiles, span := ceilDiv(in.Rows, int(set.tile_rows)), 1
	if tiles > 1 && integers && set.wide_rows > 0 {
		tiles, span = ceilDiv(in.Rows, int(set.wide_rows)), 2
	}
	bands := min(ceilDiv(packedBytes, bandBytes), tiles)
	job := C.linear_job{
		out:    describe(out, in.Rows, m.outputs),
		in:     describe(in, in.Rows, int(m.c.inputs)),
		m:      m.c,
		packed: start[C.char](scratch),
		scales: start[C.chunk_scale](scratch[packedBytes:]),
		tiles:  C.int(tiles),
		height: C.int(in.Rows / max(tiles, 1)),
		taller: C.int(in.Rows % max(tiles, 1)),
		bands:  C.int(bands),
		span:   C.int(span),
	}
	run(r.backend, set.pack_input, &job, tiles)
	run(r.backend, set.linear, &job, bands*int(m.c.panel_count)/span)
}

func (r *runner) Select(out, in kernels.Buffer) {
	for i, from := range r.Batch.Outputs {
		copy(row(out, i), row(in, int(from)))
	}
}

func (r *runner) Export(rows kernels.Buffer) {
	for i := range rows.Rows {
		r.Result.Values = append(r.Result.Values, row(rows, i)...)
	}
}
