//go:build sim

package libcuda

// #include <cuda.h>
import "C"

import "time"

// task is a kernel, a copy or the like.
type task func() error

// stream is a queue of tasks. There is no null stream, since the backend must never use it.
type stream struct {
	*context
	queue    []task
	finished int
	capture  *capture // nil unless it is capturing
}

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

// enqueue adds tasks that no graph of ours holds: anything but a kernel.
func (s *stream) enqueue(tasks ...task) error {
	if s.capture != nil {
		return s.capture.invalidate("queueing anything but a kernel")
	}
	s.queue = append(s.queue, tasks...)
	return nil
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
	return with(driverStatuses, handle, func(c *context, s *stream) error {
		delete(c.objects, handle)
		return s.end().reach() // its work still happens, and this is the last chance
	})
}

//export sim_cuStreamSynchronize
func sim_cuStreamSynchronize(handle uintptr) int32 {
	return with(driverStatuses, handle, func(_ *context, s *stream) error {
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
	time     time.Time // the host's, when the stream got there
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
	return with(driverStatuses, streamHandle, func(_ *context, s *stream) error {
		e, err := find[*event](s.context, handle)
		if err != nil {
			return err
		}
		err = s.enqueue(func() error { e.time = time.Now(); return nil })
		e.position = s.end()
		return err
	})
}

//export sim_cuEventSynchronize
func sim_cuEventSynchronize(handle uintptr) int32 {
	return with(driverStatuses, handle, func(c *context, e *event) error {
		if err := forbidDuringCapture("waiting for an event"); err != nil {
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
			if err := forbidDuringCapture("timing an event"); err != nil {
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
