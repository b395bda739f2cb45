package ptxsim

import (
	"math/bits"
	"unsafe"
)

const warpSize = 32

// mask has a bit for each lane of a warp. A predicate register holds one.
type mask uint32

const allLanes = ^mask(0)

func (m mask) has(lane int) bool { return m>>(lane&31)&1 != 0 }

func (m mask) first() int { return bits.TrailingZeros32(uint32(m)) & 31 }

func (m mask) count() int { return bits.OnesCount32(uint32(m)) }

// each yields the lanes that are set.
func (m mask) each(yield func(lane int) bool) {
	for m != 0 && yield(m.first()) {
		m &= m - 1
	}
}

type integer interface {
	int8 | uint8 | int16 | uint16 | int32 | uint32 | int64 | uint64
}

type number interface{ integer | float32 }

func bitsOf[T number]() int { return 8 * int(unsafe.Sizeof(T(0))) }

func (w *warp) pointer(o operand) unsafe.Pointer { return unsafe.Add(w.registers, o.offset) }

// lanes views a register as its 32 values. Decoding has checked that its width is that of T.
func lanes[T number](w *warp, o operand) *[warpSize]T {
	return (*[warpSize]T)(w.pointer(o))
}

func (w *warp) predicate(o operand) mask { return *(*mask)(w.pointer(o)) }

// setPredicate changes the active lanes only.
func (w *warp) setPredicate(o operand, value mask) {
	p := (*mask)(w.pointer(o))
	*p = *p&^w.active | value&w.active
}

// get reads one lane of a register of any width.
func (w *warp) get(o operand, lane int) uint64 {
	switch o.bits {
	case 16:
		return uint64(lanes[uint16](w, o)[lane])
	case 32:
		return uint64(lanes[uint32](w, o)[lane])
	}
	return lanes[uint64](w, o)[lane]
}

// set writes one lane of a register of any width.
func (w *warp) set(o operand, lane int, value uint64) {
	switch o.bits {
	case 16:
		lanes[uint16](w, o)[lane] = uint16(value)
	case 32:
		lanes[uint32](w, o)[lane] = uint32(value)
	default:
		lanes[uint64](w, o)[lane] = value
	}
}

// broadcast writes one value to the active lanes of a register or predicate.
func (w *warp) broadcast(o operand, value uint64) {
	switch o.bits {
	case oneBit:
		w.setPredicate(o, -mask(min(value, 1)))
	case 16:
		fillLanes(lanes[uint16](w, o), w.active, uint16(value))
	case 32:
		fillLanes(lanes[uint32](w, o), w.active, uint32(value))
	default:
		fillLanes(lanes[uint64](w, o), w.active, value)
	}
}

func fillLanes[T number](d *[warpSize]T, active mask, value T) {
	if active == allLanes {
		for lane := range d {
			d[lane] = value
		}
		return
	}
	for lane := range active.each {
		d[lane] = value
	}
}

// specialRegisters give their values from a thread's index in its block.
var specialRegisters = func() map[string]func(b *block, thread int) int {
	all := map[string]func(*block, int) int{"%laneid": func(_ *block, thread int) int { return thread % warpSize }}
	for axis, name := range []string{"x", "y", "z"} {
		all["%tid."+name] = func(b *block, thread int) int { return coordinates(thread, b.launch.Block)[axis] }
		all["%ntid."+name] = func(b *block, _ int) int { return b.launch.Block[axis] }
		all["%ctaid."+name] = func(b *block, _ int) int { return b.index[axis] }
		all["%nctaid."+name] = func(b *block, _ int) int { return b.launch.Grid[axis] }
	}
	return all
}()

func coordinates(index int, shape [3]int) [3]int {
	if index < shape[0] {
		return [3]int{index, 0, 0}
	}
	return [3]int{index % shape[0], index / shape[0] % shape[1], index / shape[0] / shape[1]}
}
