package cpu

/*
// ISO mode stops GCC from fusing multiplies and adds differently in each copy of a loop.
#cgo CFLAGS: -O2 -std=c11 -D_POSIX_C_SOURCE=200809L -Wall
#cgo LDFLAGS: -lm -lpthread
#cgo noescape pool_run
#cgo nocallback pool_run
#include "jobs.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"unsafe"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/host"
)

// Options configure a backend.
type Options struct {
	// Threads is how many threads compute. Zero is one for each core that the process may use.
	Threads int
	// OnOperation, if set, is told of each operation as it ends, on the goroutine that submitted the step.
	OnOperation func(Operation)
	// Logger, if set, is warned of an instruction set that the processor has and can't use, once in a process.
	Logger *slog.Logger
}

const maxThreads = 1024

type backend struct {
	set     instructionSet
	threads int
	pool    *C.pool
	// Weights have an arena to themselves, so that they lie in the order they are read.
	weights, working arena
	// scratch serves whichever operation is running.
	scratch scratch

	onOperation func(Operation)
}

// New starts a backend with the best instruction set that the processor can use, or with the one that
// the environment's PENSTOCK_CPU_ISA names.
func New(options Options) (kernels.Backend, error) {
	set, err := chooseSet(candidates, os.Getenv(isaVariable), options.Logger)
	if err != nil {
		return nil, err
	}
	return newBackend(options, set)
}

func newBackend(options Options, set instructionSet) (kernels.Backend, error) {
	threads := options.Threads
	if threads < 0 || threads > maxThreads {
		return nil, fmt.Errorf("cannot use %d threads: choose from 1 to %d, or 0 for all cores", threads, maxThreads)
	}
	if threads == 0 {
		threads = runtime.GOMAXPROCS(0) // unlike NumCPU, it heeds a container's limit
	}
	pool := C.pool_new(C.int(threads))
	if pool == nil {
		return nil, fmt.Errorf("the system refused to start %d threads: ask for fewer", threads)
	}
	return &backend{set: set, threads: threads, pool: pool, onOperation: options.OnOperation}, nil
}

// kvPerThread bounds the default KV pool, since the prefix cache fills whatever it is given. A step that
// attends to this many bytes on each thread is already slow, so running requests have little use for more.
const kvPerThread = 1 << 30

func (b *backend) Device() kernels.Device {
	device := host.Device("cpu", fmt.Sprintf("%s, %d threads", nameOf(b.set), b.threads))
	device.KVBudget = min(device.KVBudget, int64(max(b.threads, 2))*kvPerThread)
	if b.set.linear_bf16 != nil {
		device.Arithmetics = map[kernels.Format][]kernels.Arithmetic{kernels.AsStored: {kernels.InBF16}}
	}
	device.KVScaleBytes = int(b.set.words.unit_bytes)
	device.ShortSums = b.set.i8_chunk < C.CHUNK
	return device
}

func (b *backend) Close() error {
	if b.pool == nil {
		return nil
	}
	C.pool_free(b.pool)
	b.pool = nil
	return errors.Join(b.weights.unmap(), b.working.unmap(), b.scratch.arena.unmap())
}

// run does a job's tasks on the pool. Any Go memory that the job points to must be pinned.
func run[Job any](b *backend, kernel C.task_fn, job *Job, tasks int) {
	C.pool_run(b.pool, kernel, unsafe.Pointer(job), C.int(tasks))
}

// pin pins a slice for C and returns its address, or nil if it is empty.
func pin[As, T any](pinner *runtime.Pinner, items []T) *As {
	if len(items) == 0 {
		return nil
	}
	pinner.Pin(&items[0])
	return (*As)(unsafe.Pointer(&items[0]))
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
func roundUp(a, b int) int { return ceilDiv(a, b) * b }
