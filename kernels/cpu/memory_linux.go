package cpu

import "golang.org/x/sys/unix"

func mapMemory(size int) ([]byte, error) {
	mapping, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		// Huge pages cut the TLB misses of streaming the weights. They are optional.
		_ = unix.Madvise(mapping, unix.MADV_HUGEPAGE)
	}
	return mapping, err
}
