package kernels

import "slices"

// RunnerSpec gives the attention geometry of one model, and the size of its KV cache.
type RunnerSpec struct {
	Layers   []LayerSpec
	PageSize int // tokens in a page
	Pages    int // in each cache group's pool
	MaxRows  int // tokens in a step
	// FP8Cache stores keys and values in E4M3 rather than F16. E4M3 saturates. A number beyond F16
	// counts as its token's NaN, and so may a query's, whatever the cache.
	FP8Cache bool
	// BF16 lets a backend round queries, weights and a 16-bit cache to BF16, where that is faster.
	BF16 bool
	// Encoder makes each branch a whole input, whose rows attend both ways. Nothing is kept from step to
	// step: PageSize and Pages are zero, and branches start at position 0 and have no tables. Its layers
	// have as many KV heads as heads, and no sinks, head norms or cache scales. Keys and values are held
	// in at least BF16's precision.
	Encoder bool
}

// LayerSpec is the geometry of one attention layer.
type LayerSpec struct {
	Heads, KVHeads, HeadSize int
	// Window is how many positions a query sees, its own included. Zero is all of them.
	// An encoder's query sees as far ahead as behind.
	Window int
	// Frequencies holds RoPE's HeadSize/2 angles per position, or nil for no rotation.
	// Dimension i is paired with i+HeadSize/2, and a frequency of zero leaves its pair alone.
	Frequencies []float32
}

// CacheGroup is the layers that have one shape and window. They share a pool of pages, and a
// sequence has a page table for each group.
type CacheGroup struct {
	Layers                           []int
	Heads, KVHeads, HeadSize, Window int
}

// CacheGroups lists the groups in the order of their first layers. A [Batch] uses that order too.
func (s RunnerSpec) CacheGroups() (groups []CacheGroup) {
	for i, l := range s.Layers {
		index := slices.IndexFunc(groups, func(g CacheGroup) bool {
			return g.Heads == l.Heads && g.KVHeads == l.KVHeads && g.HeadSize == l.HeadSize && g.Window == l.Window
		})
		if index < 0 {
			index = len(groups)
			groups = append(groups, CacheGroup{Heads: l.Heads, KVHeads: l.KVHeads, HeadSize: l.HeadSize, Window: l.Window})
		}
		groups[index].Layers = append(groups[index].Layers, i)
	}
	return groups
}

// SameTables gives the page tables of a sequence that has the same page numbers in every cache group.
func (s RunnerSpec) SameTables(pages PageTable) []PageTable {
	return slices.Repeat([]PageTable{pages}, len(s.CacheGroups()))
}

// LayerPageBytes is the size of one layer's keys and values in a page of its group, in heads that
// may be padded to a multiple of 16 bytes.
func (s RunnerSpec) LayerPageBytes(g CacheGroup) int {
	headBytes := 2 * g.HeadSize
	if s.FP8Cache {
		headBytes = g.HeadSize
	}
	return 2 * s.PageSize * g.KVHeads * ((headBytes + 15) &^ 15)
}

// PageBytes is the size of PageSize tokens' keys and values in every layer: a page of each cache group.
func (s RunnerSpec) PageBytes() (bytes int64) {
	for _, g := range s.CacheGroups() {
		bytes += int64(len(g.Layers)) * int64(s.LayerPageBytes(g))
	}
	return bytes
}

// Runner runs one model's steps in order. A step is a Forward, a Sample and a Collect.
//
// Two steps may be in flight, on every backend. Overlap scheduling calls Forward(N+1), Collect(N),
// Sample(N+1): the device stays busy, and yet the samples are built from the newest tokens.
//
// A backend may record the operations that body and head issue, and replay them for later batches.
// So they must depend only on the counts of rows, and may be called more than once.
type Runner interface {
	// Forward queues a model's layers, which leave a hidden row for each of the batch's outputs.
	// The batch must not change until Sample returns.
	Forward(batch *Batch, body func(Ops)) error
	// Sample queues the head for the latest Forward, and keeps no reference to the samples, which are
	// ordered by Output. The head may use [Ops.Outputs], Linear, SampleLogits and Export.
	Sample(samples []Sample, head func(Ops)) error
	// Collect waits for the oldest step in flight. The result is valid until the runner's next call.
	Collect() (*Result, error)
}

// Result is what a step gives back to the host.
type Result struct {
	Tokens []SampledToken // one for each sample
	Values []float32      // the exported rows, one after another
}

// RunStep runs one whole step, and waits for it. The head is nil if the step needs no logits.
func RunStep(r Runner, batch *Batch, body func(Ops), samples []Sample, head func(Ops)) (*Result, error) {
	if head == nil {
		head = func(Ops) {}
	}
	if err := r.Forward(batch, body); err != nil {
		return nil, err
	}
	if err := r.Sample(samples, head); err != nil {
		return nil, err
	}
	return r.Collect()
}
