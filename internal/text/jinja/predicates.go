package jinja

// tests are what follows "is".
var tests builtins

func init() {
	remainder := func(r *renderer, v, divisor any, wanted int) bool { return r.equal(r.operate("%", v, divisor), wanted) }
	tests = table(
		predicate("defined", func(v any) bool { return !is[undefined](v) }),
		predicate("undefined", is[undefined]),
		predicate("none", func(v any) bool { return v == nil }),
		predicate("true", func(v any) bool { return v == true }),
		predicate("false", func(v any) bool { return v == false }),
		predicate("boolean", is[bool]), predicate("integer", is[int]), predicate("float", is[float64]), predicate("number", isNumber),
		predicate("string", isString), predicate("escaped", is[markup]), predicate("mapping", is[*dict]), predicate("iterable", isIterable),
		predicate("sequence", func(v any) bool {
			q, ok := v.(*sequence)
			return ok && q.indexable() || isString(v) || is[*dict](v) || is[undefined](v)
		}),
		predicate("callable", func(v any) bool { return is[*function](v) || is[*loop](v) || is[undefined](v) }),
		define("filter()", func(r *renderer, v any, _ []any) bool { return filters.has(r.hash(v)) }),
		define("test()", func(r *renderer, v any, _ []any) bool { return tests.has(r.hash(v)) }),
		define("lower()", func(r *renderer, v any, _ []any) any { return stringMethods["islower"].run(r, r.str(v), nil, nil) }),
		define("upper()", func(r *renderer, v any, _ []any) any { return stringMethods["isupper"].run(r, r.str(v), nil, nil) }),
		define("odd()", func(r *renderer, v any, _ []any) bool { return remainder(r, v, 2, 1) }),
		define("even()", func(r *renderer, v any, _ []any) bool { return remainder(r, v, 2, 0) }),
		define("divisibleby(num)", func(r *renderer, v any, a []any) bool { return remainder(r, v, a[0], 0) }),
		define("sameas(other)", sameAs),
		relation("in", "(seq)"), relation("==", "(b, /)"), relation("!=", "(b, /)"),
		relation("<", "(b, /)"), relation("<=", "(b, /)"), relation(">", "(b, /)"), relation(">=", "(b, /)"),
	).aliases("eq", "==", "equalto", "==", "ne", "!=", "lt", "<", "lessthan", "<", "le", "<=", "gt", ">", "greaterthan", ">", "ge", ">=")
}

// predicate defines a test of a value's kind, which costs the same however long the value is.
func predicate(name string, holds func(any) bool) *builtin {
	b := define(name+"()", func(_ *renderer, v any, _ []any) bool { return holds(v) })
	b.cheap = true
	return b
}

func relation(operator, params string) *builtin {
	return define(operator+params, func(r *renderer, v any, a []any) bool { return r.compare(operator, v, a[0]) })
}

func sameAs(r *renderer, v any, a []any) bool {
	if typeName(v) != typeName(a[0]) || !r.equal(v, a[0]) {
		return false
	}
	// In Python it is unspecified whether equal strings or numbers are one object, except for small integers.
	if n, ok := v.(int); isString(v) || is[float64](v) || is[undefined](v) || ok && (n < -5 || n > 256) {
		unsupported("sameas on a %s", typeName(v))
	}
	return v == a[0]
}
