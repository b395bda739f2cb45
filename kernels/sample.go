package kernels

// Sample asks for one token from one output's logits. Several samples may use the same output.
type Sample struct {
	Output int32 // index into the batch's Outputs
	// Sampling is nil to get the logprob of Token, which is already known.
	Sampling *Sampling
	Token    int32
	// Key is all the sample's randomness: see [SampleKey].
	Key uint64
	// Prompt and Generated are the tokens that penalties count.
	Prompt, Generated []int32
	// Banned tokens are never sampled, unless every token is banned.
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
	// Temperature below [GreedyBelow] takes the highest logit, and the lowest id among equals.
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

// SampledToken is the outcome of a [Sample]. Logprobs are the model's own, before any [Sampling]; if
// the logits were not finite the token is still a valid id, and its Logprob is NaN or infinite.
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
