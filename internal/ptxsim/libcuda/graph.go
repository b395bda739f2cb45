//go:build sim

package libcuda

// #include <cuda.h>
import "C"

// capture is a graph that a stream is still recording.
type capture struct {
	thread  thread
	work    []work
	invalid error
}

func (c *capture) record(w work) error {
	c.work = append(c.work, w)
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
	for _, d := range host.devices {
		if d.primary == nil {
			continue
		}
		for _, s := range d.primary.streams() {
			if s.capture != nil && s.capture.thread == thisThread() {
				return s.capture.invalidate(action)
			}
		}
	}
	return nil
}

type graph struct{ work []work }

func (*graph) kind() string { return "graph" }

type executableGraph graph

func (*executableGraph) kind() string { return "executable graph" }

//export sim_cuStreamBeginCapture_v2
func sim_cuStreamBeginCapture_v2(handle uintptr, mode int32) int32 {
	return onStream(handle, func(s *stream) error {
		switch {
		case mode != C.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL:
			return notSupported.errorf("the simulator has only thread-local capture")
		case s == s.nullStream:
			return captureUnsupported.errorf("the null stream cannot be captured")
		case s.capture != nil:
			return illegalState.errorf("the stream is capturing already")
		}
		s.capture = &capture{thread: thisThread()}
		return nil
	})
}

//export sim_cuStreamEndCapture
func sim_cuStreamEndCapture(streamHandle uintptr, handle *uintptr) int32 {
	*handle = 0
	return onStream(streamHandle, func(s *stream) error {
		ended := s.capture
		if ended == nil {
			return illegalState.errorf("the stream is not capturing")
		}
		if ended.thread != thisThread() {
			return captureWrongThread.errorf("another thread began the capture")
		}
		s.capture = nil
		if ended.invalid == nil {
			s.stats.Captures++
			*handle = s.add(&graph{ended.work})
		}
		return ended.invalid
	})
}

//export sim_cuGraphInstantiateWithFlags
func sim_cuGraphInstantiateWithFlags(handle *uintptr, graphHandle uintptr, _ uint64) int32 {
	return with(graphHandle, func(c *context, g *graph) error {
		*handle = c.add(&executableGraph{g.work})
		return nil
	})
}

//export sim_cuGraphLaunch
func sim_cuGraphLaunch(handle, streamHandle uintptr) int32 {
	return onStream(streamHandle, func(s *stream) error {
		g, err := find[*executableGraph](s.context, handle)
		if err != nil {
			return err
		}
		if s.capture != nil {
			return s.capture.invalidate("launching a graph")
		}
		s.stats.GraphLaunches++
		if fires(&host.faults.FailGraphAt) {
			s.queue = append(s.queue, func() error { return launchFailed.errorf("an injected failure of a graph") })
		}
		for _, w := range g.work {
			s.queue = append(s.queue, w())
		}
		return nil
	})
}

//export sim_cuGraphDestroy
func sim_cuGraphDestroy(handle uintptr) int32 { return destroy[*graph](handle) }

//export sim_cuGraphExecDestroy
func sim_cuGraphExecDestroy(handle uintptr) int32 { return destroy[*executableGraph](handle) }
