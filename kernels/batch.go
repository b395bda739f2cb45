package kernels

// Batch is one step's work, as plain data. Each token to compute is a row.
type Batch struct {
	// Copies happen first, in order.
	Copies []PageCopy
	Tokens []int32
	// Placeholders replace tokens that the host has not seen yet.
	Placeholders []Placeholder
	// Groups cover the rows in order, without gaps.
	Groups []Group
	// Outputs are the rows that need logits, ascending.
	Outputs []int32
	// Samples are ordered by Output.
	Samples []Sample
}

// PageCopy copies a page's keys and values in every layer.
type PageCopy struct{ From, To int32 }

// Placeholder makes a row's token the one that a sample of the runner's previous step picked.
type Placeholder struct{ Row, Sample int32 }

// Group is the sequences that share a prefix, which attention reads once for all of them.
type Group struct {
	// SharedPages counts the leading pages that every branch has in common. They are full, and
	// lie before every branch's first row.
	SharedPages int
	Branches    []Branch
}

// Branch is a run of consecutive rows that continue one sequence.
type Branch struct {
	Position int // of its first row
	Rows     int
	// Pages holds the whole sequence, from position 0 through its last row.
	Pages []int32
}

// Sample picks one token from one output's logits. Several samples may use the same output.
type Sample struct {
	Output int32 // index into the batch's Outputs
	// Sampling is nil to pick Token, which scores a token that is already known.
	Sampling *Sampling
	Token    int32
	// Key is all the sample's randomness: see [SampleKey].
	Key uint64
	// Prompt and Generated are the tokens that penalties count. If the output's row is carried,
	// its token counts as generated too, and must not be listed.
	Prompt, Generated []int32
	// Banned tokens are never picked, unless every token is.
	Banned []int32
	// TopLogprobs is how many of the likeliest tokens to report.
	TopLogprobs int
}

// Sampling shapes the distribution of a sample. The fields apply in order, and must be finite.
// A filter keeps the best token, and keeps all tokens that tie with one it keeps.
type Sampling struct {
	Bias []Bias // each token at most once
	// RepetitionPenalty divides the positive logits of prompt and generated tokens, and multiplies
	// the negative ones. It is positive; 1 is none.
	RepetitionPenalty float32
	// FrequencyPenalty is subtracted for each time a token was generated, PresencePenalty once.
	FrequencyPenalty, PresencePenalty float32
	// Temperature below [GreedyBelow] picks the highest logit, and the lowest id among equals.
	Temperature float32
	TopK        int     // 0 is no filter
	TopP        float32 // 1 is no filter
	MinP        float32 // 0 is no filter
}

// GreedyBelow is the smallest temperature that samples.
const GreedyBelow = 1e-5

// Bias is added to one token's logit.
type Bias struct {
	Token int32
	Value float32
}

// SampleKey derives a sample's randomness from what identifies it in a request, so that neither
// batching nor recomputation changes a reply.
func SampleKey(seed uint64, choice, position int) uint64 {
	return splitMix(splitMix(splitMix(seed)+uint64(choice)) + uint64(position))
}

func splitMix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}

// Result is what a step gives back to the host.
type Result struct {
	Tokens []SampledToken // one for each sample
	Values []float32      // the exported rows, one after another
}

// SampledToken is the outcome of a sample. Logprobs are the model's own, before any [Sampling]; if the
// logits were not finite the token is still a valid id, and its Logprob is NaN or infinite.
type SampledToken struct {
	Candidate
	// TopLogprobs are the likeliest tokens, best first, and the lowest id first among equals.
	TopLogprobs []Candidate
}

// Candidate is a token and its log-probability.
type Candidate struct {
	Token   int32
	Logprob float32
}
