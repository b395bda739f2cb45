package ptxsim

import "slices"

func compareRules() []rule {
	rules := slices.Concat(
		orderRules[int16](`s16`), orderRules[uint16](`[ub]16`),
		orderRules[int32](`s32`), orderRules[uint32](`[ub]32`),
		orderRules[int64](`s64`), orderRules[uint64](`[ub]64`), orderRules[float32](`f32`),
		[]rule{
			{`selp.[sub]16`, selection[uint16]()},
			{`selp.[subf]32`, selection[uint32]()},
			{`selp.[sub]64`, selection[uint64]()},
			{`mov.pred`, logic(1, func(a, _ mask) mask { return a })},
			{`not.pred`, logic(1, func(a, _ mask) mask { return ^a })},
			{`and.pred`, logic(2, func(a, b mask) mask { return a & b })},
			{`or.pred`, logic(2, func(a, b mask) mask { return a | b })},
			{`xor.pred`, logic(2, func(a, b mask) mask { return a ^ b })},
		})
	// These hold if either number is a NaN, so each is the opposite of one that doesn't.
	for name, opposite := range map[string]string{"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "nan": "num"} {
		rules = append(rules, rule{`setp.` + name + `.f32`, comparison(relations[float32]()[opposite], allLanes)})
	}
	return rules
}

// relation gives the lanes in which it holds.
type relation[T number] func(a, b *[warpSize]T) mask

// relations are all false where either number is a NaN.
func relations[T number]() map[string]relation[T] {
	return map[string]relation[T]{
		"eq":  equal[T],
		"lt":  less[T],
		"le":  lessOrEqual[T],
		"gt":  func(a, b *[warpSize]T) mask { return less(b, a) },
		"ge":  func(a, b *[warpSize]T) mask { return lessOrEqual(b, a) },
		"ne":  func(a, b *[warpSize]T) mask { return less(a, b) | less(b, a) },
		"num": func(a, b *[warpSize]T) mask { return equal(a, a) & equal(b, b) },
	}
}

func orderRules[T number](types string) (rules []rule) {
	for name, holds := range relations[T]() {
		rules = append(rules, rule{`setp.` + name + `.` + types, comparison(holds, 0)})
	}
	return rules
}

func comparison[T number](holds relation[T], negate mask) form {
	return form{[]int{oneBit, bitsOf[T](), bitsOf[T]()}, func(w *warp, in *instruction) {
		w.setPredicate(in.operands[0], holds(lanes[T](w, in.operands[1]), lanes[T](w, in.operands[2]))^negate)
	}}
}

func bit(b bool) mask {
	if b {
		return 1
	}
	return 0
}

func equal[T number](a, b *[warpSize]T) (m mask) {
	for i := range a {
		m |= bit(a[i] == b[i]) << i
	}
	return m
}

func less[T number](a, b *[warpSize]T) (m mask) {
	for i := range a {
		m |= bit(a[i] < b[i]) << i
	}
	return m
}

func lessOrEqual[T number](a, b *[warpSize]T) (m mask) {
	for i := range a {
		m |= bit(a[i] <= b[i]) << i
	}
	return m
}

func selection[T integer]() form {
	return form{[]int{bitsOf[T](), bitsOf[T](), bitsOf[T](), oneBit}, func(w *warp, in *instruction) {
		o := in.operands[:4]
		d, a, b, first := lanes[T](w, w.target(o[0])), lanes[T](w, o[1]), lanes[T](w, o[2]), w.predicate(o[3])
		switch first {
		case allLanes:
			*d = *a
		case 0:
			*d = *b
		default:
			for i := range d {
				d[i] = choose(-T(first>>i&1), b[i], a[i])
			}
		}
		keepActive[T](w, o[0])
	}}
}

func logic(inputs int, f func(a, b mask) mask) form {
	return form{slices.Repeat([]int{oneBit}, 1+inputs), func(w *warp, in *instruction) {
		w.setPredicate(in.operands[0], f(w.predicate(in.operands[1]), w.predicate(in.operands[inputs])))
	}}
}
