package ref

import (
	"cmp"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

func (r *runner) SampleLogits(logits kernels.Buffer, first int) {
	from, to := r.SamplesFor(first, logits.Rows)
	for i := from; i < to; i++ {
		sample := &r.Samples[i]
		stored := row(logits, int(sample.Output)-first)
		raw := make([]float64, len(stored))
		for token, logit := range stored {
			raw[token] = float64(logit)
		}
		token := sample.Token
		if sample.Sampling != nil {
			edited := slices.Clone(raw)
			for _, edit := range r.AppendEdits(nil, sample, stored) {
				edited[edit.Token] = float64(edit.Logit)
			}
			token = choose(edited, sample.Sampling, sample.Key)
		}
		total := logSumExp(raw)
		candidate := func(token int32) kernels.Candidate {
			return kernels.Candidate{Token: token, Logprob: float32(raw[token] - total)}
		}
		sampled := kernels.SampledToken{Candidate: candidate(token)}
		if sample.TopLogprobs > 0 {
			for _, token := range rank(raw)[:min(sample.TopLogprobs, len(raw))] {
				sampled.TopLogprobs = append(sampled.TopLogprobs, candidate(token))
			}
		}
		r.Result.Tokens[i] = sampled
	}
}

// rank lists the tokens from the highest logit down.
func rank(logits []float64) []int32 {
	tokens := make([]int32, len(logits))
	for i := range tokens {
		tokens[i] = int32(i)
	}
	slices.SortStableFunc(tokens, func(a, b int32) int { return cmp.Compare(logits[b], logits[a]) })
	return tokens
}

func choose(logits []float64, sampling *kernels.Sampling, key uint64) int32 {
	kept := rank(logits)
	best := kept[0]
	if sampling.Temperature < kernels.GreedyBelow {
		return best
	}
	weight := func(token int32) float64 {
		return math.Exp((logits[token] - logits[best]) / float64(sampling.Temperature))
	}
	keepThrough := func(last int32) {
		kept = slices.DeleteFunc(kept, func(token int32) bool { return logits[token] < logits[last] })
	}
	if sampling.TopK > 0 && sampling.TopK < len(kept) {
		keepThrough(kept[sampling.TopK-1])
	}
	if sampling.TopP < 1 {
		var total, mass float64
		for _, token := range kept {
			total += weight(token)
		}
		for _, token := range kept {
			if mass += weight(token); mass >= float64(sampling.TopP)*total {
				keepThrough(token)
				break
			}
		}
	}
	// The Gumbel-max trick, without its logarithms: give each token an exponential variate, and the
	// least variate over weight falls to a token in proportion to its weight.
	winner, least := best, math.Inf(1)
	for _, token := range kept {
		score := exponential(key, token) / weight(token)
		if weight(token) >= float64(sampling.MinP) && score < least {
			winner, least = token, score
		}
	}
	return winner
}

// exponential is a token's standard exponential variate in a sample. All backends use this same
// function, so a seed means the same on each.
func exponential(key uint64, token int32) float64 {
	hash := mix(mix(uint32(token)^uint32(key)) + uint32(key>>32))
	return -math.Log1p(-(float64(hash) + 0.5) / (1 << 32))
}

// mix is MurmurHash3's finaliser.
func mix(x uint32) uint32 {
	x = (x ^ x>>16) * 0x85ebca6b
	x = (x ^ x>>13) * 0xc2b2ae35
	return x ^ x>>16
}
