package engine

import (
	"errors"
	"time"

	"github.com/penstock-llm/penstock/kernels"
)

// Event is one piece of a reply. Exactly one exported field is set. A request yields its PromptLogprobs (if asked
// for) first, then Deltas, or from a classifier its Logits, and ends with exactly one Summary.
type Event struct {
	// PromptLogprobs has the prompt's tokens after the first, which has no logprob.
	PromptLogprobs []Token
	Delta          *Delta
	// Logits has a row, with one for each label, for the prompt or for each of the request's Inputs.
	Logits  [][]float32
	Summary *Summary

	charged int // see [Charged]
}

// Delta continues one choice. Joined, a choice's deltas are the same whether streamed or not.
type Delta struct {
	Choice int // from 0 to N-1; best first when BestOf exceeds N
	// Text is valid UTF-8, and may lag behind Tokens while it could be part of a stop word.
	Text string
	// Reasoning is what a [Request.Chat] keeps out of Text.
	Reasoning string
	// Tokens are all that were generated, an end token or a stop word's tokens included.
	Tokens []Token
	// Withheld counts those that a [Veto] kept out of Tokens.
	Withheld int
	// Finish is set on a choice's last delta, and only there.
	Finish FinishReason
	// Rejected marks a candidate that best-of passed over, or that was vetoed. These come last, whole, and are
	// numbered from N in order of rank.
	Rejected bool
	// Reward is set if the choice was scored.
	Reward *Reward
}

// Generated counts its tokens, withheld or not.
func (d *Delta) Generated() int { return len(d.Tokens) + d.Withheld }

// Token is a token with the model's own logprob, and the top logprobs that the request asked for.
type Token = kernels.SampledToken

// FinishReason says why a choice ended.
type FinishReason string

// The reasons.
const (
	FinishStop   FinishReason = "stop"
	FinishLength FinishReason = "length"
	// FinishFiltered marks a [Veto.Fallback].
	FinishFiltered FinishReason = "content_filter"
)

// Summary is a request's final event.
type Summary struct {
	// Err is nil on success. Otherwise it is an [*Error] or a [ScoreFunc]'s, and the counts are those reached.
	Err error

	Seed          int64
	PromptTokens  int
	CachedTokens  int // of the prompt, found in the prefix cache when first admitted
	OutputTokens  int // over all sampled choices, rejected ones included
	LongestChoice int // in tokens, which is how many steps the reply took
	// ReasoningTokens are those of OutputTokens whose text went to [Delta.Reasoning].
	ReasoningTokens int

	// Submitted is zero if the reply was abandoned.
	Submitted time.Time
	// Times are from submission, and zero if never reached.
	Queued, FirstToken, Total time.Duration
	// Ranking is how long the request then waited for its [ScoreFunc].
	Ranking time.Duration

	// Candidates is zero unless the choices were ranked, or under a [Veto].
	Candidates Tally
	// Scoring is the [ScoreFunc]'s part, which follows Total. It is nil if there was none.
	Scoring *Summary
	// Scorers are the parts of a [ScoreFunc]'s own summary, if it has any.
	Scorers []ScorerSummary

	// rivals takes a classifier's job through a [ScoreFunc] to the generator, which knows the winners.
	rivals *job
}

// Tally counts a request's candidates. One may count under several flaws.
type Tally struct {
	All, Vetoed, Empty, Duplicate int
	PartlyRead                    int // by some scorer
	CutOff                        int // by the limit on output
	Fallbacks                     int // choices that no candidate was left for
}

// ScorerSummary is the work of one scorer. Its Err need not be the request's.
type ScorerSummary struct {
	Summary
	// Name is the one that callers see, and ID tells it from other variants' scorers.
	Name, ID string
	// Model is the engine that scored, or nil if that is another server.
	Model *Engine
	// Skipped says that it failed, and that the others ranked without it.
	Skipped bool
}

// Skipped names the scorers that a request was ranked without.
func (s *Summary) Skipped() (names []string) {
	if s.Scoring == nil {
		return nil
	}
	for _, scorer := range s.Scoring.Scorers {
		if scorer.Skipped {
			names = append(names, scorer.Name)
		}
	}
	return names
}

// ScorerErr joins the failures of a request's scorers, which it may have outlived.
func (s *Summary) ScorerErr() (err error) {
	if s.Scoring == nil {
		return nil
	}
	for _, scorer := range s.Scoring.Scorers {
		err = errors.Join(err, scorer.Err)
	}
	return err
}
