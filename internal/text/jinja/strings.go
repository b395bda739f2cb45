package jinja

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

var stringMethods builtins

// method defines a string method. Called on markup, the method returns markup.
func method[T any](signature string, run func(r *renderer, s string, a []any) T) *builtin {
	return define(signature, func(r *renderer, self any, a []any) any {
		switch result := any(run(r, toString(self), a)).(type) {
		case string:
			return like(self, result)
		case []string:
			return r.list(mapped(result, func(s string) any { return like(self, s) }))
		case [3]string:
			return r.tuple(like(self, result[0]), like(self, result[1]), like(self, result[2]))
		default:
			return result
		}
	})
}

func simple[T any](name string, run func(string) T, price func(string) int) *builtin {
	return method(name+"()", func(r *renderer, s string, _ []any) T {
		r.scan(s, price(s))
		return run(s)
	})
}

func lookups(string) int    { return lookupSteps }
func recasing(s string) int { return either(isASCII(s), patternSteps/2, 2*patternSteps) }

// This table refers to itself through the evaluator, so only an init can build it. The same goes for filters and tests.
func init() {
	const window = "(sub, start=null, end=null, /)"
	stringMethods = table(
		simple("lower", lower, casePrice), simple("upper", upper, casePrice), simple("casefold", casefold, recasing),
		simple("capitalize", capitalize, recasing), simple("title", title, recasing), simple("swapcase", swapCase, recasing),
		simple("islower", isLowerCase, lookups), simple("isupper", isUpperCase, lookups), simple("istitle", isTitleCase, lookups),
		simple("isalpha", every(unicode.IsLetter), lookups), simple("isalnum", every(isAlphanumeric), lookups), simple("isspace", every(isSpace), lookups),
		simple("isdecimal", every(unicode.IsDigit), lookups), simple("isdigit", isDigits, lookups), simple("isnumeric", isNumeric, lookups),
		simple("isascii", isASCII, lookups), simple("isidentifier", isIdentifier, lookups),
		simple("isprintable", func(s string) bool { return s == "" || every(unicode.IsPrint)(s) }, lookups),

		stripper("strip", strings.TrimFunc), stripper("lstrip", strings.TrimLeftFunc), stripper("rstrip", strings.TrimRightFunc),
		method("removeprefix(prefix, /)", func(_ *renderer, s string, a []any) string { return strings.TrimPrefix(s, toString(a[0])) }),
		method("removesuffix(suffix, /)", func(_ *renderer, s string, a []any) string { return strings.TrimSuffix(s, toString(a[0])) }),

		method("startswith"+window, affix(strings.HasPrefix)), method("endswith"+window, affix(strings.HasSuffix)),
		method("find"+window, finder(strings.Index, false)), method("rfind"+window, finder(strings.LastIndex, false)),
		method("index"+window, finder(strings.Index, true)), method("rindex"+window, finder(strings.LastIndex, true)),
		method("count"+window, func(r *renderer, s string, a []any) int {
			part, _, ok := r.between(s, a[1], a[2])
			return either(ok, r.count(part, a[0]), 0)
		}),

		method("split(sep=null, maxsplit=-1)", splitter(false)), method("rsplit(sep=null, maxsplit=-1)", splitter(true)),
		method("splitlines(keepends=false)", func(r *renderer, s string, a []any) []string { return r.lines(s, toInt(a[0]) != 0) }),
		method("partition(sep, /)", func(r *renderer, s string, a []any) [3]string {
			before, after, found := strings.Cut(s, separator(r.search(s, a[0])))
			return [3]string{before, either(found, toString(a[0]), ""), after}
		}),
		method("rpartition(sep, /)", func(r *renderer, s string, a []any) [3]string {
			before, after, found := strings.CutLast(s, separator(r.search(s, a[0])))
			return either(found, [3]string{before, toString(a[0]), after}, [3]string{"", "", s})
		}),
		method("join(iterable, /)", func(r *renderer, s string, a []any) string { return r.join(s, r.items(a[0]), toString) }),
		method("replace(old, new, count=-1, /)", func(r *renderer, s string, a []any) string {
			return r.replace(s, toString(a[0]), toString(a[1]), toInt(a[2]))
		}),

		padder("ljust", func(_, _ int) int { return 0 }), padder("rjust", func(gap, _ int) int { return gap }),
		padder("center", func(gap, width int) int { return gap/2 + gap&width&1 }),
		method("zfill(width, /)", func(r *renderer, s string, a []any) string {
			signs := min(len(s)-len(strings.TrimLeft(s, "+-")), 1)
			gap := max(toInt(a[0]), length(s)) - length(s)
			return s[:signs] + r.pad(s[signs:], "0", gap, gap)
		}),
		method("expandtabs(tabsize=8)", expandTabs),

		variadic("format", func(r *renderer, self any, args []any, keywords *dict) any {
			return r.format(toString(self), args, keywords)
		}),
		method("format_map(mapping, /)", func(r *renderer, s string, a []any) string { return r.format(s, nil, toDict(a[0])) }),
	).unsupported("method", "encode", "maketrans", "translate")
}

func stripper(name string, trim func(string, func(rune) bool) string) *builtin {
	return method(name+"(chars=null, /)", func(r *renderer, s string, a []any) string {
		if a[0] == nil {
			return trim(s, func(c rune) bool {
				r.spend(decodeSteps)
				return isSpace(c)
			})
		}
		chars := toString(a[0])
		return trim(s, func(c rune) bool {
			r.spend(lookupSteps + len(chars))
			return strings.ContainsRune(chars, c)
		})
	})
}

