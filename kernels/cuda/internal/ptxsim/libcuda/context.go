//go:build sim

package libcuda

import "C"

import (
	"errors"
	"fmt"
	"reflect"
	"syscall"
)

// context is a device's primary context, from when it is first retained until it is last released.
type context struct {
	*device
	handle      uintptr
	retained    int
	failed      error            // once work has failed, so does every call
	objects     map[uintptr]any  // anything that has a handle
	allocations map[uint64]int64 // sizes by address
	pinned      []*pinnedBuffer
	graphs      []*executableGraph // those that hold memory
}

// kindOf names an object for messages: "stream", "ltLayout".
func kindOf(object any) string { return reflect.TypeOf(object).Elem().Name() }

func currentContext() (*context, error) {
	c := host.current[thisThread()]
	switch {
	case c == nil:
		return nil, invalidContext.errorf("this thread has no current context")
	case c.retained == 0:
		return nil, contextIsDestroyed.errorf("this thread's context has been released")
	default:
		return c, c.failed
	}
}

func (c *context) add(o any) uintptr {
	handle := newHandle()
	c.objects[handle] = o
	return handle
}

// find gives the object behind a handle, which must belong to this context.
func find[T any](c *context, handle uintptr) (T, error) {
	found, ok := c.objects[handle].(T)
	if ok {
		return found, nil
	}
	for ordinal, d := range host.devices {
		if d.primary != nil && d.primary != c && d.primary.objects[handle] != nil {
			return found, invalidHandle.errorf("the %s belongs to another context, that of device %d", kindOf(found), ordinal)
		}
	}
	return found, invalidHandle.errorf("%#x is no live %s: it was destroyed, or never made", handle, kindOf(found))
}

// with runs the body of a library's call on one object.
func with[T any](library *statuses, handle uintptr, body func(*context, T) error) int32 {
	return callIn(library, func(c *context) error {
		found, err := find[T](c, handle)
		if err != nil {
			return err
		}
		return body(c, found)
	})
}

// destroy is the whole of a library's call that only gives up a handle.
func destroy[T any](library *statuses, handle uintptr) int32 {
	return with(library, handle, func(c *context, _ T) error { delete(c.objects, handle); return nil })
}

// synchronize waits for every stream.
func (c *context) synchronize() error {
	c.stats.Waits++
	err := forbidDuringCapture("waiting for the whole context")
	for _, o := range c.objects {
		if s, ok := o.(*stream); ok && err == nil {
			err = s.end().reach()
		}
	}
	return err
}

// close frees everything that the context still holds, and drops its queued work.
func (c *context) close() error {
	if c.failed == nil {
		for _, held := range c.holdings() {
			c.leaked = append(c.leaked, fmt.Sprintf("%s, left in a released context", held))
		}
	}
	var errs []error
	for address := range c.allocations {
		errs = append(errs, c.memory.Free(address))
	}
	for _, buffer := range c.pinned {
		errs = append(errs, syscall.Munmap(buffer.data))
	}
	c.primary = nil
	return errors.Join(errs...)
}

//export sim_cuDevicePrimaryCtxRetain
func sim_cuDevicePrimaryCtxRetain(handle *uintptr, ordinal int32) int32 {
	return onDevice(ordinal, func(d *device) error {
		if d.primary == nil {
			d.primary = &context{device: d, handle: newHandle(), objects: map[uintptr]any{}, allocations: map[uint64]int64{}}
		}
		d.primary.retained++
		*handle = d.primary.handle
		return nil
	})
}

//export sim_cuDevicePrimaryCtxRelease_v2
func sim_cuDevicePrimaryCtxRelease_v2(ordinal int32) int32 {
	return onDevice(ordinal, func(d *device) error {
		if d.primary == nil {
			return invalidContext.errorf("the context of device %d is not retained", ordinal)
		}
		if d.primary.retained--; d.primary.retained > 0 {
			return nil
		}
		return d.primary.close()
	})
}

//export sim_cuCtxSetCurrent
func sim_cuCtxSetCurrent(handle uintptr) int32 {
	return call(func() error {
		if handle == 0 {
			delete(host.current, thisThread())
			return nil
		}
		for _, d := range host.devices {
			if d.primary != nil && d.primary.handle == handle {
				host.current[thisThread()] = d.primary
				return nil
			}
		}
		return invalidContext.errorf("%#x is no live context: it was released, or never made", handle)
	})
}
