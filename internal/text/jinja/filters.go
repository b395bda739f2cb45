package jinja

import (
	"errors"
	"math"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

var filters builtins

func init() {
	filters = table(append(collectionFilters(),
		define(`default(default_value="", boolean=false)`, func(_ *renderer, v any, a []any) any {
			return either(is[undefined](v) || truth(a[1]) && !truth(v), a[0], v)
		}),
		define("attr(name)", func(r *renderer, v any, a []any) any {
			result, ok := r.ownAttribute(v, a[0])
			return either[any](ok, result, missing(v, a[0]))
		}),
		define("tojson(ensure_ascii=false, indent=null, separators=null, sort_keys=false)", toJSON),

		define("string()", func(r *renderer, v any, _ []any) any { return like(v, r.str(v)) }),
		define("safe()", func(r *renderer, v any, _ []any) markup { return markup(r.str(v)) }),
		define("escape()", func(r *renderer, v any, _ []any) markup { return r.escape(v) }),
		define("forceescape()", func(r *renderer, v any, _ []any) markup { return r.escape(r.str(v)) }),
		viaMethod("lower()", "lower"), viaMethod("upper()", "upper"), viaMethod("capitalize()", "capitalize"),
		viaMethod("trim(chars=null)", "strip"), viaMethod("center(width=80)", "center"),
		define("title()", titleWords),
		define("replace(old, new, count=null)", func(r *renderer, v any, a []any) string {
			return r.replace(r.str(v), r.str(a[0]), r.str(a[1]), toInt(either[any](a[2] == nil, -1, a[2])))
		}),
		define("indent(width=4, first=false, blank=false)", indent),
		define(`truncate(length=255, killwords=false, end="...", leeway=null)`, truncateFilter),
		define("wordcount()", func(r *renderer, v any, _ []any) (n int) {
			r.scan(r.str(v), lookupSteps)
			for range strings.FieldsFuncSeq(r.str(v), func(c rune) bool { return c != '_' && !isAlphanumeric(c) }) {
				n++
			}
			return n
		}),
		define("urlencode()", urlEncode),
		variadic("format", func(r *renderer, v any, args []any, keywords *dict) any {
			if len(args) > 0 && keywords.size() > 0 {
				fail("format takes either positional or keyword arguments")
			}
			return r.printf(like(v, r.str(v)), either[any](keywords.size() > 0, keywords, r.tuple(args...)))
		}),

		define("abs()", func(_ *renderer, v any, _ []any) any { return signed(v, math.Signbit(toFloat(v))) }),
		define("int(default=0, base=10)", parseInt),
		define("float(default=0.0)", func(r *renderer, v any, a []any) any {
			f, ok := r.parseFloat(v)
			return either[any](ok, f, a[0])
		}),
		define(`round(precision=0, method="common")`, round),
	)...).aliases("d", "default", "e", "escape", "count", "length").
		unsupported("filter", "filesizeformat", "pprint", "random", "striptags", "urlize", "wordwrap", "xmlattr")
}

// viaMethod defines a filter that converts its subject to a string, and calls a string method on it.
func viaMethod(signature, method string) *builtin {
	return define(signature, func(r *renderer, v any, a []any) any {
		return stringMethods[method].run(r, like(v, r.str(v)), a, nil)
	})
}

// titleWords is the title filter. Unlike str.title, it starts a word only after a space, a hyphen or an opening bracket.
func titleWords(r *renderer, v any, _ []any) string {
	b := builder{r: r}
	parts := func(c rune) bool { return isSpace(c) || strings.ContainsRune("-({[<", c) }
	r.scan(r.str(v), lookupSteps)
	for s := r.str(v); s != ""; {
		r.work(16)
		first := substring(s, 0, 1)
		rest := s[len(first):]
		if s = rest; !every(parts)(first) {
			s = strings.TrimLeftFunc(rest, func(c rune) bool { return !parts(c) })
		}
		b.add(upper(first), lower(rest[:len(rest)-len(s)]))
	}
	return b.String()
}

func indent(r *renderer, v any, a []any) any {
	b, indentation := builder{r: r}, r.indentation(a[0])
	for i, line := range r.lines(toString(v)+"\n", false) {
		indented := either(i == 0, truth(a[1]), line != "" || truth(a[2]))
		b.add(either(i == 0, "", "\n"), either(indented, indentation, ""), line)
	}
	return like(v, b.String())
}

func truncateFilter(r *renderer, v any, a []any) any {
	r.decode(v)
	r.decode(a[2])
	limit, end, leeway := toInt(a[0]), toString(a[2]), toInt(either[any](a[3] == nil, 5, a[3]))
	if limit < length(end) || leeway < 0 {
		fail("truncate needs a length that holds its end, and a leeway that isn't negative")
	}
	if length(v)-leeway <= limit {
		return v
	}
	s := substring(toString(v), 0, limit-length(end))
	if !truth(a[1]) {
		s, _, _ = strings.CutLast(s, " ")
	}
	return r.operate("+", like(v, s), a[2])
}

func urlEncode(r *renderer, v any, _ []any) string {
	quote := func(v any) string {
		s := r.str(v)
		r.allocate(len(s), 3)
		r.scan(s, lookupSteps)
		return url.QueryEscape(s)
	}
	if isString(v) || !isIterable(v) {
		return strings.NewReplacer("+", "%20", "%2F", "/").Replace(quote(v))
	}
	if d, ok := v.(*dict); ok {
		v = r.list(r.pairs(d))
	}
	return r.join("&", r.items(v), func(item any) string {
		pair := r.items(item)
		want(len(pair) == 2, "a key and a value", item)
		return quote(pair[0]) + "=" + quote(pair[1])
	})
}

var (
	floatText = regexp.MustCompile(`^[-+]?((\d+(_\d+)*(\.(\d+(_\d+)*)?)?|\.\d+(_\d+)*)(e[-+]?\d+(_\d+)*)?|inf|infinity|nan)$`)
	intText   = regexp.MustCompile(`^[-+]?[\da-z]+(_[\da-z]+)*$`)
)

// numeral prepares a string as Python's int and float do: trimmed, in lower case, and with every script's digits as ASCII.
func numeral(s string) string {
	return strings.Map(func(c rune) rune {
		if !unicode.IsDigit(c) {
			return either('A' <= c && c <= 'Z', c-'A'+'a', c)
		}
		zero := c
		for unicode.IsDigit(zero - 1) {
			zero--
		}
		return '0' + (c-zero)%10
	}, strings.TrimSpace(s))
}

func (r *renderer) parseFloat(v any) (float64, bool) {
	if isNumber(defined(v)) {
		return toFloat(v), true
	}
	s, _ := asString(v)
	r.scan(s, patternSteps)
	if s = numeral(s); strings.HasSuffix(s, "nan") {
		return math.NaN(), floatText.MatchString(s)
	}
	f, _ := strconv.ParseFloat(s, 64) // an overflow gives infinity
	return f, floatText.MatchString(s)
}

func parseInt(r *renderer, v any, a []any) any {
	if n, ok := asInt(v); ok {
		return n
	}
	if s, ok := asString(v); ok {
		r.scan(s, patternSteps)
		s, base := numeral(s), toInt(a[1])
		sign, unsigned := s[:len(s)-len(strings.TrimLeft(s, "+-"))], strings.TrimLeft(s, "+-")
		if prefixed := map[string]int{"0b": 2, "0o": 8, "0x": 16}[substring(unsigned, 0, 2)]; prefixed > 0 && (base == 0 || base == prefixed) {
			s, base = sign+strings.TrimPrefix(unsigned[2:], "_"), prefixed
		}
		n, err := strconv.ParseInt(strings.ReplaceAll(s, "_", ""), either(base == 0, 10, base), 64)
		if valid := intText.MatchString(s); valid && err == nil {
			return int(n)
		} else if valid && errors.Is(err, strconv.ErrRange) {
			overflow()
		}
	}
	f, ok := r.parseFloat(v)
	if !ok || math.IsNaN(f) || math.IsInf(f, 0) && isString(v) {
		return a[0]
	}
	return truncate(f)
}

func round(r *renderer, v any, a []any) any {
	r.spend(floatSteps(toFloat(v)))
	f, places := toFloat(v), toInt(a[0])
	if places < 0 || places > 15 {
		unsupported("rounding to %d places", places)
	}
	switch scale := intArithmetic("**", 10, places); a[1] {
	case "common":
		rounded, _ := strconv.ParseFloat(strconv.FormatFloat(f, 'f', places, 64), 64)
		return either(is[float64](v), any(rounded), signed(v, false))
	case "ceil":
		return arithmetic("/", truncate(math.Ceil(f*float64(scale))), scale)
	case "floor":
		return arithmetic("/", truncate(math.Floor(f*float64(scale))), scale)
	}
	return fail("round's method must be common, ceil or floor")
}
