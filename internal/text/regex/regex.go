// Package regex matches a tokenizer's regular expressions. They look ahead, which takes backtracking, so a match can
// take any time. regexp2 parses them, but its engine can't count its steps or pause, and this one does both.
//
// compile.go turns each node of the syntax tree into a closure, and characters.go has those that read the text.
package regex

import (
	"fmt"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2/syntax"

	"github.com/penstock-llm/penstock/internal/text/meter"
)

const (
	maxDepth  = 50_000 // of nodes in one match, each of which holds a few frames of the stack
	nodeSteps = 12
	// A search may take leastSteps, and stepsPerByte of its text. Real expressions need under a fifth of the latter,
	// but Command R's is quadratic in the digits of a number, and the former lets it read 10,000.
	leastSteps   = 250_000_000
	stepsPerByte = 500
)

var (
	errBacktracks = meter.LimitError(fmt.Sprintf("the tokenizer's regular expression backtracks for more than the limit of %d million steps, and %d for each byte",
		leastSteps/1_000_000, stepsPerByte))
	errTooDeep = meter.LimitError(fmt.Sprintf("a match of the tokenizer's regular expression has more than the limit of %d parts", maxDepth))
)

// Regex is safe for concurrent use.
type Regex struct {
	root  matcher
	first *class // of every match's first character; nil if that is not known
	spans int    // how many a search needs
}

// Compile parses an expression in which, as in Oniguruma, ^ and $ match at each line.
func Compile(expression string) (*Regex, error) {
	tree, err := syntax.Parse(expression, syntax.ParseOptions{RegexOptions: syntax.Multiline})
	if err != nil {
		return nil, err
	}
	c := compiler{groups: map[int]int{}}
	root := c.compile(tree.Root.Children[0], stop)
	return &Regex{root, firstClass(tree.Root), c.spans}, c.err
}

// Find calls yield with the byte range of each match in text, which is valid UTF-8. It stops at the first error.
func (r *Regex) Find(m *meter.Meter, text string, yield func(start, end int) error) error {
	s := &search{meter: m, text: text, left: leastSteps + stepsPerByte*len(text), spans: make([]span, r.spans)}
	s.spend(100 + 4*r.spans)
	for at := 0; at <= len(text) && s.err == nil; {
		if r.first != nil {
			at = r.first.find(s, at)
		}
		s.tried = at
		clear(s.spans)
		if s.spend(r.spans) && r.root(s, at) && s.err == nil {
			s.err, s.previous, s.tried = yield(at, s.end), s.end, at
			if s.end > at {
				at = s.end
				continue
			}
		}
		_, size := utf8.DecodeRuneInString(text[s.tried:])
		at = s.tried + max(size, 1)
	}
	return s.err
}

// search is the state of one call to Find.
type search struct {
	meter    *meter.Meter
	text     string
	spans    []span // one for each loop and each group
	depth    int
	left     int // steps
	end      int // where [stop] was last reached
	previous int // where the last match ended
	tried    int // if this attempt fails, no match starts at or before it
	err      error
}

// span is how often a loop or a group has matched, and where it last did.
type span struct{ count, start, end int }

// spend reports whether the search may go on.
func (s *search) spend(steps int) bool {
	switch s.left -= steps; {
	case s.err != nil:
	case s.left < 0:
		s.err = errBacktracks
	default:
		s.err = s.meter.Spend(steps)
	}
	return s.err == nil
}

// with matches next while a span has another value.
func (s *search) with(i int, value span, next matcher, at int) bool {
	saved := s.spans[i]
	s.spans[i] = value
	matched := next(s, at)
	s.spans[i] = saved
	return matched
}

// matcher reports whether the rest of the expression matches at an offset.
type matcher func(s *search, at int) bool

func stop(s *search, at int) bool {
	s.end = at
	return true
}
