package jinja

import (
	"cmp"
	"math"
	"math/big"
	"math/bits"
	"slices"
	"strings"
)

func (r *renderer) operate(operator string, a, b any) any {
	p, _ := a.(*sequence)
	q, _ := b.(*sequence)
	_, isCount := asInt(b)
	switch {
	case operator == "~":
		return r.concat(r.str(a), r.str(b))
	case isNumber(a) && isNumber(b):
		if operator == "**" {
			r.work(500)
		} else if (operator == "%" || operator == "//") && (is[float64](a) || is[float64](b)) {
			r.spend(floatSteps(toFloat(a)) + floatSteps(toFloat(b)))
		}
		return arithmetic(operator, a, b)
	case operator == "+" && is[string](a) && is[string](b):
		return r.concat(a.(string), b.(string))
	case operator == "+" && isString(a) && isString(b):
		return markup(r.concat(string(r.escape(a)), string(r.escape(b))))
	case operator == "+" && p != nil && q != nil && p.plain() && p.kind == q.kind:
		r.allocate(len(p.items)+len(q.items)+4, itemSize/2) // the items themselves are shared
		return &sequence{kind: p.kind, items: slices.Concat(p.items, q.items)}
	case operator == "%" && isString(a):
		return r.printf(a, b)
	case operator == "*" && isString(a) && isCount:
		return like(a, r.repeat(toString(a), toInt(b)))
	case operator == "*" && p != nil && p.plain() && isCount:
		r.allocate(toInt(b), len(p.items)*itemSize)
		return r.sequence(p.kind, slices.Repeat(p.items, min(max(toInt(b), 0), maxMemory)))
	case operator == "*" && isNumber(a) && (isString(b) || q != nil):
		return r.operate(operator, b, a)
	}
	return fail("cannot apply %s to %s and %s", operator, typeName(defined(a)), typeName(defined(b)))
}

func overflow() { unsupported("an integer of more than 64 bits") }

func toFloat(v any) float64 {
	if f, ok := v.(float64); ok {
		return f
	}
	n, ok := asInt(v)
	want(ok, "a number", v)
	return float64(n)
}

// exactFloat is toFloat for the operations that Python does exactly. It fails on an integer that a float would round.
func exactFloat(v any) float64 {
	if n, ok := v.(int); ok && (n > 1<<53 || n < -1<<53) {
		unsupported("mixing floats with an integer of more than 53 bits")
	}
	return toFloat(v)
}

func truncate(f float64) int {
	if !(math.Abs(f) < 1<<63) {
		overflow()
	}
	return int(f)
}

func signed(v any, negative bool) any {
	want(isNumber(v), "a number", v)
	if negative {
		return arithmetic("*", v, -1)
	}
	return arithmetic("*", v, 1)
}

func arithmetic(operator string, a, b any) any {
	if !truth(b) && (operator == "/" || operator == "//" || operator == "%") {
		fail("division by zero")
	}
	m, aIsInt := asInt(a)
	n, bIsInt := asInt(b)
	if aIsInt && bIsInt && operator != "/" && (operator != "**" || n >= 0) {
		return intArithmetic(operator, m, n)
	}
	x, y := toFloat(a), toFloat(b)
	switch operator {
	case "+":
		return x + y
	case "-":
		return x - y
	case "*":
		return x * y
	case "/":
		return exactFloat(a) / exactFloat(b)
	case "**":
		return floatPower(x, y)
	}
	remainder := math.Mod(x, y)
	quotient := math.Round((x - remainder) / y)
	if remainder != 0 && remainder < 0 != (y < 0) {
		quotient, remainder = quotient-1, remainder+y
	}
	if operator == "%" {
		return math.Copysign(remainder, y)
	}
	return math.Copysign(quotient, x/y)
}

func intArithmetic(operator string, a, b int) int {
	result, fits := 1, true
	switch operator {
	case "+":
		result = a + b
		fits = result > a == (b > 0)
	case "-":
		result = a - b
		fits = result < a == (b > 0)
	case "*":
		high, low := bits.Mul64(uint64(max(a, -a)), uint64(max(b, -b)))
		result, fits = a*b, high == 0 && low <= math.MaxInt64
	case "**":
		for range min(b, 64+b%2) { // by then it has overflowed, or a is 0, 1 or -1
			result = intArithmetic("*", result, a)
		}
	default:
		quotient, remainder := a/b, a%b
		if remainder != 0 && remainder < 0 != (b < 0) {
			quotient, remainder = quotient-1, remainder+b
		}
		if result, fits = quotient, a != math.MinInt64; operator == "%" {
			result = remainder
		}
	}
	if !fits {
		overflow()
	}
	return result
}

