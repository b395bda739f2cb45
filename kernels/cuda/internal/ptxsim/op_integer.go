package ptxsim

import "slices"

func integerRules() []rule {
	return slices.Concat(
		widthRules[int16, uint16]("16"), widthRules[int32, uint32]("32"), widthRules[int64, uint64]("64"),
		wideRules[int32, int16]("s16"), wideRules[uint32, uint16]("u16"),
		wideRules[int64, int32]("s32"), wideRules[uint64, uint32]("u32"),
		[]rule{
			{`prmt.b32`, ternaryLoop(permute)},
			{`lop3.b32`, form{[]int{32, 32, 32, 32, 32}, lookUp}},
		})
}

func widthRules[S, U integer](width string) []rule {
	return slices.Concat(signRules[S]("s"+width), signRules[U]("[ub]"+width), []rule{
		{`add.[su]` + width, binaryLoop(add[U])},
		{`sub.[su]` + width, binaryLoop(subtract[U])},
		{`mul.lo.[su]` + width, binaryLoop(multiply[U, U])},
		{`mad.lo.[su]` + width, ternaryLoop(multiplyAdd[U, U])},
		{`neg.s` + width, unary(func(a S) S { return -a })},
		{`and.b` + width, binaryLoop(and[U])},
		{`or.b` + width, binaryLoop(or[U])},
		{`xor.b` + width, binaryLoop(xor[U])},
		{`not.b` + width, unary(func(a U) U { return ^a })},
		{`shl.b` + width, binaryLoop(shiftLeft[U])},
		{`bfi.b` + width, quaternary(insertField[U])},
	})
}

// signRules are for the operations that differ between signed and unsigned numbers.
func signRules[T integer](types string) []rule {
	return []rule{
		{`shr.` + types, binaryLoop(shiftRight[T])},
		{`min.` + types, binary(func(a, b T) T { return min(a, b) })},
		{`max.` + types, binary(func(a, b T) T { return max(a, b) })},
		{`div.` + types, binary(unlessByZero(func(a, b T) T { return a / b }))},
		{`rem.` + types, binary(unlessByZero(func(a, b T) T { return a % b }))},
	}
}

// wideRules are for products of T that need W, which is twice as wide.
func wideRules[W, T integer](name string) []rule {
	return []rule{
		{`mul.wide.` + name, binaryLoop(multiply[W, T])},
		{`mad.wide.` + name, ternaryLoop(multiplyAdd[W, T])},
	}
}

func add[T number](d, a, b *[warpSize]T) {
	for i := range d {
		d[i] = a[i] + b[i]
	}
}

func subtract[T number](d, a, b *[warpSize]T) {
	for i := range d {
		d[i] = a[i] - b[i]
	}
}

func multiply[D, T number](d *[warpSize]D, a, b *[warpSize]T) {
	for i := range d {
		d[i] = D(a[i]) * D(b[i])
	}
}

func multiplyAdd[D, T integer](d *[warpSize]D, a, b *[warpSize]T, c *[warpSize]D) {
	for i := range d {
		d[i] = D(a[i])*D(b[i]) + c[i]
	}
}

func and[T integer](d, a, b *[warpSize]T) {
	for i := range d {
		d[i] = a[i] & b[i]
	}
}

func or[T integer](d, a, b *[warpSize]T) {
	for i := range d {
		d[i] = a[i] | b[i]
	}
}

func xor[T integer](d, a, b *[warpSize]T) {
	for i := range d {
		d[i] = a[i] ^ b[i]
	}
}

func shiftLeft[T integer](d, a *[warpSize]T, n *[warpSize]uint32) {
	for i := range d {
		d[i] = a[i] << n[i]
	}
}

func shiftRight[T integer](d, a *[warpSize]T, n *[warpSize]uint32) {
	for i := range d {
		d[i] = a[i] >> n[i]
	}
}

// unlessByZero gives all ones for a division by zero, whose result is unspecified but which doesn't trap.
func unlessByZero[T integer](divide func(a, b T) T) func(a, b T) T {
	return func(a, b T) T {
		if b == 0 {
			return ^T(0)
		}
		return divide(a, b)
	}
}

func insertField[T integer](field, into T, position, length uint32) T {
	position &= 0xff
	place := (T(1)<<(length&0xff) - 1) << position
	return into&^place | field<<position&place
}

func join(low, high uint32) uint64 { return uint64(high)<<32 | uint64(low) }

// permute picks four of eight bytes. The top bit of a selector asks for the byte's sign in place of the byte.
func permute(d, a, b, selectors *[warpSize]uint32) {
	for i := range d {
		source, s := join(a[i], b[i]), selectors[i]
		pick := func(s uint32) uint32 { return uint32(uint8(int8(source>>(s&7*8)) >> (s >> 3 & 1 * 7))) }
		d[i] = pick(s) | pick(s>>4)<<8 | pick(s>>8)<<16 | pick(s>>12)<<24
	}
}

// lookUp applies a truth table of three inputs, which is a constant, to each bit.
func lookUp(w *warp, in *instruction) {
	o := in.operands[:5]
	d, a, b, c := lanes[uint32](w, w.target(o[0])), lanes[uint32](w, o[1]), lanes[uint32](w, o[2]), lanes[uint32](w, o[3])
	var rows [8]uint32
	for i := range rows {
		rows[i] = -(lanes[uint32](w, o[4])[0] >> i & 1)
	}
	for i := range d {
		d[i] = choose(a[i],
			choose(b[i], choose(c[i], rows[0], rows[1]), choose(c[i], rows[2], rows[3])),
			choose(b[i], choose(c[i], rows[4], rows[5]), choose(c[i], rows[6], rows[7])))
	}
	keepActive[uint32](w, o[0])
}

// choose takes each bit from one of two numbers.
func choose[T integer](by, zero, one T) T { return zero ^ (zero^one)&by }