// between returns s[start:end] and the resolved start. ok is false if the start is past the end.
func (r *renderer) between(s string, start, end any) (_ string, offset int, ok bool) {
	if start == nil && end == nil {
		return s, 0, true
	}
	r.decode(s)
	n := length(s)
	from, to := bound(start, 0, n, 0, n+1), bound(end, n, n, 0, n)
	return substring(s, from, to), from, from <= to
}

func affix(has func(s, affix string) bool) func(*renderer, string, []any) bool {
	return func(r *renderer, s string, a []any) bool {
		part, _, ok := r.between(s, a[1], a[2])
		affixes := a[:1]
		if typeName(a[0]) == tupleKind {
			affixes = r.items(a[0])
		}
		return slices.ContainsFunc(affixes, func(affix any) bool {
			r.read(affix)
			return has(part, toString(affix)) && ok
		})
	}
}

func finder(index func(s, sub string) int, required bool) func(*renderer, string, []any) int {
	return func(r *renderer, s string, a []any) int {
		part, offset, ok := r.between(s, a[1], a[2])
		if i := index(part, r.search(part, a[0])); ok && i >= 0 {
			r.decode(part[:i])
			return offset + length(part[:i])
		}
		if required {
			fail("index found no such substring")
		}
		return -1
	}
}

func separator(v any) string {
	if toString(v) == "" {
		fail("the separator is empty")
	}
	return toString(v)
}

func splitter(fromRight bool) func(*renderer, string, []any) []string {
	// cut takes the next part off s, and returns the rest.
	cut := func(s string, sep any) (part, rest string, found bool) {
		switch {
		case sep != nil && fromRight:
			rest, part, found = strings.CutLast(s, separator(sep))
			return part, rest, found
		case sep != nil:
			return strings.Cut(s, separator(sep))
		case fromRight:
			rest = strings.TrimRightFunc(s, isWord)
			return s[len(rest):], strings.TrimRightFunc(rest, isSpace), rest != ""
		}
		rest = strings.TrimLeftFunc(s, isWord)
		return s[:len(s)-len(rest)], strings.TrimLeftFunc(rest, isSpace), rest != ""
	}
	return func(r *renderer, s string, a []any) (parts []string) {
		if a[0] == nil {
			r.scan(s, decodeSteps)
			s = either(fromRight, strings.TrimRightFunc, strings.TrimLeftFunc)(s, isSpace)
		} else {
			r.search(s, a[0])
		}
		for limit := toInt(a[1]); ; {
			part, rest, found := cut(s, a[0])
			if !found || len(parts) == limit {
				break
			}
			r.allocate(1, itemSize)
			parts, s = append(parts, part), rest
		}
		if s != "" || a[0] != nil {
			parts = append(parts, s)
		}
		if fromRight {
			slices.Reverse(parts)
		}
		return parts
	}
}

func (r *renderer) lines(s string, keepEnds bool) (lines []string) {
	r.scan(s, lookupSteps)
	for s != "" {
		end, size := strings.IndexAny(s, "\n\r\v\f\x1c\x1d\x1e\u0085\u2028\u2029"), 2
		if end < 0 {
			return append(lines, s)
		}
		if !strings.HasPrefix(s[end:], "\r\n") {
			_, size = utf8.DecodeRuneInString(s[end:])
		}
		r.allocate(1, itemSize)
		lines, s = append(lines, s[:either(keepEnds, end+size, end)]), s[end+size:]
	}
	return lines
}

func (r *renderer) join(separator string, items []any, text func(any) string) string {
	b := builder{r: r}
	for i, item := range items {
		b.add(either(i > 0, separator, ""), text(item))
	}
	return b.String()
}

func (r *renderer) count(s string, wanted any) int {
	r.scan(s, 2) // each match restarts the search
	return strings.Count(s, r.search(s, wanted))
}

func (r *renderer) replace(s, old, replacement string, limit int) string {
	n := r.count(s, old)
	if n = either(limit < 0, n, min(n, limit)); n > 0 {
		r.scan(s, 1+n*operationSteps/max(len(s), 1))
		r.allocate(len(s)+n*(len(replacement)-len(old)), 1)
	}
	return strings.Replace(s, old, replacement, n)
}

// padder defines a method that fills a width. left says how much of the gap goes before the text.
func padder(name string, left func(gap, width int) int) *builtin {
	return method(name+`(width, fillchar=" ", /)`, func(r *renderer, s string, a []any) string {
		width, fill := max(toInt(a[0]), length(s)), toString(a[1])
		want(length(fill) == 1, "one character to fill with", fill)
		gap := width - length(s)
		return r.pad(s, fill, left(gap, width), gap)
	})
}

func (r *renderer) pad(s, fill string, left, gap int) string {
	r.allocate(len(s), 1)
	r.decode(s)
	return r.repeat(fill, left) + s + r.repeat(fill, gap-left)
}

func expandTabs(r *renderer, s string, a []any) string {
	b, size, column := builder{r: r}, toInt(a[0]), 0
	r.scan(s, 2*decodeSteps)
	r.allocate(strings.Count(s, "\t"), itemSize)
	for i, part := range strings.Split(s, "\t") {
		if i > 0 && size > 0 {
			b.add(r.repeat(" ", size-column%size))
		}
		b.add(part)
		lineStart := strings.LastIndexAny(part, "\r\n") + 1
		column = length(part[lineStart:])
	}
	return b.String()
}
