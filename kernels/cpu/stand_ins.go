//go:build standins

package cpu

// #cgo CFLAGS: -DSTAND_INS
import "C"
