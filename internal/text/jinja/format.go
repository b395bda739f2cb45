package jinja

import (
	"math"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// layout is how the % operator or str.format is to write one value.
type layout struct {
	fill, align, sign, grouping, verb string
	alternate                         bool
	width, precision                  int // precision is -1 if there is none
}

var (
	conversion = regexp.MustCompile(`(?s)%(?:\(([^()]*)\))?([-+ #0]*)(\*|\d*)(\.\*|\.\d*)?[hlL]?(.?)`)
	field      = regexp.MustCompile(`(?s)\{\{|\}\}|\{([^{}!:.\[]*)((?:\.[^{}!:.\[]+|\[[^\]]+\])*)(?:!(.))?(?::((?:[^{}]|\{[^{}]*\})*))?\}|[{}]`)
	accessor   = regexp.MustCompile(`\.([^.\[]+)|\[([^\]]+)\]`)
	fieldSpec  = regexp.MustCompile(`(?s)^(?:(.)?([<>=^]))?([-+ ]?)(#?)(0?)(\d*)([,_]?)(\.\d+)?(.?)$`)
)

// substitute replaces each match of a pattern with the result of text, which is given the match's groups.
func (r *renderer) substitute(s string, pattern *regexp.Regexp, text func(groups []string) string) string {
	b := builder{r: r}
	r.scan(s, patternSteps)
	for groups := pattern.FindStringSubmatch(s); groups != nil; groups = pattern.FindStringSubmatch(s) {
		r.work(40)
		before, after, _ := strings.Cut(s, groups[0])
		b.add(before, text(groups))
		s = after
	}
	b.add(s)
	return b.String()
}

// printf evaluates format % values.
func (r *renderer) printf(format, values any) string {
	if is[markup](format) {
		unsupported("formatting with a string marked safe")
	}
	args := []any{values}
	if typeName(values) == tupleKind {
		args = r.items(values)
	}
	next := func() (v any) {
		if len(args) == 0 {
			fail("the format has too few arguments")
		}
		v, args = args[0], args[1:]
		return v
	}
	number := func(s string) int {
		if s == "*" {
			return toInt(next())
		}
		return digits(s)
	}
	text := r.substitute(toString(format), conversion, func(m []string) string {
		if m[0] == "%%" {
			return "%"
		}
		if strings.HasPrefix(m[0], "%(") {
			args = []any{r.argument(toDict(values), m[1])}
		}
		flag := func(c string) bool { return strings.Contains(m[2], c) }
		l := layout{fill: " ", align: ">", verb: m[5], alternate: flag("#"), width: number(m[3]), precision: -1}
		l.sign = either(flag("+"), "+", either(flag(" "), " ", ""))
		if m[4] != "" {
			l.precision = max(number(m[4][1:]), 0)
		}
		if flag("-") || l.width < 0 {
			l.align, l.width = "<", max(l.width, -l.width)
		}
		return r.printfValue(next(), l, flag("0"))
	})
	// Python treats any subscriptable value as a mapping, and allows a mapping to go unused.
	if len(args) > 0 && !is[*dict](values) && !is[undefined](values) && typeName(values) != listKind {
		fail("the format has too many arguments")
	}
	return text
}

func (r *renderer) printfValue(v any, l layout, zeros bool) string {
	switch l.verb {
	case "s", "r", "a":
		return r.formatString(r.convert(v, l.verb), l)
	case "d", "i", "u":
		if l.verb = "d"; is[float64](v) {
			v = truncate(toFloat(v))
		}
	case "x", "X", "o", "e", "E", "f", "F", "g", "G":
	default:
		unsupported("the format %%%s", l.verb)
	}
	if zeros && l.align == ">" {
		l.fill, l.align = "0", "="
	}
	return r.formatNumber(v, l)
}

func digits(s string) int {
	n, _ := strconv.Atoi(s) // an overflow gives the largest int
	return n
}

func isIndex(s string) bool { return every(func(c rune) bool { return '0' <= c && c <= '9' })(s) }

// key converts one step of a path: to an index if it is a number, and otherwise to a name.
func key(s string) any { return either[any](isIndex(s), digits(s), s) }

func (r *renderer) argument(keywords *dict, name string) any {
	v, ok := r.get(keywords, name)
	if !ok {
		fail("the format has no argument named %.100s", name)
	}
	return v
}

func (r *renderer) convert(v any, how string) string {
	switch how {
	case "s":
		return r.str(v)
	case "r":
		return r.repr(v)
	case "a":
		b := builder{r: r}
		b.escaped(r.repr(v), func(c rune) string { return either(c < utf8.RuneSelf, "", escapeRune(c)) })
		return b.String()
	}
	return fail("there is no conversion !%s", how).(string)
}

// format is str.format.
func (r *renderer) format(format string, args []any, keywords *dict) string {
	automatic, manual := 0, false
	var replace func(m []string) string
	replace = func(m []string) string {
		switch m[0] {
		case "{{", "}}":
			return m[0][1:]
		case "{", "}":
			fail("the format has an unmatched %s", m[0])
		}
		var v any
		if name := m[1]; m[1]+m[2] == "" || isIndex(name) {
			i := either(name == "", automatic, digits(name))
			automatic, manual = automatic+toInt(name == ""), manual || name != "" && m[2] == ""
			if i >= len(args) || manual && automatic > 0 {
				fail("the format has too few arguments, or mixes {} with {0}")
			}
			v = args[i]
		} else {
			v = r.argument(keywords, name)
		}
		r.substitute(m[2], accessor, func(step []string) string {
			if step[1] != "" {
				v = r.attribute(v, step[1])
			} else {
				v = r.item(v, key(step[2]))
			}
			return ""
		})
		if m[3] != "" {
			v = r.convert(v, m[3])
		}
		return r.formatValue(v, r.substitute(m[4], field, replace))
	}
	return r.substitute(format, field, replace)
}

func (r *renderer) formatValue(v any, spec string) string {
	if spec == "" {
		return r.str(v)
	}
	r.scan(spec, patternSteps)
	m := fieldSpec.FindStringSubmatch(spec)
	if m == nil {
		unsupported("the format %.40q", spec)
	}
	l := layout{fill: m[1], align: m[2], sign: m[3], alternate: m[4] != "", width: digits(m[6]), grouping: m[7], precision: -1, verb: m[9]}
	if m[8] != "" {
		l.precision = digits(m[8][1:])
	}
	if l.fill == "" {
		l.fill = either(m[5] == "", " ", "0")
	}
	if l.align == "" {
		l.align = either(isString(v), "<", either(m[5] == "", ">", "="))
	}
	if s, ok := asString(v); ok {
		if l.sign+l.grouping != "" || l.alternate || l.align == "=" || l.verb != "" && l.verb != "s" {
			fail("the format %.40q is not for a string", spec)
		}
		return r.formatString(s, l)
	}
	return r.formatNumber(v, l)
}

func (r *renderer) formatString(s string, l layout) string {
	if l.precision >= 0 {
		s = substring(s, 0, l.precision)
	}
	return r.align("", s, l)
}

func (r *renderer) align(prefix, s string, l layout) string {
	r.scan(s, 2*decodeSteps)
	gap := max(l.width, length(prefix+s)) - length(prefix+s)
	if l.align == "=" {
		return prefix + r.pad(s, l.fill, gap, gap)
	}
	return r.pad(prefix+s, l.fill, either(l.align == ">", gap, either(l.align == "^", gap/2, 0)), gap)
}

func (r *renderer) formatNumber(v any, l layout) string {
	f := toFloat(v)
	verb, prefix := strings.ToLower(l.verb), either(math.Signbit(f) && !math.IsNaN(f), "-", strings.Trim(l.sign, "-"))
	base := map[string]int{"": either(is[float64](v), 0, 10), "d": 10, "x": 16, "X": 16, "o": 8, "b": 2}[l.verb]
	var text string
	switch {
	case l.grouping != "" && (l.fill == "0" || base != 0 && base != 10), base != 0 && l.precision >= 0,
		base == 0 && (l.alternate || !strings.Contains("eEfFgG%", l.verb) || l.precision > 1000):
		unsupported("this combination of flags in the format of a number (%s)", l.verb)
	case base != 0:
		text = strings.TrimPrefix(strconv.FormatInt(int64(toInt(v)), base), "-")
		prefix += either(l.alternate && base != 10, "0"+l.verb, "")
	default:
		r.spend(floatSteps(f) + l.precision*lookupSteps)
		text = floatDigits(math.Abs(f), verb, l.precision)
	}
	if l.grouping != "" {
		for i := len(text) - len(strings.TrimLeft(text, "0123456789")) - 3; i > 0; i -= 3 {
			text = text[:i] + l.grouping + text[i:]
		}
	}
	return r.align(prefix, either(verb == l.verb, text, strings.ToUpper(text)), l)
}

// floatSteps is the price of exact work on a float, which grows with its exponent.
func floatSteps(f float64) int {
	_, exponent := math.Frexp(f)
	return 200 + 40*max(exponent, -exponent)
}

func floatDigits(f float64, verb string, precision int) string {
	switch {
	case verb == "%":
		return floatDigits(f*100, "f", precision) + "%"
	case math.IsInf(f, 0) || math.IsNaN(f) || verb == "" && precision < 0:
		return formatFloat(f)
	case verb != "":
		return strconv.FormatFloat(f, verb[0], either(precision < 0, 6, precision), 64)
	}
	// Like g, but a whole number ends in .0, and gets an exponent if that leaves too few digits.
	text := strconv.FormatFloat(f, 'g', precision, 64)
	if !isIndex(text) {
		return text
	}
	whole, _ := strconv.ParseFloat(text, 64)
	return either(len(text) < precision, text+".0", strconv.FormatFloat(whole, 'e', -1, 64))
}
