package frontend

import (
	"github.com/penstock-llm/penstock/internal/submission"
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

// First is nil for no blend.
func (b *Blend) First() Scorer {
	if b == nil {
		return nil
	}
	return b.Parts[0].Scorer
}
