package jinja

import (
	"fmt"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

// The limits keep a template from hanging or ending the process.
const (
	maxSource  = 1 << 20
	maxName    = 256
	maxNesting = 300    // of the source's tags and brackets
	maxDepth   = 4000   // of calls, expressions and values while rendering
	maxRange   = 100000 // as in Jinja's sandbox

	// All that a rendering allocates, garbage included, may be leastMemory and memoryPerByte times the size of its
	// variables, up to maxMemory.
	leastMemory   = 16 << 20
	memoryPerByte = 16
	maxMemory     = 128 << 20

	itemSize = 32 // the bytes charged for a list's item, with a small value in it
)

// The prices of rendering, in a [meter.Meter]'s steps.
const (
	operationSteps = 25
	// For each byte of a string:
	decodeSteps  = 6   // that is read a character at a time
	lookupSteps  = 30  // whose characters are looked up in tables
	patternSteps = 250 // that goes through a regular expression, or through several changes of case

	// maxScanSteps bounds one pass over a string, which can't pause.
	maxScanSteps = 50_000_000
)

// budget is what a rendering has used.
type budget struct {
	meter                      *meter.Meter
	memory, memoryLimit, depth int
}

func exceed(format string, args ...any) { panic(meter.LimitError(fmt.Sprintf(format, args...))) }

func (b *budget) spend(steps int) {
	if err := b.meter.Spend(steps); err != nil {
		panic(err)
	}
}

func (b *budget) work(operations int) { b.spend(operations * operationSteps) }

// scan charges for a pass over s, at a price for each byte.
func (b *budget) scan(s string, price int) {
	if len(s)*price > maxScanSteps {
		exceed("the template works on a string that is longer than the limit of %d bytes for that operation", maxScanSteps/price)
	}
	b.spend(len(s) * price)
}

// read charges for a quick pass over v, if v is a string.
func (b *budget) read(v any) {
	if s, ok := asString(v); ok {
		b.scan(s, 1)
	}
}

// decode charges for counting the characters of v, if v is a string.
func (b *budget) decode(v any) {
	if s, ok := asString(v); ok {
		b.scan(s, either(isASCII(s), 2, decodeSteps))
	}
}

// search charges for finding a string in s, which at worst compares it at many places, and returns that string.
func (b *budget) search(s string, wanted any) string {
	b.scan(s, 1+len(toString(wanted))/128)
	return toString(wanted)
}

// allocate charges for count items of size bytes. Call it before allocating them.
func (b *budget) allocate(count, size int) {
	if count <= 0 || size <= 0 {
		return
	}
	if count > maxMemory || size > maxMemory || b.memory+count*size > b.memoryLimit {
		exceed("the template makes more than the limit of %d MiB of values", b.memoryLimit>>20)
	}
	b.memory += count * size
	b.spend(count * size)
}

func (b *budget) enter() {
	b.work(1)
	if b.depth++; b.depth > maxDepth {
		exceed("the template recurses too deeply, past the limit of %d levels", maxDepth)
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
