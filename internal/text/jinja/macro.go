package jinja

type macro struct {
	name                    string
	params                  []parameter
	caller, varargs, kwargs int // slots, or -1 if the macro takes no such arguments
	body                    block
}

type parameter struct {
	name     string
	slot     int
	fallback expression
}

func (m *macro) define(s *scope) any {
	s.chargeRetained()
	s.allocate(4, itemSize)
	return &function{variadic(m.name, func(_ *renderer, _ any, args []any, keywords *dict) any {
		inner := m.body.open(s)
		m.bind(inner, args, keywords)
		text, _ := m.body.text(inner)
		return text
	}), m}
}

func (m *macro) bind(s *scope, args []any, keywords *dict) {
	var omitted []parameter
	for i, p := range m.params {
		given := i < len(args)
		if given {
			s.values[p.slot] = args[i]
		} else if s.values[p.slot], given = s.pop(&keywords, p.name); !given {
			s.values[p.slot], omitted = m.body.slots[p.slot].missing, append(omitted, p)
		}
	}
	if m.caller >= 0 {
		if s.values[m.caller], _ = s.pop(&keywords, "caller"); s.values[m.caller] == nil {
			s.values[m.caller] = m.body.slots[m.caller].missing
		}
	}
	if m.kwargs >= 0 {
		s.values[m.kwargs] = s.update(new(dict), keywords)
	} else if keywords.size() > 0 {
		fail("the macro %s takes no argument %s", m.name, keywords.entries[0].key)
	}
	if extra := args[min(len(args), len(m.params)):]; m.varargs >= 0 {
		s.values[m.varargs] = s.tuple(extra...)
	} else if len(extra) > 0 {
		fail("the macro %s takes at most %d arguments", m.name, len(m.params))
	}
	for _, p := range omitted {
		if p.fallback != nil {
			s.values[p.slot] = p.fallback(s)
		}
	}
}
