package jinja

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf16"
)

// encoder writes JSON as Python's json.dumps does.
type encoder struct {
	builder
	ascii, sorted, indented bool
	indent, comma, colon    string
}

func toJSON(r *renderer, v any, a []any) string {
	e := encoder{builder: builder{r: r}, ascii: truth(a[0]), indented: a[1] != nil, sorted: truth(a[3]), comma: ", ", colon: ": "}
	if e.indented {
		e.indent, e.comma = r.indentation(a[1]), ","
	}
	if a[2] != nil {
		separators := r.items(a[2])
		want(len(separators) == 2, "two separators", a[2])
		e.comma, e.colon = toString(separators[0]), toString(separators[1])
	}
	e.value(v, 0)
	return e.String()
}

// indentation converts an indent argument, which is a string or a number of spaces.
func (r *renderer) indentation(v any) string {
	if s, ok := asString(v); ok {
		return s
	}
	return r.repeat(" ", toInt(v))
}

func (e *encoder) value(v any, level int) {
	e.r.enter()
	defer e.r.leave()
	switch v := v.(type) {
	case string, markup:
		e.text(toString(v))
	case *sequence:
		want(v.plain(), "a value that JSON can hold", v)
		e.container("[", "]", len(v.items), level, func(i int) { e.value(v.items[i], level+1) })
	case *dict:
		entries := v.entries
		if e.sorted {
			entries = slices.SortedFunc(slices.Values(entries), func(a, b entry) int { return sign(e.r.order(a.key, b.key)) })
		}
		e.container("{", "}", len(entries), level, func(i int) {
			key, ok := asString(entries[i].key)
			if !ok {
				key = jsonScalar(entries[i].key)
			}
			e.text(key)
			e.add(e.colon)
			e.value(entries[i].value, level+1)
		})
	default:
		e.r.work(6)
		e.add(jsonScalar(v))
	}
}

func sign(f float64) int { return either(f < 0, -1, either(f > 0, 1, 0)) }

func jsonScalar(v any) string {
	want(v == nil || isNumber(v), "a value that JSON can hold", v)
	f, ok := v.(float64)
	switch {
	case v == nil:
		return "null"
	case !ok:
		return fmt.Sprint(v)
	case math.IsNaN(f):
		return "NaN"
	}
	return strings.Replace(formatFloat(f), "inf", "Infinity", 1)
}

func (e *encoder) container(opening, closing string, n, level int, item func(int)) {
	newline := func(level int) {
		if e.indented && n > 0 {
			e.add("\n", e.r.repeat(e.indent, level))
		}
	}
	e.add(opening)
	for i := range n {
		e.add(either(i > 0, e.comma, ""))
		newline(level + 1)
		item(i)
	}
	newline(level)
	e.add(closing)
}

func (e *encoder) text(s string) {
	e.add(`"`)
	e.escaped(s, func(c rune) string {
		if c >= ' ' && c != '"' && c != '\\' && (c <= '~' || !e.ascii) {
			return ""
		}
		if i := strings.IndexRune("\"\\\b\f\n\r\t", c); i >= 0 {
			return `\` + `"\bfnrt`[i:i+1]
		}
		if high, low := utf16.EncodeRune(c); c >= 1<<16 {
			return fmt.Sprintf(`\u%04x\u%04x`, high, low)
		}
		return fmt.Sprintf(`\u%04x`, c)
	})
	e.add(`"`)
}
