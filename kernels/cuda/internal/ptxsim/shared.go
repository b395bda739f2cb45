package ptxsim

import (
	"fmt"
	"math"
)

// stamp says when shared memory was accessed, and by whom: from the top bit down, a time, a warp and a lane.
// Time only ever advances, so what earlier blocks left behind needs no clearing.
type stamp uint64

const (
	laneBits     stamp = 0x3f
	severalLanes stamp = 32 // in place of a lane: more than one of the warp's
	wholeWarp    stamp = 33 // in place of a lane: all at once, as in ldmatrix
	warpShift          = 6
	warpBits     stamp = 31 << warpShift
	atomicBit    stamp = 1 << 11
	oneTick      stamp = 1 << 12
	inFlight     stamp = math.MaxUint64 &^ (oneTick - 1) // the time of a cp.async that nobody has waited for
)

func (s stamp) String() string {
	warp := int(s & warpBits >> warpShift)
	if s&laneBits >= severalLanes {
		return fmt.Sprintf("warp %d", warp)
	}
	return fmt.Sprintf("thread %d", warp*warpSize+int(s&laneBits))
}

// cell remembers the accesses to some bytes that a later one could race with.
type cell struct{ write, read stamp }

// lineBytes is the widest access.
const lineBytes = 16

// sharedMemory is a block's shared memory, and the history that shows races in it.
// A line has one cell until a narrower access splits it, so wide accesses are checked in one step.
type sharedMemory struct {
	data  []byte
	grain []uint8 // by line: how many bytes each of its cells covers
	// cells are by the offset in the line at which they start, and then by line, so that unsplit lines lie together.
	cells        [lineBytes][]cell
	now, settled stamp // every access before settled is behind a barrier
}

func (s *sharedMemory) resize(size int) {
	lines := (size + lineBytes - 1) / lineBytes
	s.data, s.grain = resized(s.data, lines*lineBytes)[:size], resized(s.grain, lines)
	for i := range s.cells {
		s.cells[i] = resized(s.cells[i], lines)
	}
}

func (s *sharedMemory) reset() {
	Poison(s.data)
	fillBytes(s.grain, lineBytes)
	s.barrier()
}

// Poison makes bytes read as if they had never been written.
func Poison(b []byte) { fillBytes(b, poison) }

func fillBytes(b []byte, value byte) {
	if len(b) > 0 {
		b[0] = value
	}
	for n := 1; n < len(b); n *= 2 {
		copy(b[n:], b[:n])
	}
}

func (s *sharedMemory) tick() stamp {
	s.now += oneTick
	return s.now
}

func (s *sharedMemory) barrier() { s.settled = s.tick() }

// step gives the distance between the cells that an aligned access covers, having split its line if need be.
func (s *sharedMemory) step(address, size uint32) uint32 {
	grain := uint32(s.grain[address/lineBytes])
	if grain > size {
		s.split(address, size)
	}
	return min(grain, size)
}

func (s *sharedMemory) cell(address uint32) *cell {
	return &s.cells[address%lineBytes][address/lineBytes]
}

func (s *sharedMemory) split(address, grain uint32) {
	line := address / lineBytes
	for at := uint32(0); at < lineBytes; at += grain {
		s.cells[at][line] = s.cells[at&^uint32(s.grain[line]-1)][line]
	}
	s.grain[line] = uint8(grain)
}

// stamp marks an access made now by one of the warp's lanes.
func (w *warp) stamp(lane int) stamp { return w.block.shared.now | stamp(w.index<<warpShift|lane) }

// ordered reports whether an earlier access is sure to have finished before one by this warp begins.
func (w *warp) ordered(earlier, now stamp) bool {
	if earlier < w.block.shared.settled {
		return true
	}
	lane := earlier & laneBits
	return (earlier^now)&warpBits == 0 && earlier < inFlight && (earlier < w.synced || lane == now&laneBits || lane == wholeWarp)
}

// joined gives one stamp that races with whatever either of two reads, or two atomic updates, would.
func (w *warp) joined(earlier, now stamp) stamp {
	switch {
	case w.ordered(earlier, now):
		return now
	case (earlier^now)&warpBits == 0:
		return now&^laneBits | severalLanes
	}
	return earlier // that warp has had its turn, so it will race with any write before the next barrier
}

// noteReads is told whether the lanes read together, on behalf of the whole warp.
func (w *warp) noteReads(addresses *[warpSize]uint32, active mask, size uint32, together bool) {
	s, warpNow := &w.block.shared, w.stamp(0)
	for lane := range active.each {
		address, now := addresses[lane], warpNow|stamp(lane)
		if together {
			now = warpNow | wholeWarp
		}
		for at, step := address, s.step(address, size); at < address+size; at += step {
			c := s.cell(at)
			if max(c.write, c.read) < s.settled {
				c.read = now
				continue
			}
			if !w.ordered(c.write, now) {
				w.failRace(lane, address, "reads", "wrote", c.write)
			}
			c.read = w.joined(c.read, now)
		}
	}
}

// noteWrite lets threads race to store the value that is already there, as when they all raise one flag.
func (w *warp) noteWrite(lane int, address, size uint32, now stamp, unchanged bool) {
	s := &w.block.shared
	for at, step := address, s.step(address, size); at < address+size; at += step {
		c := s.cell(at)
		if !w.ordered(c.read, now) {
			w.failRace(lane, address, "writes", "read", c.read)
		}
		switch {
		case w.ordered(c.write, now):
			c.write = now
		case c.write&now&atomicBit != 0:
			c.write = w.joined(c.write, now)
		case unchanged && c.write < inFlight:
			c.write = now
		default:
			w.failRace(lane, address, "writes", "wrote", c.write)
		}
	}
}

func (w *warp) failRace(lane int, address uint32, does, did string, earlier stamp) {
	if earlier >= inFlight {
		w.fail(MissingWait, lane, "it %s shared address %d, where a copy by %v has not been waited for", does, address, earlier)
	}
	w.fail(Race, lane, "it %s shared address %d, which %v %s with no barrier since", does, address, earlier, did)
}
