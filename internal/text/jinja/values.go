package jinja

import "unicode/utf8"

// A value is nil, a bool, an int, a float64, a string, a *dict, a *function, a *loop, or one of these.
type (
	// undefined says why there is no value. It prints as nothing, and fails in most other uses.
	undefined string
	// markup is a string that safe or escape has made. It escapes what is added to it.
	markup string
	// sequence is a list, a tuple, a range, or a view of a dict.
	sequence struct {
		kind    string
		items   []any
		grouped bool // a tuple made by groupby, whose items have names
	}
	// generator is the result of filters such as map and select. It is true even if empty, has no
	// length, and can be read only once.
	generator struct{ next iterator }
	namespace struct{ dict }
	cycler    struct {
		items    []any
		position int
	}
)

const (
	listKind  = "list"
	tupleKind = "tuple"
	rangeKind = "range"
)

func (r *renderer) sequence(kind string, items []any) *sequence {
	r.allocate(len(items)+2, itemSize)
	return &sequence{kind: kind, items: items}
}

func (r *renderer) list(items []any) *sequence   { return r.sequence(listKind, items) }
func (r *renderer) tuple(items ...any) *sequence { return r.sequence(tupleKind, items) }

// plain reports whether q is a list or a tuple.
func (q *sequence) plain() bool { return q.kind == listKind || q.kind == tupleKind }

func (q *sequence) indexable() bool { return q.plain() || q.kind == rangeKind }

func typeName(v any) string {
	switch v := v.(type) {
	case nil:
		return "NoneType"
	case bool:
		return "bool"
	case int:
		return "int"
	case float64:
		return "float"
	case string, markup:
		return "str"
	case *sequence:
		return v.kind
	case *dict:
		return "dict"
	case *generator:
		return "generator"
	case *namespace:
		return "namespace"
	case *cycler:
		return "cycler"
	case *loop:
		return "loop"
	case *function:
		return "function"
	}
	return "Undefined"
}

func truth(v any) bool {
	switch v := v.(type) {
	case bool:
		return v
	case nil, undefined:
		return false
	case int:
		return v != 0
	case float64:
		return v != 0
	case string:
		return v != ""
	case markup:
		return v != ""
	case *sequence:
		return len(v.items) > 0
	case *dict:
		return v.size() > 0
	}
	return true
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

func mapped[T, U any](list []T, f func(T) U) []U {
	result := make([]U, len(list))
	for i, v := range list {
		result[i] = f(v)
	}
	return result
}

// defined returns v, or fails if v is undefined.
func defined(v any) any {
	if u, ok := v.(undefined); ok {
		fail("%.200s", u)
	}
	return v
}

func asString(v any) (string, bool) {
	if m, ok := v.(markup); ok {
		return string(m), true
	}
	s, ok := v.(string)
	return s, ok
}

func asInt(v any) (int, bool) {
	if v == true {
		return 1, true
	}
	n, ok := v.(int)
	return n, ok || v == false
}

func isString(v any) bool { return is[string](v) || is[markup](v) }
func isNumber(v any) bool { return is[int](v) || is[float64](v) || is[bool](v) }

func want(ok bool, kind string, v any) {
	if !ok {
		fail("expected %s, not %s", kind, typeName(defined(v)))
	}
}

func toString(v any) string {
	s, ok := asString(v)
	want(ok, "a string", v)
	return s
}

func toInt(v any) int {
	n, ok := asInt(v)
	want(ok, "an integer", v)
	return n
}

func toDict(v any) *dict {
	d, ok := v.(*dict)
	want(ok, "a dict", v)
	return d
}

// like returns s as markup if original is markup, and otherwise as a string.
func like(original any, s string) any {
	if is[markup](original) {
		return markup(s)
	}
	return s
}

func length(v any) int {
	switch v := v.(type) {
	case *sequence:
		return len(v.items)
	case *dict:
		return v.size()
	case undefined:
		return 0
	case *loop:
		return v.index + 1 + v.remaining()
	}
	s, ok := asString(v)
	if !ok {
		fail("a %s has no length", typeName(v))
	}
	return utf8.RuneCountInString(s)
}

// iterator returns the next item, or false.
type iterator func() (any, bool)

func isIterable(v any) bool {
	return isString(v) || is[*sequence](v) || is[*dict](v) || is[*generator](v) || is[undefined](v) || is[*loop](v)
}

func (r *renderer) iterate(v any) iterator {
	if g, ok := v.(*generator); ok {
		return g.next
	}
	q, ok := v.(*sequence)
	if !ok {
		q = &sequence{items: r.items(v)}
	}
	i := 0
	return func() (any, bool) {
		if i == len(q.items) {
			return nil, false
		}
		r.work(1)
		i++
		return q.items[i-1], true
	}
}

// items returns all that iterating over v gives. The caller must not change them.
func (r *renderer) items(v any) (items []any) {
	switch v := v.(type) {
	case *sequence:
		r.work(len(v.items))
		return v.items
	case *dict:
		r.allocate(v.size(), itemSize)
		return mapped(v.entries, func(e entry) any { return e.key })
	case *generator:
		for item, ok := v.next(); ok; item, ok = v.next() {
			r.allocate(1, itemSize)
			items = append(items, item)
		}
		return items
	case undefined:
		return nil
	}
	s, ok := asString(v)
	if !ok {
		fail("cannot iterate over a %s", typeName(v))
	}
	r.allocate(len(s), itemSize)
	for items = make([]any, 0, len(s)); s != ""; {
		_, size := utf8.DecodeRuneInString(s)
		items, s = append(items, s[:size]), s[size:]
	}
	return items
}

func filterIterator(next iterator, keep func(any) bool) iterator {
	return func() (any, bool) {
		for {
			if item, ok := next(); !ok || keep(item) {
				return item, ok
			}
		}
	}
}

// generate makes a generator that, like Python's, does nothing until it is read.
func (r *renderer) generate(start func() iterator) *generator {
	r.allocate(8, itemSize)
	var next iterator
	return &generator{func() (any, bool) {
		r.enter()
		defer r.leave()
		if next == nil {
			next = start()
		}
		return next()
	}}
}
