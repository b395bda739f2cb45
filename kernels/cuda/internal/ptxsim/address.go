package ptxsim

import "unsafe"

// places are where in the host's memory each lane's access lies. They have been checked for bounds and alignment.
type places [warpSize]unsafe.Pointer

func bytesAt(p unsafe.Pointer, size uint32) []byte { return unsafe.Slice((*byte)(p), size) }

// globalView is a block's way into global memory. It keeps the few allocations that the launch uses at hand.
type globalView struct {
	memory *Memory
	used   []usedAllocation
}

type usedAllocation struct {
	*allocation
	Traffic
}

func (v *globalView) find(address, size uint64) (*usedAllocation, error) {
	for i := range v.used {
		if u := &v.used[i]; u.holds(address, size) {
			return u, nil
		}
	}
	a, err := v.memory.find(address, size)
	if err != nil {
		return nil, err
	}
	v.used = append(v.used, usedAllocation{allocation: a})
	return &v.used[len(v.used)-1], nil
}

// direction says whether an access reads, writes or does both.
type direction int

const (
	reading direction = 1 << iota
	writing
)

// locateGlobal finds and counts an access that must be aligned to its size. If lengths isn't nil, each lane touches
// only so many of those bytes.
func (w *warp) locateGlobal(at *places, o operand, active mask, size uint32, lengths *[warpSize]uint32, dir direction) {
	var u *usedAllocation
	for lane := range active.each {
		address, length := w.get(o, lane)+uint64(o.displacement), uint64(size)
		if lengths != nil {
			length = uint64(lengths[lane])
		}
		if u == nil || !u.holds(address, length) {
			var err error
			if u, err = w.block.global.find(address, length); err != nil {
				w.fail(OutOfBounds, lane, "%v", err)
			}
		}
		if address&uint64(size-1) != 0 {
			w.fail(Misaligned, lane, "global address %#x is not a multiple of %d", address, size)
		}
		offset := address - u.base
		p := u.readable(offset / pageBytes)
		if dir&writing != 0 {
			if u.Stored += int64(length); p.readOnly {
				p = u.writable(offset / pageBytes)
			}
		}
		if dir&reading != 0 {
			if u.Loaded += int64(length); size < 16 {
				u.LoadedNarrow += int64(length)
			}
		}
		at[lane] = unsafe.Pointer(&p.data[offset%pageBytes])
	}
}

// locateIn finds an access to shared memory or the parameters, where only the low 32 bits of an address count.
func (w *warp) locateIn(data []byte, space string, at *places, addresses *[warpSize]uint32, o operand, active mask, size uint32) {
	if o.bits == 32 {
		*addresses = *lanes[uint32](w, o)
	} else {
		convert(addresses, lanes[uint64](w, o))
	}
	for lane := range active.each {
		address := addresses[lane] + uint32(o.displacement)
		if uint64(address)+uint64(size) > uint64(len(data)) {
			w.fail(OutOfBounds, lane, "%d bytes at %s address %d, where there are %d in all", size, space, int32(address), len(data))
		}
		if address&(size-1) != 0 {
			w.fail(Misaligned, lane, "%s address %d is not a multiple of %d", space, address, size)
		}
		addresses[lane], at[lane] = address, unsafe.Pointer(&data[address])
	}
}

// locateShared also adds the access's bank conflicts to a counter.
func (w *warp) locateShared(at *places, addresses *[warpSize]uint32, o operand, active mask, size uint32, conflicts *int64) {
	w.locateIn(w.block.shared.data, "shared", at, addresses, o, active, size)
	*conflicts += bankConflicts(addresses, active, size)
}

// space is the modifier that names a state space. The compiler resolves every generic address in our kernels.
type space string

const (
	globalSpace space = ".global"
	sharedSpace space = ".shared"
)

// locate finds the active lanes' accesses, and returns the lanes whose bytes are in shared memory.
func (w *warp) locate(at *places, addresses *[warpSize]uint32, s space, o operand, size uint32, dir direction) (shared mask) {
	if s == globalSpace {
		w.locateGlobal(at, o, w.active, size, nil, dir)
		return 0
	}
	w.locateShared(at, addresses, o, w.active, size, &w.block.counters.BankConflicts.Other)
	return w.active
}
