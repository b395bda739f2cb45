package jinja

import (
	"context"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/work"
)

// The limits keep a template from hanging or ending the process.
const (
	maxSource  = 1 << 20
	maxNesting = 300       // of the source's tags and brackets
	maxDepth   = 4000      // of calls, expressions and values while rendering
	maxSteps   = 1 << 26   // a few seconds
	maxMemory  = 512 << 20 // all that one rendering allocates, garbage included
	maxRange   = 100000    // as in Jinja's sandbox

	itemSize      = 32 // the bytes charged for a list's item, with a small value in it
	bytesPerStep  = 16
	stepsPerYield = 4096
)

// budget is what a rendering has used.
type budget struct {
	ctx                  context.Context
	steps, memory, depth int
	yieldAt              int // in steps
}

func (b *budget) work(steps int) {
	if b.steps += steps; b.steps > maxSteps {
		fail("the template takes more than %d steps", maxSteps)
	}
	if b.steps > b.yieldAt {
		b.yieldAt = b.steps + stepsPerYield
		if err := work.Yield(b.ctx); err != nil {
			panic(err)
		}
	}
}

// read charges for scanning v, if v is a string.
func (b *budget) read(v any) {
	if s, ok := asString(v); ok {
		b.work(len(s) / bytesPerStep)
	}
}

// allocate charges for count items of size bytes. Call it before allocating them.
func (b *budget) allocate(count, size int) {
	if count <= 0 || size <= 0 {
		return
	}
	if count > maxMemory || size > maxMemory || b.memory+count*size > maxMemory {
		fail("the template makes more than %d MiB of values", maxMemory>>20)
	}
	b.memory += count * size
}

func (b *budget) enter() {
	b.work(1)
	if b.depth++; b.depth > maxDepth {
		fail("the template recurses too deeply")
	}
}

func (b *budget) leave() { b.depth-- }

// builder is a strings.Builder that charges the budget, and fails past limit bytes unless limit is 0.
type builder struct {
	strings.Builder
	r     *renderer
	limit int
}

func (b *builder) add(parts ...string) {
	for _, s := range parts {
		if b.limit > 0 && b.Len()+len(s) > b.limit {
			panic(ErrTooLong)
		}
		b.r.allocate(len(s), 1)
		b.Grow(len(s)) // doubles, which leaves less garbage than append
		b.WriteString(s)
	}
}

func (r *renderer) repeat(s string, count int) string {
	r.allocate(count, len(s))
	return strings.Repeat(s, max(count, 0))
}

// concat returns a + b. If a is the longest string built so far, b is appended in place, so that a template that
// accumulates its whole output in a variable takes linear time and memory.
func (r *renderer) concat(a, b string) string {
	if b == "" {
		return a
	}
	if r.longest == nil || a != r.longest.String() {
		if r.longest != nil && len(a)+len(b) <= r.longest.Len() {
			r.allocate(len(a)+len(b), 1)
			return a + b
		}
		r.longest = &builder{r: r}
		r.longest.add(a)
	}
	r.longest.add(b)
	return r.longest.String()
}
