package testutil

import "runtime"

// AllocatedBy is the bytes that the whole process allocates while work runs.
func AllocatedBy(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}
