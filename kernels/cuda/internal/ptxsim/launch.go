package ptxsim

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
)

// parallelWork is the number of warp instructions above which a grid is spread over the CPU's cores.
const parallelWork = 100_000

var maxGrid, maxBlock = [3]int{1<<31 - 1, 65535, 65535}, [3]int{1024, 1024, 64}

// Launch is the shape and arguments of one run of a kernel. The caller holds SharedBytes to its device's limit.
type Launch struct {
	Grid, Block [3]int
	SharedBytes int      // dynamic shared memory
	Args        []uint64 // each extended from its parameter's size
	Truncating  bool     // float mma drops low bits as hardware does, instead of rounding, and is slower
}

func volume(shape [3]int) int { return shape[0] * shape[1] * shape[2] }

// Check returns the *Fault with which Run would refuse to start, if any.
func (k *Kernel) Check(l Launch) error {
	refuse := func(kind FaultKind, format string, args ...any) error {
		return &Fault{Kind: kind, Kernel: k.Name, Detail: fmt.Sprintf(format, args...)}
	}
	if len(l.Args) != len(k.ParamBytes) {
		return refuse(BadArguments, "it takes %d arguments, but was given %d", len(k.ParamBytes), len(l.Args))
	}
	for i, size := range k.ParamBytes {
		if fitsUnsigned, fitsSigned := l.Args[i]>>(8*size) == 0, int64(l.Args[i])>>(8*size-1) == -1; !fitsUnsigned && !fitsSigned {
			return refuse(BadArguments, "argument %d has %d bytes, but was given %#x", i, size, l.Args[i])
		}
	}
	for axis := range 3 {
		if l.Grid[axis] < 1 || l.Grid[axis] > maxGrid[axis] || l.Block[axis] < 1 || l.Block[axis] > maxBlock[axis] {
			return refuse(BadLaunch, "grid %v and block %v must be positive, and within %v and %v", l.Grid, l.Block, maxGrid, maxBlock)
		}
	}
	if threads := volume(l.Block); threads > k.MaxThreads {
		return refuse(BadLaunch, "%d threads in a block, over the limit of %d", threads, k.MaxThreads)
	}
	return nil
}

// Run executes the whole grid, and adds to counters unless that is nil. Its error is a *Fault.
// Blocks run in a scrambled but fixed order, except that those of a large grid may overlap.
func (k *Kernel) Run(memory *Memory, l Launch, counters *Counters) error {
	if err := k.Check(l); err != nil {
		return err
	}
	g := &grid{Launch: l, kernel: k, memory: memory, blocks: volume(l.Grid), counters: counters}
	// Stepping by about the golden section of the grid visits every block once, and neighbours far apart.
	for g.stride = g.blocks*5/8 + 1; gcd(g.stride, g.blocks) != 1; {
		g.stride++
	}
	g.work(true)
	g.helpers.Wait()
	if g.fault != nil {
		return g.fault
	}
	return nil
}

// grid is a launch in progress.
type grid struct {
	Launch
	kernel         *Kernel
	memory         *Memory
	blocks, stride int
	turns          atomic.Int64 // how many blocks have been taken
	helpers        sync.WaitGroup

	mu        sync.Mutex
	counters  *Counters
	fault     *Fault
	faultTurn int
}

// work runs blocks until none is left. The leader calls for help once it sees that the grid is large.
func (g *grid) work(leader bool) {
	b := idleBlocks.Get().(*block)
	b.prepare(g)
	for turn := g.nextTurn(); turn < g.blocks; turn = g.nextTurn() {
		index := g.blocks - 1 - turn*g.stride%g.blocks
		if fault := b.run(index); fault != nil {
			g.stop(fault, turn)
			return // without the block, whose state is unfit for reuse
		}
		if leader && b.counters.WarpInstructions*int64(g.blocks-turn-1) > parallelWork*int64(turn+1) {
			leader = false
			for range min(runtime.GOMAXPROCS(0), g.blocks-turn-1) - 1 {
				g.helpers.Go(func() { g.work(false) })
			}
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.counters != nil {
		g.counters.Add(&b.counters)
		for _, used := range b.global.used {
			g.counters.AddTraffic(used.base, used.Traffic)
		}
	}
	idleBlocks.Put(b)
}

func (g *grid) nextTurn() int { return int(g.turns.Add(1) - 1) }

// stop keeps the fault of the earliest turn, so that it doesn't depend on which goroutine was faster.
func (g *grid) stop(fault *Fault, turn int) {
	g.turns.Store(int64(g.blocks))
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.fault == nil || turn < g.faultTurn {
		g.fault, g.faultTurn = fault, turn
	}
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
