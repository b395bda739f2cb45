package jinja

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// str is Python's function of that name.
func (r *renderer) str(v any) string {
	if s, ok := asString(v); ok || is[undefined](v) {
		return s
	}
	return r.repr(v)
}

// repr is Python's function of that name.
func (r *renderer) repr(v any) string {
	b := builder{r: r}
	r.work(2)
	b.repr(v)
	return b.String()
}

func (b *builder) repr(v any) {
	b.r.enter()
	defer b.r.leave()
	switch v := v.(type) {
	case nil:
		b.add("None")
	case bool:
		b.add(either(v, "True", "False"))
	case int:
		b.add(strconv.Itoa(v))
	case float64:
		b.r.work(8)
		b.add(formatFloat(v))
	case undefined:
		b.add("Undefined")
	case string:
		b.quote(v)
	case markup:
		b.add("Markup(")
		b.quote(string(v))
		b.add(")")
	case *namespace:
		b.add("<Namespace ")
		b.repr(&v.dict)
		b.add(">")
	case *dict:
		b.add("{")
		for i, e := range v.entries {
			b.add(either(i > 0, ", ", ""))
			b.repr(e.key)
			b.add(": ")
			b.repr(e.value)
		}
		b.add("}")
	case *sequence:
		opening, closing := v.kind+"([", "])"
		switch v.kind {
		case listKind:
			opening, closing = "[", "]"
		case tupleKind:
			opening, closing = "(", either(len(v.items) == 1, ",)", ")")
		case rangeKind:
			unsupported("printing a range")
		}
		b.add(opening)
		for i, item := range v.items {
			b.add(either(i > 0, ", ", ""))
			b.repr(item)
		}
		b.add(closing)
	default: // Python would print most of these with a memory address
		unsupported("printing a %s", typeName(v))
	}
}

func either[T any](condition bool, then, otherwise T) T {
	if condition {
		return then
	}
	return otherwise
}

func formatFloat(f float64) string {
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return "nan"
	case math.IsInf(f, 0):
		return either(f < 0, "-inf", "inf")
	case size >= 1e16 || size < 1e-4 && size != 0:
		return strconv.FormatFloat(f, 'e', -1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64) + either(f == math.Trunc(f), ".0", "")
}

// escaped adds s, replacing each character c with escape(c) unless that is empty.
func (b *builder) escaped(s string, escape func(rune) string) {
	done := 0
	for i, c := range s {
		b.r.spend(either(c < utf8.RuneSelf, decodeSteps, lookupSteps))
		if text := escape(c); text != "" {
			_, size := utf8.DecodeRuneInString(s[i:])
			b.r.work(6)
			b.add(s[done:i], text)
			done = i + size
		}
	}
	b.add(s[done:])
}

func (b *builder) quote(s string) {
	quote := either(strings.Contains(s, "'") && !strings.Contains(s, `"`), '"', '\'')
	b.add(string(quote))
	b.escaped(s, func(c rune) string {
		switch {
		case c == quote || c == '\\':
			return `\` + string(c)
		case unicode.IsPrint(c):
			return ""
		}
		return escapeRune(c)
	})
	b.add(string(quote))
}

func escapeRune(c rune) string {
	if i := strings.IndexRune("\n\r\t", c); i >= 0 {
		return `\` + "nrt"[i:i+1]
	}
	return fmt.Sprintf(either(c < 1<<8, `\x%02x`, either(c < 1<<16, `\u%04x`, `\U%08x`)), c)
}

var htmlEscapes = [...]string{'&': "&amp;", '<': "&lt;", '>': "&gt;", '\'': "&#39;", '"': "&#34;"}

func (r *renderer) escape(v any) markup {
	if m, ok := v.(markup); ok {
		return m
	}
	b := builder{r: r}
	b.escaped(r.str(v), func(c rune) string {
		if int(c) < len(htmlEscapes) {
			return htmlEscapes[c]
		}
		return ""
	})
	return markup(b.String())
}
