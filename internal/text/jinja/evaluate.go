package jinja

import "slices"

// A template compiles to closures of these kinds.
type (
	expression = func(*scope) any
	statement  = func(*scope) flow
	assigner   = func(*scope, any)
)

// flow is how a statement ended.
type flow int

const (
	finished flow = iota
	continued
	broken
)

// onLine wraps an expression or a statement, so that its errors name line and running it counts against the limits.
func onLine[T any](line int, run func(*scope) T) func(*scope) T {
	return func(s *scope) T {
		outer := s.line
		s.line = line
		s.enter()
		result := run(s)
		s.leave()
		s.line = outer
		return result
	}
}

func series(list []statement) statement {
	return func(s *scope) flow {
		for _, run := range list {
			if f := run(s); f != finished {
				return f
			}
		}
		return finished
	}
}

func output(e expression) statement {
	return func(s *scope) flow {
		text := s.str(e(s))
		s.out.add(text)
		return finished
	}
}

func branches(tests []expression, bodies []statement) statement {
	return func(s *scope) flow {
		for i, test := range tests {
			if s.work(1); truth(test(s)) {
				return bodies[i](s)
			}
		}
		return finished
	}
}

func assignment(assign assigner, value expression) statement {
	return func(s *scope) flow {
		assign(s, value(s))
		return finished
	}
}

func unpack(targets []assigner) assigner {
	return func(s *scope, v any) {
		items := s.items(v)
		if len(items) != len(targets) {
			fail("cannot unpack %d values into %d names", len(items), len(targets))
		}
		for i, assign := range targets {
			assign(s, items[i])
		}
	}
}

func setAttribute(object expression, name string) assigner {
	var key any = name
	return func(s *scope, v any) {
		n, ok := object(s).(*namespace)
		if !ok {
			fail("cannot set the attribute %s of anything but a namespace", name)
		}
		s.set(&n.dict, public(key), v)
	}
}

func with(b block, targets []assigner, values []expression) statement {
	return func(s *scope) flow {
		inner := b.open(s)
		for i, assign := range targets {
			assign(inner, values[i](s))
		}
		return b.run(inner)
	}
}

// capture renders a block into a slot, evaluates value, which reads that slot, and passes the result to use.
func capture(b block, slot int, value expression, use assigner) statement {
	return func(s *scope) flow {
		inner := b.open(s)
		text, f := b.text(inner)
		if inner.values[slot] = text; f == finished {
			use(s, value(inner))
		}
		return f
	}
}

func constant(v any) expression    { return func(*scope) any { return v } }
func variable(slot int) expression { return func(s *scope) any { return s.values[slot] } }

func negation(e expression) expression { return func(s *scope) any { return !truth(e(s)) } }

func choice(test, then, otherwise expression) expression {
	return func(s *scope) any {
		if truth(test(s)) {
			return then(s)
		}
		return otherwise(s)
	}
}

func operation(operator string, left, right expression) expression {
	if operator != "and" && operator != "or" {
		return func(s *scope) any { return s.operate(operator, left(s), right(s)) }
	}
	decisive := operator == "or"
	return func(s *scope) any {
		if v := left(s); truth(v) == decisive {
			return v
		}
		return right(s)
	}
}

func comparison(operators []string, operands []expression) expression {
	return func(s *scope) any {
		left := operands[0](s)
		for i, operator := range operators {
			right := operands[i+1](s)
			if s.work(1); !s.compare(operator, left, right) {
				return false
			}
			left = right
		}
		return true
	}
}

func (s *scope) evaluate(list []expression) []any {
	s.work(len(list))
	return mapped(list, func(e expression) any { return e(s) })
}

func sequenceLiteral(kind string, items []expression) expression {
	return func(s *scope) any { return s.sequence(kind, s.evaluate(items)) }
}

func dictLiteral(keysAndValues []expression) expression {
	return func(s *scope) any {
		d := s.update(new(dict), nil)
		for pair := range slices.Chunk(s.evaluate(keysAndValues), 2) {
			s.set(d, pair[0], pair[1])
		}
		return d
	}
}

func attribute(object expression, name string) expression {
	var key any = name
	return func(s *scope) any { return s.attribute(object(s), key) }
}

func subscript(object, key expression) expression {
	return func(s *scope) any { return s.item(object(s), key(s)) }
}

type arguments struct {
	positional         []expression
	keywords           []keyword
	more, moreKeywords expression // *args and **kwargs
}

type keyword struct {
	name  string
	value expression
}

func (a *arguments) evaluate(s *scope) (positional []any, keywords *dict) {
	positional = s.evaluate(a.positional)
	if a.more != nil {
		more := s.items(a.more(s))
		s.allocate(len(more), itemSize)
		positional = append(positional, more...)
	}
	if a.keywords == nil && a.moreKeywords == nil {
		return positional, nil
	}
	keywords = new(dict)
	add := func(name string, value any) {
		if _, repeated := s.get(keywords, name); repeated {
			fail("the argument %s is given twice", name)
		}
		s.set(keywords, name, value)
	}
	for _, k := range a.keywords {
		add(k.name, k.value(s))
	}
	if a.moreKeywords != nil {
		for _, e := range toDict(a.moreKeywords(s)).entries {
			add(toString(e.key), e.value)
		}
	}
	return positional, keywords
}

func call(callee expression, args *arguments) expression {
	return func(s *scope) any {
		f := callee(s)
		positional, keywords := args.evaluate(s)
		switch f := defined(f).(type) {
		case *function:
			return f.call(s.renderer, f.self, positional, keywords)
		case *loop:
			return f.recurse(positional)
		}
		return fail("cannot call a %s", typeName(f))
	}
}
