package jinja

import "math"

type forLoop struct {
	target          assigner
	loopSlot        int
	body, otherwise block
	recursive       bool

	testFrame  *frame
	testTarget assigner
	test       expression
}

func (f *forLoop) run(s *scope, items any, depth int) flow {
	s.chargeRetained()
	s.allocate(4, itemSize)
	l := &loop{forLoop: f, outer: s, rest: s.iterate(items), depth: depth, index: -1}
	if f.test != nil {
		// Each item is tested only when it is needed, since the body may change the outcome.
		inner := f.testFrame.open(s)
		inner.chargeRetained()
		l.rest = filterIterator(l.rest, func(item any) bool {
			f.testFrame.reset(inner)
			f.testTarget(inner, item)
			return truth(f.test(inner))
		})
	}
	inner, empty := f.body.open(s), true
	for l.peek(1) {
		l.index++
		l.previous, l.current = l.current, l.ahead[0]
		if len(l.ahead) == 1 {
			l.ahead = l.ahead[:0] // keeps its capacity
		} else {
			l.ahead = l.ahead[1:]
		}
		f.body.reset(inner)
		f.target(inner, l.current)
		inner.values[f.loopSlot] = l
		ending := f.body.run(inner)
		if ending == broken {
			break
		}
		empty = empty && ending == continued // as in Jinja, else runs unless some iteration reached the body's end
	}
	if empty && f.otherwise.run != nil {
		return f.otherwise.run(f.otherwise.open(s))
	}
	return finished
}

// loop is the value of the variable loop, inside a for.
type loop struct {
	*forLoop
	outer             *scope
	rest              iterator
	ahead             []any // taken from rest, and yet to be visited
	previous, current any
	index, depth      int
	lastChanged       any
}

// peek reports whether n more items follow.
func (l *loop) peek(n int) bool {
	for len(l.ahead) < n {
		item, ok := l.rest()
		if !ok {
			return false
		}
		if len(l.ahead) > 0 {
			l.outer.allocate(1, itemSize)
		}
		l.ahead = append(l.ahead, item)
	}
	return true
}

func (l *loop) remaining() int {
	l.peek(math.MaxInt)
	return len(l.ahead)
}

func (l *loop) attribute(name string) (any, bool) {
	switch name {
	case "index":
		return l.index + 1, true
	case "index0":
		return l.index, true
	case "revindex":
		return l.remaining() + 1, true
	case "revindex0":
		return l.remaining(), true
	case "length":
		return l.index + 1 + l.remaining(), true
	case "first":
		return l.index == 0, true
	case "last":
		return !l.peek(1), true
	case "depth":
		return l.depth + 1, true
	case "depth0":
		return l.depth, true
	case "previtem":
		return l.previous, l.index > 0
	case "nextitem":
		if l.peek(1) {
			return l.ahead[0], true
		}
	}
	return loopMethods.bound(l, name)
}

var loopMethods = table(
	variadic("cycle", func(_ *renderer, self any, args []any, keywords *dict) any {
		if len(args) == 0 || keywords.size() > 0 {
			fail("cycle takes the items to cycle through")
		}
		return args[self.(*loop).index%len(args)]
	}),
	variadic("changed", func(r *renderer, self any, args []any, _ *dict) any {
		l, last := self.(*loop), self.(*loop).lastChanged
		l.lastChanged = r.tuple(args...)
		return !r.equal(last, l.lastChanged)
	}),
)

func (l *loop) recurse(args []any) string {
	if !l.recursive || len(args) != 1 {
		fail("only a loop marked recursive can be called, with its items")
	}
	return l.outer.divert(func() { l.run(l.outer, args[0], l.depth+1) })
}
