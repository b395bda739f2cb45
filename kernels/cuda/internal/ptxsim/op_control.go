package ptxsim

import "math"

func controlRules() []rule {
	rules := []rule{
		{`bra(.uni)?`, form{[]int{anyBits}, branch}},
		{`ret`, form{nil, exit}},
		// Memory is sequentially consistent here, so a fence has nothing to do.
		{`membar.(cta|gl)|fence.(sc|acq_rel).(cta|gpu)`, form{nil, func(*warp, *instruction) {}}},

		{`bar.sync`, form{[]int{32}, func(w *warp, in *instruction) { w.arrive(in.operands[0], 0, false) }}},
		{`bar.red.or.pred`, form{[]int{oneBit, 32, oneBit}, func(w *warp, in *instruction) {
			w.arrive(in.operands[1], w.predicate(in.operands[2]), true)
		}}},
		{`bar.warp.sync`, form{[]int{32}, syncWarp}},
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
func (w *warp) arrive(barrier operand, votes mask, voting bool) {
	if w.gather(allLanes) {
		w.stopped, w.barrier, w.voting = true, w.get(barrier, w.active.first()), voting
		w.block.votes += (votes & w.active).count()
	}
}

func syncWarp(w *warp, in *instruction) {
	if w.gatherMembers(in.operands[0]) {
		w.synced = w.block.shared.tick()
	}
}

// shuffleSource gives the lane to read, and whether that lies within the limit of the lane's segment.
type shuffleSource func(lane, b, segment, limit int) (int, bool)

var shuffleSources = map[string]shuffleSource{
	"up":   func(lane, b, _, limit int) (int, bool) { return lane - b, lane-b >= limit },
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
