package ptx

import "slices"

// lifetime spans every instruction at which a register holds a value that some thread may yet read.
type lifetime struct {
	register      *Register
	reads, writes []int // the instructions that do so; a guarded write may leave the old value, so it isn't listed
	first, last   int
}

// placeRegisters packs the thousands of registers that PTX names into the few hundred that are needed at once.
// A warp's registers then fit the CPU's cache, and only those in Unset need preparing for a new block.
func (k *Kernel) placeRegisters() {
	lifetimes, predecessors := k.lifetimes(), k.predecessors()
	starting, ending := make([][]*Register, len(k.Instructions)), make([][]*Register, len(k.Instructions))
	live, written := make([]*lifetime, len(k.Instructions)), make([]*lifetime, len(k.Instructions))
	for _, l := range lifetimes {
		for _, at := range l.writes {
			written[at] = l
		}
		// Walk back from each read to the writes that can reach it.
		for pending := l.reads; len(pending) > 0; {
			at := pending[len(pending)-1]
			if pending = pending[:len(pending)-1]; live[at] == l {
				continue
			}
			live[at], l.first, l.last = l, min(l.first, at), max(l.last, at)
			for _, before := range predecessors[at] {
				if written[before] != l {
					pending = append(pending, before)
				}
			}
		}
		if live[0] == l {
			k.Unset = append(k.Unset, l.register)
		}
		starting[l.first], ending[l.last] = append(starting[l.first], l.register), append(ending[l.last], l.register)
	}

	// An offset is reused only at the same width, so that lanes on other paths keep their values.
	free := map[int][]int{}
	for at := range k.Instructions {
		for _, r := range starting[at] {
			if n := len(free[r.Bits]); n > 0 {
				r.Offset, free[r.Bits] = free[r.Bits][n-1], free[r.Bits][:n-1]
				continue
			}
			r.Offset = alignUp(k.RegisterBytes, min(WarpBytes(r.Bits), 64))
			k.RegisterBytes = r.Offset + WarpBytes(r.Bits)
		}
		for _, r := range ending[at] {
			free[r.Bits] = append(free[r.Bits], r.Offset)
		}
	}
}

// lifetimes lists the registers in use, each spanning only the instructions that name it.
func (k *Kernel) lifetimes() []*lifetime {
	var all []*lifetime
	byRegister := map[*Register]*lifetime{}
	for at, in := range k.Instructions {
		for i, operand := range append(slices.Clip(in.Operands), Operand{Register: in.Guard}) {
			if operand.Register == nil {
				continue
			}
			l := byRegister[operand.Register]
			if l == nil {
				l = &lifetime{register: operand.Register, first: at}
				byRegister[operand.Register], all = l, append(all, l)
			}
			l.last = at
			if i >= in.Results {
				l.reads = append(l.reads, at)
			} else if in.Guard == nil {
				l.writes = append(l.writes, at)
			}
		}
	}
	return all
}

// predecessors lists, for each instruction, those that can run just before it.
func (k *Kernel) predecessors() [][]int {
	before := make([][]int, len(k.Instructions))
	for at, in := range k.Instructions {
		if in.isBranch() {
			before[in.Target] = append(before[in.Target], at)
		}
		if in.Guard != nil || !in.isBranch() && in.Opcode != "ret" {
			before[at+1] = append(before[at+1], at)
		}
	}
	return before
}
