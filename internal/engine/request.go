package engine

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kvcache"
)

// Request is one prompt, and what to do with it. The engine keeps its slices, and does not change them.
type Request struct {
	Prompt []int32
	// Inputs replace Prompt for a classifier to score several that start alike. Their shared prefix is
	// computed once, and so are equal ones.
	Inputs [][]int32
	// Seconds is nil, or has for each of the Inputs its [kernels.Branch.Second].
	Seconds []int
	// Rivals says that the Inputs are a [ScoreFunc]'s candidates, in order, after one context. Only the
	// generator's winners then stay in the prefix cache. Of the fields below, a classifier reads only CacheSalt.
	Rivals bool

	// Generation must be within the ranges that package params checks. Unless it says otherwise, the
	// seed is random, BestOf is N, and the output is as long as the context and the pool allow.
	params.Generation
	// N is how many choices return, if more than one. If BestOf is greater, they are the best of that many.
	N int
	// Score ranks those choices. Without it they are ranked by mean logprob.
	Score ScoreFunc
	// Veto, which needs Score, has every choice scored before any of it is sent.
	Veto *Veto
	// LogitBias has each token at most once, and only tokens of the vocabulary.
	LogitBias []kernels.Bias

	// TurnStarts are further stop words: those with which a reply would open another turn.
	TurnStarts []string
	// Chat says that Prompt opens the assistant's turn of a chat. The reply then ends with the turn, a
	// model's reasoning comes apart from its answer, and stop words and Score see only the answer.
	Chat bool
	// ShowSpecial spells out the special tokens in a reply, but for the one that ends it.
	ShowSpecial bool

	TopLogprobs    int  // how many of the likeliest tokens to report with each token
	PromptLogprobs bool // report the prompt's tokens too

	// Stream delivers text as it is generated. Otherwise, and when BestOf exceeds N or there is a Veto, each
	// returned choice arrives whole, so that the caller is woken only at the end.
	Stream bool
}

// Ranks says that more choices are asked for than return.
func (r *Request) Ranks() bool { return params.Or(r.BestOf, 0) > int64(max(r.N, 1)) }

// salt is a digest, so that nobody can find another text with the same one.
func (r *Request) salt() kvcache.Salt {
	digest := sha256.Sum256([]byte(params.Or(r.CacheSalt, "")))
	return kvcache.Salt{binary.LittleEndian.Uint64(digest[:]), binary.LittleEndian.Uint64(digest[8:])}
}
