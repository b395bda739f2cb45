package kernels

// RunnerSpec gives the attention geometry of one model and the size of its page pool.
type RunnerSpec struct {
	Layers   int
	Heads    int
	KVHeads  int
	HeadSize int
	// Frequencies holds RoPE's HeadSize/2 angles per position, or nil for no rotation.
	// Dimension i is paired with i+HeadSize/2.
	Frequencies []float32
	PageSize    int // tokens in a page
	Pages       int
	MaxRows     int // tokens in a step
	// FP8Cache stores keys and values in E4M3 rather than F16. E4M3 saturates. A number beyond F16
	// counts as its token's NaN, and so may a query's, whatever the cache.
	FP8Cache bool
}

// PageBytes is the size of one page: keys and values for every layer, in heads that may be padded
// to a multiple of 16 bytes.
func (s RunnerSpec) PageBytes() int64 {
	headBytes := 2 * s.HeadSize
	if s.FP8Cache {
		headBytes = s.HeadSize
	}
	return int64(s.Layers) * int64(s.KVHeads) * int64((headBytes+15)&^15) * int64(s.PageSize) * 2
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
