//go:build sim

package libcuda

// #include <cuda.h>
import "C"

import "slices"

// GraphStage is a part of a graph's life that needs memory.
type GraphStage string

// The stages, in order.
const (
	GraphCapture       GraphStage = "capture"
	GraphInstantiation GraphStage = "instantiation"
	GraphFirstLaunch   GraphStage = "first launch"
)

func (stage GraphStage) allocate() error {
	if host.faults.NoGraphMemoryIn == stage {
		return outOfMemory.errorf("out of memory in a graph's %s, as injected", stage)
	}
	return nil
}

// capture is a graph that a stream is still recording.
type capture struct {
	kernels []task
	invalid error
}

func (c *capture) record(kernel task) error {
	c.kernels = append(c.kernels, kernel)
	if c.invalid == nil {
		c.invalid = GraphCapture.allocate()
	}
	return c.invalid
}

// invalidate refuses an action, and dooms the capture even if that error is ignored.
func (c *capture) invalidate(action string) error {
	if c.invalid == nil {
		c.invalid = captureInvalidated.errorf("%s invalidated the capture", action)
	}
	return captureUnsupported.errorf("%s is illegal during capture", action)
}

// forbidDuringCapture refuses an action if this thread is capturing on any device.
func forbidDuringCapture(action string) error {
	if c := host.captures[thisThread()]; c != nil {
		return c.invalidate(action)
	}
	return nil
}

type graph struct{ kernels []task }

// executableGraph holds device memory until it is destroyed and its last launch has finished.
type executableGraph struct {
	graph
	lastLaunch position
	destroyed  bool
}

func (g *graph) bytes() int64 { return int64(len(g.kernels)) * host.config.GraphNodeBytes }

func (c *context) graphBytes() (held int64) {
	c.graphs = slices.DeleteFunc(c.graphs, func(g *executableGraph) bool { return g.destroyed && g.lastLaunch.reached() })
	for _, g := range c.graphs {
		held += g.bytes()
	}
	return held
}

//export sim_cuStreamBeginCapture_v2
func sim_cuStreamBeginCapture_v2(handle uintptr, mode int32) int32 {
	return with(driverStatuses, handle, func(_ *context, s *stream) error {
		switch {
		case mode != C.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL:
			return notSupported.errorf("the simulator has only thread-local capture")
		case s.capture != nil:
			return illegalState.errorf("the stream is capturing already")
		}
		s.capture = &capture{}
		host.captures[thisThread()] = s.capture
		return nil
	})
}

//export sim_cuStreamEndCapture
func sim_cuStreamEndCapture(streamHandle uintptr, handle *uintptr) int32 {
	*handle = 0
	return with(driverStatuses, streamHandle, func(_ *context, s *stream) error {
		ended := s.capture
		if ended == nil || ended != host.captures[thisThread()] {
			return illegalState.errorf("this thread began no capture of the stream")
		}
		s.capture = nil
		delete(host.captures, thisThread())
		if ended.invalid == nil {
			s.stats.Captures++
			*handle = s.add(&graph{ended.kernels})
		}
		return ended.invalid
	})
}

//export sim_cuGraphInstantiateWithFlags
func sim_cuGraphInstantiateWithFlags(handle *uintptr, graphHandle uintptr, _ uint64) int32 {
	return with(driverStatuses, graphHandle, func(c *context, g *graph) error {
		if err := GraphInstantiation.allocate(); err != nil {
			return err
		}
		if free := c.freeBytes(); g.bytes() > free {
			return outOfMemory.errorf("out of memory: a graph of %d nodes needs %d bytes, and %d are free", len(g.kernels), g.bytes(), free)
		}
		made := &executableGraph{graph: *g}
		*handle, c.graphs = c.add(made), append(c.graphs, made)
		return nil
	})
}

//export sim_cuGraphLaunch
func sim_cuGraphLaunch(handle, streamHandle uintptr) int32 {
	return with(driverStatuses, streamHandle, func(_ *context, s *stream) error {
		g, err := find[*executableGraph](s.context, handle)
		if err != nil {
			return err
		}
		if err := GraphFirstLaunch.allocate(); err != nil && g.lastLaunch.stream == nil {
			return err
		}
		s.stats.GraphLaunches++
		if fires(&host.faults.FailGraphAt) {
			s.queue = append(s.queue, func() error { return launchFailed.errorf("an injected failure of a graph") })
		}
		err = s.enqueue(g.kernels...)
		g.lastLaunch = s.end()
		return err
	})
}

//export sim_cuGraphDestroy
func sim_cuGraphDestroy(handle uintptr) int32 { return destroy[*graph](driverStatuses, handle) }

//export sim_cuGraphExecDestroy
func sim_cuGraphExecDestroy(handle uintptr) int32 {
	return with(driverStatuses, handle, func(c *context, g *executableGraph) error {
		g.destroyed = true
		delete(c.objects, handle)
		return nil
	})
}
