package ptxsim

import "math"

func controlRules() []rule {
	rules := []rule{
		{`bra(.uni)?`, form{[]int{anyBits}, branch}},
		{`ret`, form{nil, exit}},
		{`trap`, form{nil, func(w *warp, _ *instruction) { w.fail(Trap, w.active.first(), "the kernel gave up") }}},
		// Memory is sequentially consistent here, so a fence has nothing to do.
		{`membar.(cta|gl)|fence.(sc|acq_rel).(cta|gpu)`, form{nil, func(*warp, *instruction) {}}},

		{`bar.sync`, form{[]int{32}, func(w *warp, in *instruction) { w.arrive(in.operands[0], 0, nil) }}},
		{`bar.red.popc.u32`, reduceAtBarrier(32, func(votes, _ int) uint64 { return uint64(votes) })},
		{`bar.red.or.pred`, reduceAtBarrier(oneBit, func(votes, _ int) uint64 { return uint64(votes) })},
		{`bar.red.and.pred`, reduceAtBarrier(oneBit, func(votes, threads int) uint64 { return uint64(votes / threads) })},
		{`bar.warp.sync`, form{[]int{32}, syncWarp}},

		{`vote.sync.ballot.b32`, vote(32, func(yes, _ mask) mask { return yes })},
		{`vote.sync.any.pred`, vote(oneBit, func(yes, _ mask) mask { return yes })},
		{`vote.sync.all.pred`, vote(oneBit, func(yes, members mask) mask { return yes / members })},
	}
	for mode, source := range shuffleSources {
		rules = append(rules,
			rule{`shfl.sync.` + mode + `.b32`, form{[]int{32, 32, 32, 32, 32}, shuffle(source)}},
			rule{`shfl.sync.` + mode + `.b32`, form{[]int{32, oneBit, 32, 32, 32, 32}, shuffle(source)}})
	}
	return rules
}

func branch(w *warp, in *instruction) {
	if b := w.block; b.counters.WarpInstructions > b.deadline {
		w.fail(Runaway, w.active.first(), "the block has run over %d warp instructions", instructionLimit)
	}
	if w.active != w.lanes {
		w.park(path{pc: w.pc, lanes: w.lanes &^ w.active})
	}
	if w.pc, w.lanes = in.target, w.active; len(w.parked) > 0 {
		w.yieldAt = 0
	}
}

func exit(w *warp, _ *instruction) {
	w.alive, w.lanes = w.alive&^w.active, w.lanes&^w.active
	w.stopped, w.yieldAt = w.alive == 0, 0
	for i := range w.parked {
		w.parked[i].blocked = false // they may have been waiting for these lanes
	}
}

// arrive stops the warp at a barrier, once all its living lanes are there.
func (w *warp) arrive(barrier operand, votes mask, reduce func(votes, threads int) uint64) {
	if w.gather(allLanes) {
		w.stopped, w.barrier, w.reduce = true, w.get(barrier, w.active.first()), reduce
		w.block.votes += (votes & w.active).count()
	}
}

func reduceAtBarrier(bits int, reduce func(votes, threads int) uint64) form {
	return form{[]int{bits, 32, oneBit}, func(w *warp, in *instruction) {
		w.arrive(in.operands[1], w.predicate(in.operands[2]), reduce)
	}}
}

func syncWarp(w *warp, in *instruction) {
	if w.gatherMembers(in.operands[0]) {
		w.synced = w.block.shared.tick()
	}
}

// vote's result is true, if it is a predicate, where tally isn't zero.
func vote(bits int, tally func(yes, members mask) mask) form {
	return form{[]int{bits, oneBit, 32}, func(w *warp, in *instruction) {
		if !w.gatherMembers(in.operands[2]) {
			return
		}
		var nonzero mask
		yes := w.predicate(in.operands[1])
		for lane := range w.active.each {
			members := mask(lanes[uint32](w, in.operands[2])[lane]) & w.active
			result := tally(yes&members, members)
			if nonzero |= min(result, 1) << lane; bits != oneBit {
				w.set(in.operands[0], lane, uint64(result))
			}
		}
		if bits == oneBit {
			w.setPredicate(in.operands[0], nonzero)
		}
	}}
}

// shuffleSource gives the lane to read, and whether that lies within the limit of the lane's segment.
type shuffleSource func(lane, b, segment, limit int) (int, bool)

var shuffleSources = map[string]shuffleSource{
	"up":   func(lane, b, _, limit int) (int, bool) { return lane - b, lane-b >= limit },
	"down": func(lane, b, _, limit int) (int, bool) { return lane + b, lane+b <= limit },
	"bfly": func(lane, b, _, limit int) (int, bool) { return lane ^ b, lane^b <= limit },
	"idx": func(lane, b, segment, limit int) (int, bool) {
		source := lane&segment | b&^segment
		return source, source <= limit
	},
}

func shuffle(source shuffleSource) func(*warp, *instruction) {
	return func(w *warp, in *instruction) {
		o := in.operands[len(in.operands)-4:]
		if !w.gatherMembers(o[3]) {
			return
		}
		var inRange mask
		d, values := lanes[uint32](w, in.operands[0]), *lanes[uint32](w, o[0])
		b, c, members := lanes[uint32](w, o[1]), lanes[uint32](w, o[2]), lanes[uint32](w, o[3])
		for lane := range w.active.each {
			segment, clamp := int(c[lane]>>8&31), int(c[lane]&31)
			from, ok := source(lane, int(b[lane]&31), segment, lane&segment|clamp&^segment)
			if ok {
				inRange |= 1 << lane
			} else {
				from = lane
			}
			if d[lane] = values[from]; !(w.active & mask(members[lane])).has(from) {
				d[lane] = math.MaxUint32 // undefined on hardware
			}
		}
		if in.operands[1].bits == oneBit {
			w.setPredicate(in.operands[1], inRange)
		}
	}
}
