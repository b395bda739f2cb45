package frontend

import (
	"context"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Blend is all the scorers of a model's candidates. It is safe for concurrent use, and nil has none.
type Blend struct {
	Parts    []Part
	fallback string
}

// Part is one scorer of a blend, with its settings. It has a name of its own.
type Part struct {
	submission.Reward
	Scorer Scorer
}

// NewBlend gives nil for no parts. fallback is the reply if every candidate is vetoed.
func NewBlend(parts []Part, fallback string) *Blend {
	if len(parts) == 0 {
		return nil
	}
	return &Blend{Parts: parts, fallback: fallback}
}

func (p Part) weight() float64 { return params.Or(p.Weight, 1) }

// Decides says whether its score can change a reply. ranks says that there are more candidates than choices.
func (p Part) Decides(ranks bool) bool { return p.Vetoes() || ranks && p.weight() != 0 }

// Vetoes is true if any of its scorers can.
func (b *Blend) Vetoes() bool { return b != nil && slices.ContainsFunc(b.Parts, Part.Vetoes) }

// All is nil for no blend.
func (b *Blend) All() []Part {
	if b == nil {
		return nil
	}
	return b.Parts
}

// NameOfModel is the ID of the first part which the index'th of a generator's reward models scores for.
func (b *Blend) NameOfModel(index int) string {
	for _, part := range b.Parts {
		if local, ok := part.Scorer.(localScorer); ok && local.index == index {
			return part.ID()
		}
	}
	return ""
}

// View is what a caller is shown of the candidates.
type View struct {
	// Details adds, wherever candidates are scored, the scorers that can't change the reply.
	Details bool
	// Admin adds to those details the text of vetoed candidates.
	Admin bool
}

// Judge is a blend at work for one call. Nil leaves ranking to the engine.
type Judge struct {
	Blend
	view View
}

// ForCall returns a judge whose prompts share each local scorer's allowance for formatting. A reward
// server has its own limits.
func (b *Blend) ForCall(view View) *Judge {
	if b == nil {
		return nil
	}
	j := &Judge{Blend{slices.Clone(b.Parts), b.fallback}, view}
	for i, part := range j.Parts {
		if local, ok := part.Scorer.(localScorer); ok {
			j.Parts[i].Scorer = local.forCall()
		}
	}
	return j
}

// Attach has the judge rank and veto the choices of a request whose parameters are set. source is what they
// reply to; if it is nil, that is the text of the prompt. replyStart is the part of the reply that the prompt has.
func (j *Judge) Attach(r *engine.Request, source *formatter.Source, replyStart string) {
	if j == nil {
		return
	}
	if j.Vetoes() {
		r.Veto = &engine.Veto{Fallback: j.fallback, Reveal: j.view.Admin && j.view.Details}
	}
	prompt, salt, ranks := r.Prompt, params.Or(r.CacheSalt, ""), r.Ranks()
	r.Score = func(ctx context.Context, generator *engine.Engine, candidates []string) ([]engine.Reward, engine.Summary) {
		bytes := 0
		for _, candidate := range candidates {
			bytes += len(replyStart) + len(candidate)
		}
		if err := engine.Hold(ctx, bytes); err != nil {
			return nil, engine.Summary{Err: err}
		}
		whole := make([]string, len(candidates))
		err := work.Do(ctx, func(ctx context.Context) (err error) {
			if source == nil {
				source = &formatter.Source{Text: generator.Tokenizer().Decode(prompt, tokenizer.DecodeOptions{SkipSpecial: true})}
			}
			for i := 0; i < len(whole) && err == nil; i++ {
				whole[i], err = replyStart+candidates[i], work.Yield(ctx)
			}
			return err
		})
		if err != nil {
			return nil, engine.Summary{Err: err}
		}
		return j.score(ctx, ScoreRequest{*source, whole, salt, generator}, ranks)
	}
}
