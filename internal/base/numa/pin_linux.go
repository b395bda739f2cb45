package numa

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Pin gives the calling goroutine a thread of its own for good, on those of the processors that the
// process may use. With none of them, it does nothing: placement only affects speed.
func Pin(cpus []int) {
	var allowed, wanted unix.CPUSet
	if unix.SchedGetaffinity(0, &allowed) != nil {
		return
	}
	for _, cpu := range cpus {
		if allowed.IsSet(cpu) {
			wanted.Set(cpu)
		}
	}
	if wanted.Count() > 0 {
		runtime.LockOSThread()
		_ = unix.SchedSetaffinity(0, &wanted) // a sandbox may forbid it
	}
}
