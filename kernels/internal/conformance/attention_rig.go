package conformance

import (
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// attentionRig is a runner with attention layers, and its free pages.
type attentionRig struct {
	*rig
	spec        kernels.RunnerSpec
	cacheGroups int
	runner      kernels.Runner
	layers      []kernels.Attention
	free        []int32
	// The widest of the layers' inputs, and of their outputs.
	width, outWidth int
}

// sequence has its rows in the current step, and its pages in the first cache group.
type sequence struct {
	position, rows int
	pages          []int32
	shared         int
}

func qkvWidth(l kernels.LayerSpec) int { return (l.Heads + 2*l.KVHeads) * l.HeadSize }

func (c attentionCase) start(r *rig, pages int) *attentionRig {
	return c.startWith(r, pages, c.layers()...)
}

func (c attentionCase) startWith(r *rig, pages int, layers ...kernels.LayerSpec) *attentionRig {
	spec := kernels.RunnerSpec{Layers: layers, PageSize: c.pageSize, Pages: pages, MaxRows: plainRows, FP8Cache: c.fp8, BF16: c.bf16}
	a := &attentionRig{rig: r, spec: spec, cacheGroups: len(spec.CacheGroups()), runner: must(r.backend.NewRunner(spec)), free: countTo(pages)}
	for i, l := range layers {
		a.width, a.outWidth = max(a.width, qkvWidth(l)), max(a.outWidth, l.Heads*l.HeadSize)
		odd := float32(i % 2)
		layer := kernels.Attention{Layer: i, Scale: float32(float64(1+odd) / math.Sqrt(float64(l.HeadSize)))}
		layer.KeyScale, layer.ValueScale = 0.03*odd, 0.7*odd
		layer.F16KeyScale, layer.F16ValueScale = 0.25*odd, 0.125*odd
		if c.normalize {
			layer.QueryNorm, layer.KeyNorm = r.norm(l.HeadSize, false), r.norm(l.HeadSize, false)
		}
		if c.sinks {
			sinks := r.normal(l.Heads, 4)
			sinks[0] = 100 * (1 - 2*odd) // whose exponential is beyond float32
			layer.Sinks = must(r.backend.LoadVector(sinks))
		}
		a.layers = append(a.layers, layer)
	}
	a.poison()
	r.random.Shuffle(pages, func(i, j int) { a.free[i], a.free[j] = a.free[j], a.free[i] })
	return a
}

// pageIn gives a page another number in each cache group, so that using the wrong table shows.
func (a *attentionRig) pageIn(cache int, page int32) int32 {
	return (page + int32(cache)) % int32(a.spec.Pages)
}

func (a *attentionRig) copies(from, to int32) (copies []kernels.PageCopy) {
	for cache := range a.cacheGroups {
		copies = append(copies, kernels.PageCopy{Cache: int32(cache), From: a.pageIn(cache, from), To: a.pageIn(cache, to)})
	}
	return copies
}

func (a *attentionRig) group(sequences ...*sequence) kernels.Group {
	group := kernels.Group{SharedPages: sequences[0].shared}
	for _, s := range sequences {
		tables := make([]kernels.PageTable, a.cacheGroups)
		for cache := range tables {
			for _, page := range s.pages {
				tables[cache] = append(tables[cache], a.pageIn(cache, page))
			}
		}
		group.Branches = append(group.Branches, kernels.Branch{Position: s.position, Rows: s.rows, Tables: tables})
	}
	return group
}

// poison fills every page with NaN, so that using a token that was never stored shows.
func (a *attentionRig) poison() {
	rows := a.spec.PageSize
	var inputs []kernels.Buffer
	for _, l := range a.spec.Layers {
		inputs = append(inputs, a.buffer(slices.Repeat([]float32{float32(math.NaN())}, rows*qkvWidth(l)), qkvWidth(l), ordinary))
	}
	batch := &kernels.Batch{Tokens: make([]int32, rows), Groups: []kernels.Group{a.group(&sequence{rows: rows, pages: []int32{0}})}}
	a.rig.step(a.runner, batch, func(ops kernels.Ops) {
		for i, layer := range a.layers {
			ops.RotateStore(inputs[i], layer)
		}
	})
	batch = &kernels.Batch{}
	for _, page := range countTo(a.spec.Pages)[1:] {
		batch.Copies = append(batch.Copies, a.copies(0, page)...)
	}
	a.rig.step(a.runner, batch, func(kernels.Ops) {})
}

// grow moves a sequence on to its next rows.
func (a *attentionRig) grow(s *sequence, rows int) *sequence {
	s.position, s.rows = s.position+s.rows, rows
	for len(s.pages)*a.spec.PageSize < s.position+rows {
		s.pages, a.free = append(s.pages, a.free[0]), a.free[1:]
	}
	return s
}

// fork gives a prompt's branches their first row, and each a copy of its unfinished page.
func (a *attentionRig) fork(prompt *sequence, count int) (branches []*sequence, copies []kernels.PageCopy) {
	length := prompt.position + prompt.rows
	shared := length / a.spec.PageSize
	for range count {
		branch := a.grow(&sequence{position: length, pages: slices.Clone(prompt.pages[:shared]), shared: shared}, 1)
		if branches = append(branches, branch); shared < len(prompt.pages) {
			copies = append(copies, a.copies(prompt.pages[shared], branch.pages[shared])...)
		}
	}
	return branches, copies
}

// step runs every layer on values, which has a.width numbers for each row, and gives their outputs.
func (a *attentionRig) step(values []float32, copies []kernels.PageCopy, groups ...[]*sequence) (results [][]float32) {
	rows := len(values) / a.width
	batch := &kernels.Batch{Copies: copies, Tokens: make([]int32, rows)}
	for _, sequences := range groups {
		batch.Groups = append(batch.Groups, a.group(sequences...))
	}
	var inputs, outputs []kernels.Buffer
	for _, l := range a.spec.Layers {
		inputs = append(inputs, a.buffer(values[:rows*qkvWidth(l)], qkvWidth(l), ordinary))
		outputs = append(outputs, a.output(rows, l.Heads*l.HeadSize, ordinary))
		slices.Reverse(values) // so that the layers differ
	}
	a.rig.step(a.runner, batch, func(ops kernels.Ops) {
		for i, layer := range a.layers {
			ops.RotateStore(inputs[i], layer)
			ops.Attend(outputs[i], inputs[i], layer)
		}
	})
	for _, out := range outputs {
		results = append(results, a.read(out)...)
	}
	return results
}
