package jinja

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// attribute evaluates v.name, which is an attribute or else an item. name is a string, passed as any to avoid boxing it.
func (r *renderer) attribute(v, name any) any {
	if result, ok := r.ownAttribute(v, name); ok {
		return result
	}
	if result, ok := r.ownItem(v, name); ok {
		return result
	}
	return missing(v, name)
}

// item is v[key]: an item, or else an attribute.
func (r *renderer) item(v, key any) any {
	if result, ok := r.ownItem(v, key); ok {
		return result
	}
	if isString(key) {
		if result, ok := r.ownAttribute(v, key); ok {
			return result
		}
	}
	return missing(v, key)
}

func missing(v, key any) undefined {
	name, ok := asString(key)
	if !ok {
		return undefined("the " + typeName(v) + " has no such item")
	}
	return undefined("the " + typeName(v) + " has no attribute '" + name[:min(len(name), 40)] + "'")
}

func (r *renderer) ownAttribute(v, key any) (any, bool) {
	r.read(key)
	name := toString(key)
	refuse := func(names ...string) {
		if slices.Contains(names, name) {
			unsupported("the attribute %s of a %s", name, either(is[markup](v), "string marked safe", typeName(v)))
		}
	}
	switch o := defined(v).(type) {
	case *dict:
		switch name {
		case "clear", "pop", "popitem", "setdefault", "update":
			return unsafe(v, name), true
		}
		return dictMethods.bound(v, name)
	case *namespace:
		return r.get(&o.dict, key)
	case *loop:
		return o.attribute(name)
	case string, markup:
		if is[markup](v) {
			refuse("escape", "format", "format_map", "join", "replace", "center", "ljust", "rjust", "striptags", "unescape")
		}
		return stringMethods.bound(v, name)
	case *sequence:
		switch i := slices.Index([]string{"grouper", "list"}, name); {
		case o.grouped && i >= 0:
			return o.items[i], true
		case !o.plain():
			refuse("start", "stop", "step", "count", "index", "mapping", "isdisjoint")
		case o.kind == listKind && slices.Contains([]string{"append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort"}, name):
			return unsafe(v, name), true
		case o.kind == listKind || name != "copy":
			return sequenceMethods.bound(v, name)
		}
	case *cycler:
		if refuse("items", "pos"); name == "current" {
			return o.items[o.position], true
		}
		return cyclerMethods.bound(v, name)
	case *function:
		if is[*macro](o.self) {
			refuse("name", "arguments", "caller", "catch_kwargs", "catch_varargs", "explicit_caller")
		} else if o.name == "dict" && name == "fromkeys" {
			return dictMethods.bound(v, name)
		}
	case *generator:
		refuse("send", "throw", "close")
	case bool, int, float64:
		refuse("real", "imag", "numerator", "denominator", "conjugate", "bit_length", "bit_count", "to_bytes", "from_bytes",
			"as_integer_ratio", "is_integer", "hex", "fromhex")
	}
	return nil, false
}

func unsafe(v any, name string) undefined {
	return undefined("a template may not change a " + typeName(v) + " with " + name + ", here or in transformers")
}

// public returns name, or fails if the sandbox forbids it as a namespace's attribute.
func public(name any) any {
	if s, _ := asString(name); strings.HasPrefix(s, "_") {
		fail("a namespace's attribute may not start with an underscore, as %.100s does", s)
	}
	return name
}

func (r *renderer) ownItem(v, key any) (any, bool) {
	if d, ok := defined(v).(*dict); ok {
		if q, ok := key.(*sequence); ok && q.kind != tupleKind || is[*dict](key) {
			return nil, false
		}
		return r.get(d, key)
	}
	i, ok := asInt(key)
	q, isSequence := v.(*sequence)
	if !ok || !isString(v) && (!isSequence || !q.indexable()) {
		return nil, false
	}
	r.decode(v)
	n := length(v)
	if i < 0 {
		i += n
	}
	switch {
	case i < 0 || i >= n:
		return nil, false
	case isSequence:
		return q.items[i], true
	}
	return like(v, substring(toString(v), i, i+1)), true
}

// substring is s[start:stop] in characters, for bounds that aren't negative.
func substring(s string, start, stop int) string {
	skip := func(s string, n int) string {
		for ; n > 0 && s != ""; n-- {
			_, size := utf8.DecodeRuneInString(s)
			s = s[size:]
		}
		return s
	}
	s = skip(s, start)
	return s[:len(s)-len(skip(s, stop-start))]
}

// bound resolves one end of a slice of n items, and keeps it between low and high.
func bound(v any, fallback, n, low, high int) int {
	if v == nil {
		return fallback
	}
	i := toInt(v)
	if i < 0 {
		i += n
	}
	return min(max(i, low), high)
}

func (r *renderer) slice(v, from, to, by any) any {
	q, isSequence := v.(*sequence)
	want(isString(v) || isSequence && q.indexable(), "a string or a list to slice", v)
	r.decode(v)
	n, step := length(v), 1
	if by != nil {
		step = min(max(toInt(by), -n-1), n+1)
	}
	start, stop := bound(from, 0, n, 0, n), bound(to, n, n, 0, n)
	switch {
	case step == 0:
		fail("a slice's step cannot be zero")
	case step < 0:
		start, stop = bound(from, n-1, n, -1, n-1), bound(to, -1, n, -1, n-1)
	case step == 1 && isSequence:
		r.allocate(2, itemSize)
		return &sequence{kind: q.kind, items: q.items[start:max(start, stop)]}
	case step == 1:
		return like(v, substring(toString(v), start, stop))
	}
	var picked []any
	for items, i := r.items(v), start; step > 0 && i < stop || step < 0 && i > stop; i += step {
		picked = append(picked, items[i])
	}
	if isSequence {
		return r.sequence(q.kind, picked)
	}
	return like(v, r.join("", picked, toString))
}
