//go:build !linux

package terminal

import "golang.org/x/sys/unix"

const getMode, setMode, noKey = unix.TIOCGETA, unix.TIOCSETA, 0xff
