package terminal

import "golang.org/x/sys/unix"

const getMode, setMode, noKey = unix.TCGETS, unix.TCSETS, 0
