package ptxsim

// The forms of instructions in which each lane works alone. Most are made from a function of one lane's values.
// The frequent ones are made from a loop over all 32, which is several times faster.

func unary[D, A number](f func(A) D) form {
	return form{[]int{bitsOf[D](), bitsOf[A]()}, func(w *warp, in *instruction) {
		d, a := lanes[D](w, in.operands[0]), lanes[A](w, in.operands[1])
		for lane := range w.active.each {
			d[lane] = f(a[lane])
		}
	}}
}

func binary[D, A, B number](f func(A, B) D) form {
	return form{[]int{bitsOf[D](), bitsOf[A](), bitsOf[B]()}, func(w *warp, in *instruction) {
		d, a, b := lanes[D](w, in.operands[0]), lanes[A](w, in.operands[1]), lanes[B](w, in.operands[2])
		for lane := range w.active.each {
			d[lane] = f(a[lane], b[lane])
		}
	}}
}

func quaternary[T number](f func(a, b T, c, d uint32) T) form {
	return form{[]int{bitsOf[T](), bitsOf[T](), bitsOf[T](), 32, 32}, func(w *warp, in *instruction) {
		o := in.operands[:5]
		result, a, b := lanes[T](w, o[0]), lanes[T](w, o[1]), lanes[T](w, o[2])
		c, d := lanes[uint32](w, o[3]), lanes[uint32](w, o[4])
		for lane := range w.active.each {
			result[lane] = f(a[lane], b[lane], c[lane], d[lane])
		}
	}}
}

func unaryLoop[D, A number](f func(d *[warpSize]D, a *[warpSize]A)) form {
	return form{[]int{bitsOf[D](), bitsOf[A]()}, func(w *warp, in *instruction) {
		o := in.operands[:2]
		f(lanes[D](w, w.target(o[0])), lanes[A](w, o[1]))
		keepActive[D](w, o[0])
	}}
}

func binaryLoop[D, A, B number](f func(d *[warpSize]D, a *[warpSize]A, b *[warpSize]B)) form {
	return form{[]int{bitsOf[D](), bitsOf[A](), bitsOf[B]()}, func(w *warp, in *instruction) {
		o := in.operands[:3]
		f(lanes[D](w, w.target(o[0])), lanes[A](w, o[1]), lanes[B](w, o[2]))
		keepActive[D](w, o[0])
	}}
}

func ternaryLoop[D, A number](f func(d *[warpSize]D, a, b *[warpSize]A, c *[warpSize]D)) form {
	return form{[]int{bitsOf[D](), bitsOf[A](), bitsOf[A](), bitsOf[D]()}, func(w *warp, in *instruction) {
		o := in.operands[:4]
		f(lanes[D](w, w.target(o[0])), lanes[A](w, o[1]), lanes[A](w, o[2]), lanes[D](w, o[3]))
		keepActive[D](w, o[0])
	}}
}

// target is where a loop may write all 32 lanes: the result itself if all are active, or else a scratch register.
func (w *warp) target(result operand) operand {
	if w.active != allLanes {
		result.offset = w.scratch
	}
	return result
}

// keepActive moves a loop's values from the scratch register, if they went there.
func keepActive[T number](w *warp, result operand) {
	if w.active == allLanes {
		return
	}
	d, scratch := lanes[T](w, result), lanes[T](w, w.target(result))
	for lane := range w.active.each {
		d[lane] = scratch[lane]
	}
}
