// Package kernels defines what a device must do to run a model: hold its weights, and run a
// handful of fused operations over a batch of tokens. A model is a Go function over [Ops], written
// once for every backend.
package kernels

// Backend is one device. It may hold several models. One goroutine at a time uses it, and
// everything it hands out lives until Close.
type Backend interface {
	Device() Device
	// LoadMatrix reads the spec's tensors and keeps them in the backend's own layout.
	LoadMatrix(spec MatrixSpec) (Matrix, error)
	LoadExperts(spec ExpertsSpec) (Experts, error)
	LoadVector(values []float32) (Vector, error)
	NewBuffer(spec BufferSpec) (Buffer, error)
	// NewRunner allocates one model's KV pages.
	NewRunner(spec RunnerSpec) (Runner, error)
	Close() error
}

// Device describes a backend at the time of the call.
type Device struct {
	Name        string // "cpu", "cuda:0"
	Description string // for logs: "AVX-512 VNNI, 2 threads"
	PCIAddress  string // of a GPU, as sysfs spells it: "0000:17:00.0"
	// FreeMemory is the bytes that can still be allocated, or math.MaxInt64 if nobody can tell.
	FreeMemory int64
	// KVBudget is how many of them KV pages take by default.
	KVBudget int64
	// KVScaleBytes is the most that a 16-bit cache adds for each token and KV head.
	KVScaleBytes int
	// Overlap says that a runner only queues a step, so that overlap scheduling pays: see [Runner].
	Overlap bool
	// BF16 says that it rounds F32 and F16 weights, and buffers that are not precise, to BF16.
	BF16 bool
	// ShortSums says that it sums [Int8] weights' products in 16 bits. Each 16 inputs then have a scale, which
	// is raised until no pair's magnitudes total more than 127, and no eight's more than 251.
	ShortSums bool
	// Arithmetics are those that a matrix of each format may ask for, besides [Auto].
	Arithmetics map[Format][]Arithmetic
}

// PageBytes is [RunnerSpec.PageBytes] with the scales that this device adds.
func (d Device) PageBytes(s RunnerSpec) int64 {
	bytes := s.PageBytes()
	if !s.FP8Cache {
		for _, layer := range s.Layers {
			bytes += int64(s.PageSize * layer.KVHeads * d.KVScaleBytes)
		}
	}
	return bytes
}

// Tuner is a backend that can choose among its kernels by timing them.
type Tuner interface {
	// Tune readies the matmuls that some models issue in steps of up to maxRows tokens, and
	// overwrites their buffers. It comes after they have loaded, and before their runners are made.
	Tune(maxRows int, forwards ...func(Ops)) error
}

// Ops are the operations of one step. Each works on all the rows of the buffers it is given.
// Residuals, scores and logits are precise buffers. Embed, Select, Export and the output of Linear take
// either kind, and all other buffers are not precise.
// A matmul's result, unless precise, is good for only one use if that is the very next operation.
// A device failure surfaces in a method of [Runner]; mismatched shapes are a bug, and may panic.
type Ops interface {
	// Rows and Outputs count the batch's Tokens and Outputs. A backend may round them up,
	// unless the step exports.
	Rows() int
	Outputs() int

	// Embed writes each token's row of tokens, plus its position's row of positions and its type's row
	// of types, where those are not nil. For types, see [Branch.Second].
	Embed(out Buffer, tokens, positions, types Matrix)
	// AddNorm adds delta to residual, and writes the normalised sum to out.
	// The zero Buffer as delta adds nothing.
	AddNorm(out, residual, delta Buffer, norm Norm)
	// Linear writes activation(in × weightsᵀ + bias).
	Linear(out, in Buffer, weights Matrix)
	// MoE sends each row through the experts that have its highest scores, the lowest first among
	// equals, and writes the sum of their outputs, weighted by a softmax over those scores. A row
	// whose numbers are not finite spoils no other.
	MoE(out, in, scores Buffer, experts Experts)
	// RotateStore takes rows of query, key and value heads, in that order. It normalises and
	// rotates the queries and keys, and stores keys and values in their pages, if the runner has any.
	// Afterwards qkv is good only for an Attend that comes before the next RotateStore.
	RotateStore(qkv Buffer, layer Attention)
	// Attend writes the attention of the queries in qkv over their stored keys and values. It is causal,
	// but see [RunnerSpec.Encoder]. A token's NaN reaches only the rows that see that token.
	Attend(out, qkv Buffer, layer Attention)
	// Select copies the rows that the batch's Outputs name from in to out. In a later MoE, buffers of
	// Outputs rows must hold the outputs, so that a backend can tell which rows only round them up.
	Select(out, in Buffer)
	// Mean writes, for each of the batch's Outputs, the mean of its branch's rows of in. It is for encoders.
	Mean(out, in Buffer)
	// SampleLogits answers the step's samples for outputs first to first+logits.Rows, leaving logits as is.
	SampleLogits(logits Buffer, first int)
	// Export appends the rows to the result's Values.
	Export(rows Buffer)
}

// Norm is RMS normalisation or, when Centered, layer normalisation.
type Norm struct {
	Weight   Vector
	Bias     Vector // may be none
	Epsilon  float32
	Centered bool
	// Post has AddNorm replace the residual by the normalised sum, as BERT's layers do.
	Post bool
}

// Attention holds one attention layer's weights and scales.
type Attention struct {
	// Layer is its index in the [RunnerSpec], which has its geometry.
	Layer int
	// Scale multiplies the dot product of a query and a key.
	Scale float32
	// Sinks, if there are any, has a logit for each query head. It joins the softmax unscaled, and has no value.
	Sinks Vector
	// QueryNorm and KeyNorm apply to each head before rotation, if they have a Weight.
	QueryNorm, KeyNorm Norm
	// An FP8 cache holds keys and values times the reciprocals of these. Zero is taken as one.
	KeyScale, ValueScale float32
	// These are the same for an F16 cache.
	F16KeyScale, F16ValueScale float32
	// OnlyOutputs lets Attend leave all rows unwritten but those that the batch's Outputs name.
	OnlyOutputs bool
}

// BufferSpec describes room for activations.
type BufferSpec struct {
	Rows, Width int
	// Precise asks for float32, as residuals and logits need. Otherwise 16 bits will do.
	Precise bool
}

// Buffer is a view of consecutive rows of activations on the device.
type Buffer struct {
	Storage any // the backend's own
	First   int // the view's first row in Storage
	Rows    int
	Width   int
}

// Slice returns the view of rows from to to.
func (b Buffer) Slice(from, to int) Buffer {
	if from < 0 || to < from || to > b.Rows {
		panic("kernels: rows outside the buffer")
	}
	return Buffer{Storage: b.Storage, First: b.First + from, Rows: to - from, Width: b.Width}
}
