package regex

import (
	"strings"
	"unicode/utf8"

	"github.com/dlclark/regexp2/v2/syntax"
)

// read returns the character after an offset, or before it, and the offset on its other side. That is at if there is none.
func (s *search) read(at int, backward bool) (r rune, to int) {
	if backward {
		r, size := utf8.DecodeLastRuneInString(s.text[:at])
		return r, at - size
	}
	r, size := utf8.DecodeRuneInString(s.text[at:])
	return r, at + size
}

func (s *search) atBoundary(at int) bool {
	isWord := func(backward bool) bool {
		r, to := s.read(at, backward)
		return to != at && syntax.IsWordChar(r)
	}
	return s.spend(4*nodeSteps) && isWord(true) != isWord(false)
}

func (s *search) literal(text string, backward bool, next matcher, at int) bool {
	if s.spend(len(text) / 16); backward {
		return strings.HasSuffix(s.text[:at], text) && next(s, at-len(text))
	}
	return strings.HasPrefix(s.text[at:], text) && next(s, at+len(text))
}

// class matches one character.
type class struct {
	ascii    [utf8.RuneSelf]bool
	contains func(rune) bool
	steps    int // for a call of contains
	backward bool
}

func newClass(n *syntax.RegexNode) *class {
	c := &class{contains: func(r rune) bool { return r == n.Ch }, steps: nodeSteps, backward: isBackward(n)}
	if n.IsNotoneFamily() {
		c.contains = func(r rune) bool { return r != n.Ch }
	} else if n.Set != nil {
		spelled := n.Set.String() // each category and each subtracted set is a table to search
		c.contains, c.steps = n.Set.Contains, 2*nodeSteps*(strings.Count(strings.ToLower(spelled), `\p`)+strings.Count(spelled, "["))+nodeSteps
	}
	for r := range c.ascii {
		c.ascii[r] = c.contains(rune(r))
	}
	return c
}

// accept passes over one character, if it is of the class.
func (c *class) accept(s *search, at int) (to int, ok bool) {
	r, to := s.read(at, c.backward)
	if r < utf8.RuneSelf {
		return to, c.ascii[r] && s.spend(nodeSteps/2)
	}
	return to, to != at && s.spend(c.steps) && c.contains(r)
}

// run passes over at most so many characters of the class.
func (c *class) run(s *search, at, most int) (end, count int) {
	for ; count < most; count++ {
		to, ok := c.accept(s, at)
		if !ok {
			break
		}
		at = to
	}
	return at, count
}

// greedy matches as many characters as it can, and then, unless it is atomic, one fewer at a time.
func (c *class) greedy(least, most int, atomic bool, next matcher) matcher {
	return func(s *search, at int) bool {
		for at, count := c.run(s, at, most); count >= least && s.err == nil; count-- {
			if matched := next(s, at); matched || atomic {
				return matched
			}
			_, at = s.read(at, !c.backward)
		}
		return false
	}
}

// lazy matches as few characters as it can, and then one more at a time.
func (c *class) lazy(least, most int, next matcher) matcher {
	return func(s *search, at int) bool {
		at, count := c.run(s, at, least)
		for ok := count == least; ok; count++ {
			if next(s, at) {
				return true
			}
			at, ok = c.accept(s, at)
			ok = ok && count < most
		}
		return false
	}
}

// firstClass returns the class that a match of n starts with, if n plainly has one.
func firstClass(n *syntax.RegexNode) *class {
	switch {
	case n.T == syntax.NtCapture || n.T == syntax.NtConcatenate || n.T == syntax.NtAtomic:
		return firstClass(n.Children[0])
	case n.T == syntax.NtOne || n.T == syntax.NtSet || (n.IsOneFamily() || n.IsSetFamily()) && n.M > 0:
		return newClass(n)
	}
	return nil
}

// find skips ahead to a character of the class, or by as much as is worth one charge.
func (c *class) find(s *search, at int) int {
	start := at
	for end := min(at+4096, len(s.text)); at < end; {
		if b := s.text[at]; b < utf8.RuneSelf && !c.ascii[b] {
			at++
		} else if to, ok := c.accept(s, at); !ok {
			at = to
		} else {
			break
		}
	}
	s.spend(at - start)
	return at
}
