package ptxsim

import (
	"fmt"
	"math"
	"slices"
	"unsafe"
)

// warp is 32 threads. When they branch apart, those at the lowest instruction run first, which brings them together
// again after most branches and loops. Where the layout of the code defeats that, an instruction that needs other
// lanes waits for them, as it does on hardware.
type warp struct {
	block     *block
	index     int
	code      []instruction
	registers unsafe.Pointer
	scratch   uint32 // the offset of a spare register

	path           // the lanes that are running, and their next instruction
	active  mask   // those of them that the current instruction's guard lets through
	alive   mask   // the lanes that haven't exited
	parked  []path // the other living lanes
	yieldAt int    // at or past this instruction, choose a path afresh
	stopped bool   // at a barrier, or for good

	barrier uint64
	voting  bool // if the barrier is a bar.red

	synced    stamp // when its lanes last met at a bar.warp.sync
	copies    []asyncCopy
	committed [warpSize]int32 // how many groups of copies each lane has closed
}

type path struct {
	pc      int
	lanes   mask
	blocked bool // its next instruction waits for other lanes
}

func (w *warp) start() {
	b, k := w.block, w.block.launch.kernel
	w.code, w.active = k.code, allLanes
	for _, r := range k.Unset {
		w.broadcast(operand{offset: uint32(r.Offset), bits: uint32(r.Bits)}, math.MaxUint64)
	}
	for _, s := range k.specials {
		values, value := lanes[uint32](w, s.operand), specialRegisters[s.name]
		for lane := range values {
			values[lane] = uint32(value(b, w.index*warpSize+lane))
		}
	}
	w.alive = allLanes >> max(0, (w.index+1)*warpSize-volume(b.launch.Block))
	w.path, w.yieldAt, w.stopped = path{lanes: w.alive}, math.MaxInt, false
}

// run goes on until the warp reaches a barrier or exits.
func (w *warp) run() {
	for counters := &w.block.counters; !w.stopped; counters.WarpInstructions++ {
		if w.pc >= w.yieldAt {
			w.choosePath()
		}
		in := &w.code[w.pc]
		w.pc++
		if w.active = w.lanes & (w.predicate(in.guard) ^ in.negate); w.active != 0 {
			in.run(w, in)
		}
	}
}

// park sets lanes aside, joining any that are at the same instruction.
func (w *warp) park(p path) {
	w.yieldAt = 0
	for i, other := range w.parked {
		if other.pc == p.pc {
			w.parked[i] = path{pc: p.pc, lanes: p.lanes | other.lanes}
			return
		}
	}
	w.parked = append(w.parked, p)
}

func (w *warp) choosePath() {
	if w.lanes != 0 {
		w.park(w.path)
	}
	slices.SortFunc(w.parked, func(a, b path) int { return a.pc - b.pc })
	i := slices.IndexFunc(w.parked, func(p path) bool { return !p.blocked })
	if i < 0 {
		stuck := w.parked[0]
		w.pc = stuck.pc + 1
		w.fail(MissingLanes, stuck.lanes.first(), "lanes %#08x wait for others, which wait at PTX line %d",
			stuck.lanes, w.block.launch.kernel.Instructions[w.parked[len(w.parked)-1].pc].Line)
	}
	w.path, w.yieldAt = w.parked[i], math.MaxInt
	w.parked = slices.Delete(w.parked, i, i+1)
	if i < len(w.parked) {
		w.yieldAt = w.parked[i].pc
	}
}

// gather reports whether every living lane in need is here. If not, the instruction will be tried again when more arrive.
func (w *warp) gather(need mask) bool {
	if need&w.alive&^w.active == 0 {
		return true
	}
	w.lanes &^= w.active
	w.park(path{pc: w.pc - 1, lanes: w.active, blocked: true})
	return false
}

// gatherMembers is gather for an instruction in which each lane names its partners.
func (w *warp) gatherMembers(members operand) bool {
	var need mask
	for lane := range w.active.each {
		named := mask(lanes[uint32](w, members)[lane])
		if need |= named; !named.has(lane) {
			w.fail(MissingLanes, lane, "the lane is not in its own member mask %#08x", named)
		}
	}
	return w.gather(need)
}

// gatherAll is gather for an instruction that is undefined unless all 32 lanes take part.
func (w *warp) gatherAll() bool {
	if w.alive != allLanes {
		w.fail(MissingLanes, w.active.first(), "lanes %#08x have exited, or were never launched", ^w.alive)
	}
	return w.gather(allLanes)
}

// fail abandons the block, blaming the current instruction.
func (w *warp) fail(kind FaultKind, lane int, format string, args ...any) {
	g := w.block.launch
	in := &g.kernel.Instructions[w.pc-1]
	panic(&Fault{
		Kind: kind, Kernel: g.kernel.Name, Line: in.Line, Instruction: in.Text, Detail: fmt.Sprintf(format, args...),
		Block: w.block.index, Thread: coordinates(w.index*warpSize+lane, g.Block),
	})
}
