//go:build cuda

package driver

// #include <cuda.h>
import "C"

import (
	"runtime"
	"unsafe"

	"gorgonia.org/cu"
)

// gorgonia's handles are each a struct of the driver's one pointer.
func rawStream(s cu.Stream) C.CUstream       { return *(*C.CUstream)(unsafe.Pointer(&s)) }
func rawFunction(f cu.Function) C.CUfunction { return *(*C.CUfunction)(unsafe.Pointer(&f)) }

// AllocPinned gives host memory that the current context can copy asynchronously. It is not zeroed.
func AllocPinned(bytes int) ([]byte, error) {
	var start unsafe.Pointer
	if err := check(C.cuMemHostAlloc(&start, C.size_t(bytes), 0)); err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(start), bytes), nil
}

// FreePinned frees what AllocPinned gave. No copy may still be using it.
func FreePinned(buffer []byte) error {
	return Explain(cu.MemFreeHost(unsafe.Pointer(unsafe.SliceData(buffer))))
}

// SetSharedLimit lets a kernel be launched with this much dynamic shared memory, which may be over 48 KiB.
func SetSharedLimit(f cu.Function, bytes int) error {
	return check(C.cuFuncSetAttribute(rawFunction(f), C.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, C.int(bytes)))
}

// Graph is recorded stream work that one call replays, with the same addresses and arguments.
type Graph struct{ exec C.CUgraphExec }

// Capture records, without running it, the work that issue puts on the stream. It must not allocate or wait.
// Other threads may go on doing both.
func Capture(stream cu.Stream, issue func() error) (Graph, error) {
	recorded, err := record(rawStream(stream), issue)
	if recorded != nil {
		defer C.cuGraphDestroy(recorded) // the executable graph is a copy
	}
	if err != nil {
		return Graph{}, err
	}
	var graph Graph
	err = check(C.cuGraphInstantiateWithFlags(&graph.exec, recorded, 0))
	return graph, err
}

// record ends the capture however issue ends, since a stream left capturing runs nothing.
func record(stream C.CUstream, issue func() error) (recorded C.CUgraph, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := check(C.cuStreamBeginCapture(stream, C.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)); err != nil {
		return nil, err
	}
	defer func() {
		if status := C.cuStreamEndCapture(stream, &recorded); err == nil {
			err = check(status)
		}
	}()
	return nil, Explain(issue())
}

// Launch queues the graph's work on the stream.
func (g Graph) Launch(stream cu.Stream) error {
	return check(C.cuGraphLaunch(g.exec, rawStream(stream)))
}

// Destroy frees the graph. A launch in flight still finishes.
func (g Graph) Destroy() error { return check(C.cuGraphExecDestroy(g.exec)) }
