package ptxsim

import (
	"slices"
	"strconv"
	"sync/atomic"
	"unsafe"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/ptx"
)

func memoryRules() []rule {
	rules := slices.Concat(
		accessRules[uint8](`[bu]8`), accessRules[int8](`s8`),
		accessRules[uint16](`[bu]16`), accessRules[int16](`s16`),
		accessRules[uint32](`[buf]32`), accessRules[int32](`s32`),
		accessRules[uint64](`[bus]64`), copyRules(),
		[]rule{{`cvta(.to)?.global.u64`, unaryLoop(move[uint64])}})
	for _, s := range []space{globalSpace, sharedSpace} {
		rules = append(rules,
			rule{`atom` + string(s) + `.add.[us]32`, update(s, func(old, b uint32) uint32 { return old + b })},
			rule{`atom` + string(s) + `.inc.u32`, update(s, increment)})
	}
	return rules
}

// accessRules are the loads and stores of one type, alone and in vectors.
func accessRules[T integer](types string) (rules []rule) {
	const cacheHints = `(.c[ags])?(.nc)?(.L1::no_allocate)?(.L2::(64|128|256)B)?`
	for count := 1; count <= 4 && count*bitsOf[T]() <= 128; count *= 2 {
		suffix, bits := "."+types, make([]int, count+1) // a register may be wider than what it loads or stores
		if count > 1 {
			suffix = ".v" + strconv.Itoa(count) + suffix
		}
		rules = append(rules, rule{`ld.param` + suffix, form{bits, loadParam[T]}})
		for _, s := range []space{globalSpace, sharedSpace} {
			rules = append(rules,
				rule{`ld(.volatile)?` + string(s) + cacheHints + suffix, form{bits, load[T](s)}},
				rule{`st(.volatile)?` + string(s) + `(.c[gs])?` + suffix, form{bits, store[T](s)}})
		}
	}
	return rules
}

func load[T integer](s space) func(*warp, *instruction) {
	return func(w *warp, in *instruction) {
		var at places
		var addresses [warpSize]uint32
		count := len(in.operands) - 1
		size := uint32(count * bitsOf[T]() / 8)
		w.noteReads(&addresses, w.locate(&at, &addresses, s, in.operands[count], size, reading), size, false)
		fetch[T](w, in.operands[:count], &at)
	}
}

func loadParam[T integer](w *warp, in *instruction) {
	var at places
	var addresses [warpSize]uint32
	count := len(in.operands) - 1
	args := w.block.launch.Args
	params := bytesAt(unsafe.Pointer(unsafe.SliceData(args)), uint32(len(args)*ptx.ParamSlot))
	w.locateIn(params, "parameter", &at, &addresses, in.operands[count], w.active, uint32(count*bitsOf[T]()/8))
	fetch[T](w, in.operands[:count], &at)
}

func element[T integer](p unsafe.Pointer, i int) *T { return (*T)(unsafe.Add(p, i*bitsOf[T]()/8)) }

func fetch[T integer](w *warp, results []operand, at *places) {
	for i, o := range results {
		if int(o.bits) != bitsOf[T]() {
			for lane := range w.active.each {
				w.set(o, lane, uint64(*element[T](at[lane], i)))
			}
			continue
		}
		d := lanes[T](w, o)
		for lane := range w.active.each {
			d[lane] = *element[T](at[lane], i)
		}
	}
}

func store[T integer](s space) func(*warp, *instruction) {
	return func(w *warp, in *instruction) {
		var at places
		var addresses [warpSize]uint32
		values := in.operands[1:]
		size := uint32(len(values) * bitsOf[T]() / 8)
		shared := w.locate(&at, &addresses, s, in.operands[0], size, writing)
		for lane := range w.active.each {
			unchanged := true
			for i, o := range values {
				p, value := element[T](at[lane], i), T(w.get(o, lane))
				*p, unchanged = value, unchanged && *p == value
			}
			if shared.has(lane) {
				w.noteWrite(lane, addresses[lane], size, w.stamp(lane), unchanged)
			}
		}
	}
}

// update is an atom, whose result is the old value.
func update(s space, f func(old, b uint32) uint32) form {
	return form{[]int{32, anyBits, 32}, func(w *warp, in *instruction) {
		var at places
		var addresses [warpSize]uint32
		for lane := range w.locate(&at, &addresses, s, in.operands[1], 4, reading|writing).each {
			w.noteWrite(lane, addresses[lane], 4, w.stamp(lane)|atomicBit, false)
		}
		d, b := lanes[uint32](w, in.operands[0]), lanes[uint32](w, in.operands[2])
		for lane := range w.active.each {
			p := (*uint32)(at[lane])
			old := atomic.LoadUint32(p)
			for !atomic.CompareAndSwapUint32(p, old, f(old, b[lane])) { // blocks may run at the same time
				old = atomic.LoadUint32(p)
			}
			d[lane] = old
		}
	}}
}

func increment(old, limit uint32) uint32 {
	if old >= limit {
		return 0
	}
	return old + 1
}
