//go:build !linux

package numa

// Pin does nothing on this system.
func Pin([]int) {}
