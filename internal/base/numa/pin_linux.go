package numa

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Pin locks the calling goroutine to its thread, and the thread to those of cpus that the process may use. If there are
// none it does nothing, since placement only affects speed.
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
