package engine

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/kvcache"
)

// Request is what every protocol asks of the engine. A nil field takes its default. Numbers are
// as wide as any protocol's, so that the one validation sees them before they are narrowed.
type Request struct {
	Prompt []int64
	// CacheSalt is any text. Requests share cached pages only if their salts are equal.
	CacheSalt string
	// Inputs replace Prompt for a classifier to score several that start alike. What they have in
	// common is computed once, and so are equal ones. A classifier ignores the fields below.
	Inputs [][]int32
	// Source is the prompt as a reward model should read it; the text of Prompt.
	Source *formatter.Source
	// TurnStarts are further stop words, where a formatter would open another turn. A Chat has its template's.
	TurnStarts []string
	// ReplyStart is the part of the reply that Prompt already has, which a reward model reads too.
	ReplyStart string
	// Chat says that Prompt is from the chat template. A model's reasoning then comes apart from its
	// answer, and stop words and a reward model see only the answer.
	Chat bool

	N      *int64 // choices returned; 1
	BestOf *int64 // choices sampled, of which the N with the highest reward, or else mean logprob, return; N

	MaxTokens *int64 // as many as the context and the pool allow
	MinTokens int64  // end tokens are banned, and stop words ignored, until this many
	IgnoreEOS bool
	Stop      []string
	// ShowSpecial spells out the special tokens in a reply, but for the one that ends it.
	ShowSpecial bool

	Seed              *int64 // random, as is -1, and reported in the summary
	LogitBias         map[int64]float64
	RepetitionPenalty *float64 // 1
	FrequencyPenalty  float64
	PresencePenalty   float64
	Temperature       *float64 // 1
	TopK              int64    // 0, -1 and anything past the vocabulary are no filter
	TopP              *float64 // 1
	MinP              float64

	TopLogprobs    int64 // alternatives reported with each token
	PromptLogprobs bool  // report the prompt's tokens too

	// Stream delivers text as it is generated. Otherwise, and when BestOf exceeds N, each
	// returned choice arrives whole, so that the caller is woken only at the end.
	Stream bool
}

// NewRequest is what the parameters ask for, but for a prompt.
func NewRequest(g params.Generation) Request {
	return Request{
		CacheSalt: params.Or(g.CacheSalt, ""), BestOf: g.BestOf,
		MaxTokens: g.MaxOutputTokens, MinTokens: params.Or(g.MinOutputTokens, 0), IgnoreEOS: params.Or(g.IgnoreEOS, false), Stop: g.StoppingWords,
		Seed: g.Seed, Temperature: g.Temperature, TopK: params.Or(g.TopK, 0), TopP: g.TopP, MinP: params.Or(g.MinP, 0),
		RepetitionPenalty: g.RepetitionPenalty, FrequencyPenalty: params.Or(g.FrequencyPenalty, 0), PresencePenalty: params.Or(g.PresencePenalty, 0),
	}
}

// salt is a digest, so that nobody can find another text with the same one.
func (r *Request) salt() kvcache.Salt {
	digest := sha256.Sum256([]byte(r.CacheSalt))
	return kvcache.Salt{binary.LittleEndian.Uint64(digest[:]), binary.LittleEndian.Uint64(digest[8:])}
}

// IDs widens tokens to a [Request.Prompt].
func IDs(tokens []int32) []int64 {
	ids := make([]int64, len(tokens))
	for i, token := range tokens {
		ids[i] = int64(token)
	}
	return ids
}