// floatPower rounds correctly, which math.Pow does not, and so supports only square roots and small whole exponents.
func floatPower(x, y float64) float64 {
	if y == 0.5 && x >= 0 {
		return math.Abs(math.Sqrt(x))
	}
	if result := math.Pow(x, y); y != math.Trunc(y) || math.Abs(y) > 64 || math.IsInf(result, 0) || math.IsNaN(result) {
		unsupported("the power %g ** %g", x, y)
	}
	power := big.NewFloat(1).SetPrec(256)
	for range int(math.Abs(y)) {
		power.Mul(power, big.NewFloat(x))
	}
	if y < 0 {
		power.Quo(big.NewFloat(1), power)
	}
	result, _ := power.Float64()
	return result
}

func (r *renderer) compare(operator string, a, b any) bool {
	switch operator {
	case "==":
		return r.equal(a, b)
	case "!=":
		return !r.equal(a, b)
	case "in":
		return r.contains(b, a)
	case "not in":
		return !r.contains(b, a)
	case "<":
		return r.order(a, b) < 0
	case "<=":
		return r.order(a, b) <= 0
	case ">":
		return r.order(a, b) > 0
	}
	return r.order(a, b) >= 0
}

func (r *renderer) equal(a, b any) bool {
	switch x := a.(type) {
	case string, markup:
		s, _ := asString(a)
		t, ok := asString(b)
		r.spend(min(len(s), len(t)) / 8)
		return ok && s == t
	case bool, int, float64:
		return isNumber(b) && r.hash(a) == r.hash(b)
	case undefined:
		return is[undefined](b)
	case *sequence:
		y, ok := b.(*sequence)
		if !ok || x.kind != y.kind {
			return false
		}
		if !x.indexable() {
			unsupported("comparing a %s", x.kind)
		}
		r.enter()
		defer r.leave()
		r.work(min(len(x.items), len(y.items)))
		return slices.EqualFunc(x.items, y.items, r.equal)
	case *dict:
		y, ok := b.(*dict)
		if !ok || x == y || x.size() != y.size() {
			return x == y
		}
		r.enter()
		defer r.leave()
		return !slices.ContainsFunc(x.entries, func(e entry) bool {
			r.work(1)
			other, ok := r.get(y, e.key)
			return !ok || !r.equal(e.value, other)
		})
	}
	return a == b
}

// order is negative, zero or positive as a is less than, equal to or greater than b. If either is NaN, so is the
// result, which makes every comparison false.
func (r *renderer) order(a, b any) float64 {
	r.enter()
	defer r.leave()
	p, _ := a.(*sequence)
	q, _ := b.(*sequence)
	switch {
	case isNumber(a) && isNumber(b) && (is[float64](a) || is[float64](b)):
		if x, y := exactFloat(a), exactFloat(b); x != y {
			return x - y
		}
		return 0
	case isNumber(a) && isNumber(b):
		return float64(cmp.Compare(toInt(a), toInt(b)))
	case isString(a) && isString(b):
		r.read(a)
		return float64(strings.Compare(toString(a), toString(b)))
	case p != nil && q != nil && p.plain() && p.kind == q.kind:
		for i := range min(len(p.items), len(q.items)) {
			if r.work(1); !r.equal(p.items[i], q.items[i]) {
				return r.order(p.items[i], q.items[i])
			}
		}
		return float64(len(p.items) - len(q.items))
	}
	fail("cannot order %s and %s", typeName(defined(a)), typeName(defined(b)))
	return 0
}

func (r *renderer) contains(container, v any) bool {
	if s, ok := asString(container); ok {
		return strings.Contains(s, r.search(s, v))
	}
	if d, ok := container.(*dict); ok {
		_, found := r.get(d, v)
		return found
	}
	_, found := filterIterator(r.iterate(container), func(item any) bool { return r.equal(item, v) })()
	return found
}
