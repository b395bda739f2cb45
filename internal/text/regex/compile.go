package regex

import (
	"errors"
	"slices"
	"strings"

	"github.com/dlclark/regexp2/v2/syntax"
)

type compiler struct {
	spans  int
	groups map[int]int // their spans, by number
	err    error
}

var errUnsupported = errors.New(`it has a condition, a balancing group, \X, or a reference that ignores case`)

// compile returns a matcher of n followed by next, which counts its steps and its depth.
func (c *compiler) compile(n *syntax.RegexNode, next matcher) matcher {
	match := c.node(n, next)
	return func(s *search, at int) bool {
		if s.depth++; s.depth > maxDepth {
			s.err = errTooDeep
		}
		matched := s.spend(nodeSteps) && match(s, at)
		s.depth--
		return matched
	}
}

func (c *compiler) node(n *syntax.RegexNode, next matcher) matcher {
	if holds := anchors[n.T]; holds != nil {
		return func(s *search, at int) bool { return holds(s, at) && next(s, at) }
	}
	switch n.T {
	case syntax.NtOne, syntax.NtNotone, syntax.NtSet:
		return newClass(n).greedy(1, 1, false, next)
	case syntax.NtOneloop, syntax.NtNotoneloop, syntax.NtSetloop:
		return newClass(n).greedy(n.M, n.N, false, next)
	case syntax.NtOneloopatomic, syntax.NtNotoneloopatomic, syntax.NtSetloopatomic:
		return newClass(n).greedy(n.M, n.N, true, next)
	case syntax.NtOnelazy, syntax.NtNotonelazy, syntax.NtSetlazy:
		return newClass(n).lazy(n.M, n.N, next)
	case syntax.NtMulti:
		text := string(n.Str)
		return func(s *search, at int) bool { return s.literal(text, isBackward(n), next, at) }
	case syntax.NtConcatenate, syntax.NtGroup:
		for _, child := range slices.Backward(n.Children) {
			next = c.compile(child, next)
		}
		return next
	case syntax.NtAlternate:
		return c.alternatives(n, next)
	case syntax.NtLoop, syntax.NtLazyloop:
		return c.loop(n, next)
	case syntax.NtPosLook, syntax.NtNegLook, syntax.NtAtomic:
		return c.atomic(n, next)
	case syntax.NtCapture:
		return c.capture(n, next)
	case syntax.NtRef:
		return c.reference(n, next)
	}
	c.err = errUnsupported
	return next
}

func isBackward(n *syntax.RegexNode) bool { return n.Options&syntax.RightToLeft != 0 }

var anchors = map[syntax.NodeType]matcher{
	syntax.NtEmpty:       func(*search, int) bool { return true },
	syntax.NtNothing:     func(*search, int) bool { return false },
	syntax.NtBeginning:   func(_ *search, at int) bool { return at == 0 },
	syntax.NtStart:       func(s *search, at int) bool { return at == s.previous },
	syntax.NtEnd:         func(s *search, at int) bool { return at == len(s.text) },
	syntax.NtEndZ:        func(s *search, at int) bool { return at == len(s.text) || s.text[at:] == "\n" },
	syntax.NtBol:         func(s *search, at int) bool { return at == 0 || s.text[at-1] == '\n' },
	syntax.NtEol:         func(s *search, at int) bool { return at == len(s.text) || strings.HasPrefix(s.text[at:], "\n") },
	syntax.NtBoundary:    (*search).atBoundary,
	syntax.NtNonboundary: func(s *search, at int) bool { return !s.atBoundary(at) },
	// The parser puts this after a leading loop, inside whose run no later attempt could succeed.
	syntax.NtUpdateBumpalong: func(s *search, at int) bool {
		s.tried = max(s.tried, at)
		return true
	},
}

func (c *compiler) alternatives(n *syntax.RegexNode, next matcher) matcher {
	var branches []matcher
	for _, child := range n.Children {
		branches = append(branches, c.compile(child, next))
	}
	return func(s *search, at int) bool {
		return slices.ContainsFunc(branches, func(branch matcher) bool { return branch(s, at) || s.err != nil })
	}
}

func (c *compiler) newSpan() int {
	c.spans++
	return c.spans - 1
}

// loop repeats a group. A round that matches nothing ends it.
func (c *compiler) loop(n *syntax.RegexNode, next matcher) matcher {
	i := c.newSpan()
	var body matcher
	decide := func(s *search, at int) bool {
		rounds := s.spans[i]
		again := func() bool { return s.with(i, span{count: rounds.count + 1, start: at}, body, at) }
		switch {
		case !s.spend(nodeSteps):
			return false
		case rounds.count < n.M:
			return again()
		case rounds.count == n.N || rounds.start == at:
			return next(s, at)
		case n.T == syntax.NtLazyloop:
			return next(s, at) || again()
		}
		return again() || next(s, at)
	}
	body = c.compile(n.Children[0], decide)
	return func(s *search, at int) bool { return s.with(i, span{start: -1}, decide, at) }
}

// atomic matches a lookaround or an atomic group, into which nothing backtracks.
func (c *compiler) atomic(n *syntax.RegexNode, next matcher) matcher {
	body := c.compile(n.Children[0], stop)
	return func(s *search, at int) bool {
		matched := body(s, at)
		if n.T == syntax.NtAtomic {
			at = s.end
		}
		return matched != (n.T == syntax.NtNegLook) && next(s, at)
	}
}

func (c *compiler) group(number int) int {
	if _, ok := c.groups[number]; !ok {
		c.groups[number] = c.newSpan()
	}
	return c.groups[number]
}

func (c *compiler) capture(n *syntax.RegexNode, next matcher) matcher {
	if n.N != -1 {
		c.err = errUnsupported
	}
	opening, group := c.newSpan(), c.group(n.M)
	body := c.compile(n.Children[0], func(s *search, at int) bool {
		from, saved := s.spans[opening].start, s.spans[group]
		s.spans[group] = span{1, min(from, at), max(from, at)}
		if next(s, at) {
			return true // the span stays, for a reference after the atomic node that may end here
		}
		s.spans[group] = saved
		return false
	})
	return func(s *search, at int) bool { return s.with(opening, span{start: at}, body, at) }
}

func (c *compiler) reference(n *syntax.RegexNode, next matcher) matcher {
	if n.Options&syntax.IgnoreCase != 0 {
		c.err = errUnsupported
	}
	i := c.group(n.M)
	return func(s *search, at int) bool {
		group := s.spans[i]
		return group.count > 0 && s.literal(s.text[group.start:group.end], isBackward(n), next, at)
	}
}
