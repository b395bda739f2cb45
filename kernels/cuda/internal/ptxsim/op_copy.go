package ptxsim

import "slices"

func copyRules() []rule {
	const opcodes = `cp.async.cg.shared.global(.L2::(64|128|256)B)?`
	return []rule{
		{opcodes, form{[]int{anyBits, 64, 32}, startCopy}},
		{opcodes, form{[]int{anyBits, 64, 32, 32}, startCopy}},
		{`cp.async.commit_group`, form{nil, commitCopies}},
		{`cp.async.wait_group`, form{[]int{32}, func(w *warp, in *instruction) {
			w.awaitCopies(lanes[int32](w, in.operands[0])[0])
		}}},
		{`cp.async.wait_all`, form{nil, func(w *warp, in *instruction) {
			commitCopies(w, in)
			w.awaitCopies(0)
		}}},
	}
}

// copyBytes is the only size that cp.async.cg has.
const copyBytes = 16

// asyncCopy is a cp.async that some lanes have yet to wait for. Its bytes move at once, but any access to them
// before the wait is a fault, and they count as written at the wait.
type asyncCopy struct {
	lanes     mask
	addresses [warpSize]uint32 // in shared memory
	group     [warpSize]int32
}

func startCopy(w *warp, in *instruction) {
	if size := lanes[uint32](w, in.operands[2])[0]; size != copyBytes {
		w.fail(Misaligned, w.active.first(), "cp.async.cg copies %d bytes, not %d", copyBytes, size)
	}
	w.copies = append(w.copies, asyncCopy{lanes: w.active, group: w.committed})
	addresses := &w.copies[len(w.copies)-1].addresses
	lengths := lanes[uint32](w, in.operands[len(in.operands)-1]) // what is left of the size is filled with zeros
	var to, from places
	var reads mask
	w.locateShared(&to, addresses, in.operands[0], w.active, copyBytes, &w.block.counters.BankConflicts.AsyncCopy)
	for lane := range w.active.each {
		if lengths[lane] > copyBytes {
			w.fail(OutOfBounds, lane, "a source size of %d is over the copy's %d", lengths[lane], copyBytes)
		}
		reads |= mask(min(lengths[lane], 1)) << lane
		w.noteWrite(lane, addresses[lane], copyBytes, w.stamp(lane)|inFlight, false)
	}
	w.locateGlobal(&from, in.operands[1], reads, copyBytes, lengths, reading)
	for lane := range w.active.each {
		if d := (*[copyBytes]byte)(to[lane]); lengths[lane] == copyBytes {
			*d = *(*[copyBytes]byte)(from[lane])
		} else if *d = [copyBytes]byte{}; lengths[lane] > 0 {
			copy(d[:], bytesAt(from[lane], lengths[lane]))
		}
	}
}

func commitCopies(w *warp, _ *instruction) {
	for lane := range w.active.each {
		w.committed[lane]++
	}
}

// awaitCopies completes the active lanes' committed groups, but for the newest few.
func (w *warp) awaitCopies(newest int32) {
	waiting := w.active
	for i := range w.copies {
		c := &w.copies[i]
		for lane := range (c.lanes & waiting).each {
			if w.committed[lane]-c.group[lane] > newest {
				w.land(c, lane)
			} else {
				waiting &^= 1 << lane // its later copies are newer still
			}
		}
	}
	w.copies = slices.DeleteFunc(w.copies, func(c asyncCopy) bool { return c.lanes == 0 })
}

func (w *warp) land(c *asyncCopy, lane int) {
	c.lanes &^= 1 << lane
	s, address := &w.block.shared, c.addresses[lane]
	for at, step := address, s.step(address, copyBytes); at < address+copyBytes; at += step {
		s.cell(at).write = w.stamp(lane)
	}
}

// abandonCopies clears what a finished block left in flight, so that the next one doesn't see it.
func (w *warp) abandonCopies() {
	w.active = allLanes
	w.awaitCopies(-1)
}
