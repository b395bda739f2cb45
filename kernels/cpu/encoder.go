package cpu

// #include "jobs.h"
import "C"

import "github.com/penstock-llm/penstock/kernels"

// planEncoder cuts each input into blocks of queries. The cuts depend on that input alone, and so its bits do.
func (r *runner) planEncoder(onlyOutputs bool) []C.encoder_block {
	r.blocks = r.blocks[:0]
	add := func(first, most int32) {
		input := r.InputOf(first)
		end := input.First + input.Rows
		r.blocks = append(r.blocks, C.encoder_block{
			first: C.int32_t(first), count: C.int32_t(min(end-first, most)),
			input_first: C.int32_t(input.First), input_end: C.int32_t(end),
		})
	}
	if onlyOutputs {
		for _, row := range r.Batch.Outputs {
			add(row, 1)
		}
		return r.blocks
	}
	for _, input := range r.Inputs {
		for row := input.First; row < input.First+input.Rows; row += C.ENCODER_QUERIES {
			add(row, C.ENCODER_QUERIES)
		}
	}
	return r.blocks
}

func (r *runner) describeEncoder(qkv kernels.Buffer, layer kernels.Attention) C.encoder_job {
	spec := r.Spec.Layers[layer.Layer]
	return C.encoder_job{
		qkv:       describe(qkv, r.Rows(), 3*spec.Heads*spec.HeadSize),
		heads:     C.int(spec.Heads),
		head_size: C.int(spec.HeadSize),
		reach:     C.int(r.reach(spec.Window)),
		scale:     C.float(layer.Scale),
		rotations: r.rotations[r.Layers[layer.Layer].RoPE].pinned,
	}
}

// reach is how many rows a query sees on each side, within its input.
func (r *runner) reach(window int) int {
	if window == 0 {
		return r.Rows()
	}
	return min(window-1, r.Rows())
}

func (r *runner) rotateEncoder(qkv kernels.Buffer, layer kernels.Attention) {
	if job := r.describeEncoder(qkv, layer); job.rotations != nil {
		run(r.backend, r.backend.set.rotate_encoder, &job, r.Rows())
	}
}

func (r *runner) attendEncoder(out, qkv kernels.Buffer, layer kernels.Attention) {
	scratch, ok := r.takeScratch(r.backend.threads * C.ATTEND_SCRATCH)
	if !ok {
		return
	}
	job, blocks := r.describeEncoder(qkv, layer), r.planEncoder(layer.OnlyOutputs)
	job.out = describe(out, r.Rows(), qkv.Width/3)
	job.blocks, job.scratch = pin[C.encoder_block](&r.pinner, blocks), start[C.char](scratch)
	run(r.backend, r.backend.set.attend_encoder, &job, len(blocks)*int(job.heads))
}

func (r *runner) Mean(out, in kernels.Buffer) {
	for i, output := range r.Batch.Outputs {
		input, mean := r.InputOf(output), Row(out, i)
		clear(mean)
		for row := range input.Rows {
			for j, x := range Row(in, int(input.First+row)) {
				mean[j] += x
			}
		}
		for j := range mean {
			mean[j] /= float32(input.Rows)
		}
	}
}
