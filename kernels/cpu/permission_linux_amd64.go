package cpu

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// requestTiles gets the use of AMX's registers for every thread of the process, present and future.
//
// A signal's frame may then take 11 KiB, and Linux refuses if a thread has a signal stack too small for that.
// Go's have 32 KiB. The pool's threads have none, and block every signal.
func requestTiles() error {
	const requestPermission, tileData = 0x1023, 18 // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
	switch _, _, errno := unix.RawSyscall(unix.SYS_ARCH_PRCTL, requestPermission, tileData, 0); errno {
	case 0:
		return nil
	case unix.ENOSPC:
		return fmt.Errorf("arch_prctl: %w: a library in this process has a signal stack too small for tiles", errno)
	default:
		return fmt.Errorf("arch_prctl: %w: tiles need Linux 5.16 or later, and a sandbox or hypervisor that allows them", errno)
	}
}
