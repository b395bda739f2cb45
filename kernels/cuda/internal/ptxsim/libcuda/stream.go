//go:build sim

package libcuda

// #include <cuda.h>
import "C"

import "time"

// work is a kernel, a copy or the like. It is called each time it joins a stream, which a graph's work does at
// every launch, and gives the task that does it.
type work func() task

type task func() error

// repeatable makes work of a task that notes nothing as it is queued.
func repeatable(t task) work { return func() task { return t } }

// stream is a queue of tasks. It never waits for the null stream, nor that for it.
type stream struct {
	*context
	queue    []task
	finished int
	capture  *capture // nil unless it is capturing
}

func (*stream) kind() string { return "stream" }

// position is a point in a stream: after so many tasks.
type position struct {
	stream *stream
	tasks  int
}

func (s *stream) end() position { return position{s, s.finished + len(s.queue)} }

func (p position) reached() bool { return p.stream == nil || p.stream.finished >= p.tasks }

// reach runs the stream as far as the position and no further.
func (p position) reach() error {
	for s := p.stream; !p.reached(); s.finished++ {
		next := s.queue[0]
		s.queue = s.queue[1:]
		if s.failed = next(); s.failed != nil {
			return s.failed
		}
	}
	return nil
}

// submit queues work, or records it if the stream is capturing.
func (s *stream) submit(w work) error {
	if s.capture != nil {
		return s.capture.record(w)
	}
	s.queue = append(s.queue, w())
	return nil
}

func (c *context) stream(handle uintptr) (*stream, error) {
	if handle == 0 {
		return c.nullStream, nil
	}
	return find[*stream](c, handle)
}

func onStream(handle uintptr, body func(*stream) error) int32 {
	return inContext(func(c *context) error {
		s, err := c.stream(handle)
		if err != nil {
			return err
		}
		return body(s)
	})
}

//export sim_cuStreamCreate
func sim_cuStreamCreate(handle *uintptr, flags uint32) int32 {
	return inContext(func(c *context) error {
		if flags != C.CU_STREAM_NON_BLOCKING {
			return notSupported.errorf("the simulator has only non-blocking streams")
		}
		*handle = c.add(&stream{context: c})
		return nil
	})
}

//export sim_cuStreamDestroy_v2
func sim_cuStreamDestroy_v2(handle uintptr) int32 {
	return with(handle, func(c *context, s *stream) error {
		delete(c.objects, handle)
		return s.end().reach() // its work still happens, and this is the last chance
	})
}

//export sim_cuStreamSynchronize
func sim_cuStreamSynchronize(handle uintptr) int32 {
	return onStream(handle, func(s *stream) error {
		if s.capture != nil {
			return s.capture.invalidate("waiting for the stream")
		}
		if err := forbidDuringCapture("waiting for a stream"); err != nil {
			return err
		}
		s.stats.Waits++
		return s.end().reach()
	})
}

type event struct {
	position // of its latest record
	timed    bool
	captured bool      // that record went into a graph
	time     time.Time // the host's, when the stream got there
}

func (*event) kind() string { return "event" }

// observable says whether the host may ask about the event.
func (e *event) observable(action string) error {
	if err := forbidDuringCapture(action); err != nil {
		return err
	}
	if e.captured {
		return capturedEvent.errorf("%s is illegal, since it was last recorded during capture", action)
	}
	return nil
}

//export sim_cuEventCreate
func sim_cuEventCreate(handle *uintptr, flags uint32) int32 {
	return inContext(func(c *context) error {
		*handle = c.add(&event{timed: flags&C.CU_EVENT_DISABLE_TIMING == 0})
		return nil
	})
}

//export sim_cuEventDestroy_v2
func sim_cuEventDestroy_v2(handle uintptr) int32 { return destroy[*event](driverStatuses, handle) }

//export sim_cuEventRecord
func sim_cuEventRecord(handle, streamHandle uintptr) int32 {
	return onStream(streamHandle, func(s *stream) error {
		e, err := find[*event](s.context, handle)
		if err != nil {
			return err
		}
		if e.captured = s.capture != nil; !e.captured {
			s.queue = append(s.queue, func() error { e.time = time.Now(); return nil })
			e.position = s.end()
		}
		return nil
	})
}

//export sim_cuEventSynchronize
func sim_cuEventSynchronize(handle uintptr) int32 {
	return with(handle, func(c *context, e *event) error {
		if err := e.observable("waiting for an event"); err != nil {
			return err
		}
		c.stats.Waits++
		return e.reach()
	})
}

//export sim_cuEventElapsedTime
func sim_cuEventElapsedTime(milliseconds *float32, startHandle, endHandle uintptr) int32 {
	return inContext(func(c *context) error {
		var times [2]time.Time
		for i, handle := range []uintptr{startHandle, endHandle} {
			e, err := find[*event](c, handle)
			if err != nil {
				return err
			}
			if err := e.observable("timing an event"); err != nil {
				return err
			}
			if !e.timed || e.stream == nil {
				return invalidHandle.errorf("the event has no time: it was made without timing, or never recorded")
			}
			if !e.reached() {
				return notReady.errorf("nothing has waited for the event")
			}
			times[i] = e.time
		}
		*milliseconds = float32(times[1].Sub(times[0]).Seconds() * 1000)
		return nil
	})
}
