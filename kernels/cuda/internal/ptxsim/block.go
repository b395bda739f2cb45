package ptxsim

import (
	"slices"
	"sync"
	"unsafe"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/ptx"
)

// instructionLimit is how many warp instructions a block may run before it is taken to be in an endless loop.
const instructionLimit = 1 << 26

// block runs thread blocks, one after another. It is kept between launches, since its buffers are large.
type block struct {
	launch    *grid
	index     [3]int
	warps     []warp
	registers []uint64
	shared    sharedMemory
	global    globalView
	counters  Counters
	deadline  int64   // for counters.WarpInstructions
	votes     int     // the threads whose predicate was true at a bar.red
	tiles     [3]tile // scratch for the operands of an mma
}

var idleBlocks = sync.Pool{New: func() any { return new(block) }}

// prepare does the work that all the blocks of a launch have in common.
func (b *block) prepare(g *grid) {
	k := g.kernel
	b.launch, b.counters = g, Counters{}
	b.global = globalView{memory: g.memory, used: b.global.used[:0]}
	b.shared.resize(k.StaticShared + g.SharedBytes)

	scratch := alignUp(uint64(k.registerBytes), 64)
	words := (int(scratch) + ptx.WarpBytes(64)) / 8
	b.warps = resized(b.warps, (volume(g.Block)+warpSize-1)/warpSize)
	b.registers = resized(b.registers, len(b.warps)*words)
	for i := range b.warps {
		w, registers := &b.warps[i], b.registers[i*words:][:words]
		w.block, w.index, w.registers, w.scratch = b, i, unsafe.Pointer(&registers[0]), uint32(scratch)
		if i > 0 {
			constants := k.RegisterBytes / 8
			copy(registers[constants:], b.registers[constants:words])
			continue
		}
		w.active = allLanes
		for c, o := range k.constants {
			w.broadcast(o, c.value)
		}
	}
}

// resized keeps what the slice held, as far as its capacity went.
func resized[T any](s []T, n int) []T { return slices.Grow(s[:0], n)[:n] }

// run executes the block with the given index in the grid.
func (b *block) run(index int) (fault *Fault) {
	defer func() {
		if r := recover(); r != nil {
			if fault, _ = r.(*Fault); fault == nil {
				panic(r)
			}
		}
	}()
	b.index, b.deadline = coordinates(index, b.launch.Grid), b.counters.WarpInstructions+instructionLimit
	b.shared.reset()
	for i := range b.warps {
		b.warps[i].start()
	}
	for running := true; running; running = b.passBarrier() {
		for i := range b.warps {
			if index%2 == 1 { // so that no kernel can rely on the order of warps
				i = len(b.warps) - 1 - i
			}
			b.warps[i].run()
		}
	}
	for i := range b.warps {
		b.warps[i].abandonCopies()
	}
	return nil
}

// passBarrier is called when every warp is at a barrier or has exited. It reports whether any goes on.
func (b *block) passBarrier() bool {
	var first *warp
	for i := range b.warps {
		w := &b.warps[i]
		if w.alive == 0 {
			continue
		}
		if first == nil {
			first = w
		}
		if w.barrier != first.barrier {
			w.fail(Deadlock, w.alive.first(), "it waits at barrier %d, and warp %d at barrier %d", w.barrier, first.index, first.barrier)
		}
	}
	for i := range b.warps {
		if w := &b.warps[i]; w.alive != 0 {
			if w.stopped = false; w.voting {
				w.broadcast(w.code[w.pc-1].operands[0], uint64(b.votes))
			}
		}
	}
	b.votes = 0
	b.shared.barrier()
	return first != nil
}
