package testutil

import "runtime"

// AllocatedBy is the bytes that the process allocates while work runs.
// AllocatedBy measures the whole process, the client included.
func AllocatedBy(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}
