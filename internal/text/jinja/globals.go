package jinja

import (
	"regexp"
	"strings"

	"github.com/ncruces/go-strftime"
)

var globals = table(
	define("raise_exception(message)", func(r *renderer, _ any, a []any) any { return fail("%.2000s", r.str(a[0])) }),
	define("strftime_now(format)", strftimeNow),
	variadic("range", makeRange),
	variadic("dict", func(r *renderer, _ any, args []any, keywords *dict) any { return r.makeDict(args, keywords) }),
	variadic("namespace", func(r *renderer, _ any, args []any, keywords *dict) any {
		d := r.makeDict(args, keywords)
		for _, e := range d.entries {
			public(e.key)
		}
		return &namespace{*d}
	}),
	variadic("cycler", func(r *renderer, _ any, args []any, keywords *dict) any {
		if len(args) == 0 || keywords.size() > 0 {
			fail("cycler takes the items to cycle through")
		}
		return &cycler{items: r.tuple(args...).items}
	}),
	define(`joiner(sep=",\u0020")`, func(_ *renderer, _ any, a []any) any {
		var next any = ""
		return &function{builtin: define("joiner()", func(*renderer, any, []any) (separator any) {
			separator, next = next, a[0]
			return separator
		})}
	}),
).unsupported("function", "lipsum")

var directives = regexp.MustCompile(`(?s)%[-_^#0-9EO:]*.?`)

func strftimeNow(r *renderer, _ any, a []any) string {
	r.scan(toString(a[0]), patternSteps)
	return directives.ReplaceAllStringFunc(toString(a[0]), func(directive string) string {
		r.allocate(1, itemSize)
		switch letter := directive[len(directive)-1:]; {
		case directive == "%z" || directive == "%Z": // transformers passes a time without a zone
			return ""
		case directive == "%-"+letter && strings.Contains("dejklmHIMSUVW", letter):
			return strings.TrimLeft(strftime.Format(directive, r.now), " ")
		case len(directive) != 2 || !strings.Contains("aAbBcCdDefFgGhHIjklmMnpPrRsStTuUVwWxXyY%", letter):
			unsupported("the directive %.10s of strftime_now", directive)
		}
		return strftime.Format(directive, r.now)
	})
}

func makeRange(r *renderer, _ any, args []any, keywords *dict) any {
	if len(args) == 0 || len(args) > 3 || keywords.size() > 0 {
		fail("range takes one to three integers")
	}
	bounds := [3]int{0, 0, 1}
	copy(bounds[either(len(args) == 1, 1, 0):], mapped(args, toInt))
	start, stop, step := bounds[0], bounds[1], bounds[2]
	if step == 0 {
		fail("a range's step cannot be zero")
	}
	n := -intArithmetic("//", intArithmetic("-", start, stop), step)
	if n > maxRange {
		fail("a range may have at most %d items", maxRange)
	}
	q := r.sequence(rangeKind, make([]any, max(n, 0)))
	for i := range q.items {
		q.items[i] = start + i*step
	}
	return q
}

func (r *renderer) makeDict(args []any, keywords *dict) *dict {
	if len(args) > 1 {
		fail("a dict is made from one dict or list of pairs, and keywords")
	}
	d := new(dict)
	for _, arg := range args {
		if from, ok := defined(arg).(*dict); ok {
			r.update(d, from)
			continue
		}
		for _, item := range r.items(arg) {
			pair := r.items(item)
			want(len(pair) == 2, "a key and a value", item)
			r.set(d, pair[0], pair[1])
		}
	}
	return r.update(d, keywords)
}
