package scheduler

import (
	"sort"

	"github.com/penstock-llm/penstock/kvcache"
)

// Config sizes the pool and limits a step. Every number is positive, but see Encoder.
type Config struct {
	Pages    int
	PageSize int
	// CacheGroups counts the model's pools of pages. Every group keeps a sequence's every position, so
	// the pools fill alike, and one page number stands for that page in each of them.
	CacheGroups int

	StepTokens    int
	StepPrompts   int
	StepSequences int

	// ReserveTokens is how many output tokens of each branch must have pages set aside before a
	// group starts. Longer outputs take pages as they grow, and may cause preemption.
	ReserveTokens int
	NoPrefixCache bool

	// Encoder says that the model reads each branch whole, in one step. Its groups have only suffixes, and
	// take no pages, so Pages and CacheGroups are zero, and NoPrefixCache is set. A branch
	// longer than StepTokens has a step to itself.
	Encoder bool
}

// places counts the sequences that a step can hold.
func (c Config) places() int { return min(c.StepSequences, c.StepTokens) }

// Shape is the size of a group: Branches continuations, of Output tokens each, of one Prompt.
type Shape struct {
	Prompt, Branches, Output int
	// Suffixes counts the known tokens between the prompt and each branch's output. Nil is none.
	Suffixes []int
}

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
		shape.Output = shorter + 1
		return c.pagesFor(shape) > c.Pages
	})
}

// pagesFor counts the prompt's full pages once, and the rest once for each branch that writes.
func (c Config) pagesFor(shape Shape) int {
	if c.Encoder {
		return 0
	}
	shared := shape.Prompt / c.PageSize
	if shape.Suffixes == nil {
		writers := shape.Branches
		if shape.Output <= 1 { // first tokens come from the prompt's last row
			writers = 1
		}
		return shared + writers*(c.pagesOf(shape.Prompt, shape.Output)-shared)
	}
	pages := shared
	for _, suffix := range shape.Suffixes {
		pages += c.pagesOf(shape.Prompt+suffix, shape.Output) - shared
	}
	return pages
}

// pagesOf counts the pages of one sequence.
func (c Config) pagesOf(input, output int) int {
	return (positions(input, output) + c.PageSize - 1) / c.PageSize
}

// positions counts a branch's keys and values. Nothing follows its last token, which needs none.
func positions(input, output int) int { return input + output - 1 }
