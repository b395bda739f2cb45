package scheduler

import (
	"sort"

	"github.com/penstock-llm/penstock/kvcache"
)

// Config sizes the pool and limits a step. Every number is positive.
type Config struct {
	Pages    int
	PageSize int

	StepTokens    int
	StepPrompts   int
	StepSequences int

	// ReserveTokens is how many output tokens of each branch must have pages set aside before a
	// group starts. Longer outputs take pages as they grow, and may cause preemption.
	ReserveTokens int
	NoPrefixCache bool
}

// Shape is the size of a group: Branches continuations, of Output tokens each, of one Prompt.
type Shape struct{ Prompt, Branches, Output int }

// Fit reports whether a group, with every branch at full length, fits in free pages.
// If not, the error is a [*kvcache.OutOfPagesError].
func (c Config) Fit(shape Shape, free int) error {
	if needed := c.pagesFor(shape); needed > free {
		return &kvcache.OutOfPagesError{Needed: needed, Free: free, Total: c.Pages}
	}
	return nil
}

// LongestOutput is the most tokens, up to shape's own Output, with which it fits the whole pool.
func (c Config) LongestOutput(shape Shape) int {
	return sort.Search(shape.Output, func(shorter int) bool {
		return c.pagesFor(Shape{shape.Prompt, shape.Branches, shorter + 1}) > c.Pages
	})
}

// pagesFor counts the prompt's full pages once, and the rest once for each branch that writes.
func (c Config) pagesFor(shape Shape) int {
	shared := shape.Prompt / c.PageSize
	whole := (shape.positions() + c.PageSize - 1) / c.PageSize
	return shared + shape.sequences()*(whole-shared)
}

// positions counts a branch's keys and values. Nothing follows its last token, which needs none.
func (s Shape) positions() int { return s.Prompt + s.Output - 1 }

// sequences counts those that run at once. First tokens come from the prompt's last row, so
// branches run only if they need a second.
func (s Shape) sequences() int {
	if s.Output <= 1 {
		return 1
	}
	return s.Branches
}
