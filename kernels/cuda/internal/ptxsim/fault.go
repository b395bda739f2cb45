package ptxsim

import "fmt"

// FaultKind says what sort of mistake a kernel or its launch made.
type FaultKind string

// The kinds of fault. The first two are found before the kernel starts.
const (
	BadArguments FaultKind = "wrong arguments"
	BadLaunch    FaultKind = "invalid launch"
	OutOfBounds  FaultKind = "out-of-bounds access"
	Misaligned   FaultKind = "misaligned access"
	Race         FaultKind = "shared-memory race"
	MissingWait  FaultKind = "missing cp.async wait"
	Deadlock     FaultKind = "deadlock"
	MissingLanes FaultKind = "missing lanes"
	Runaway      FaultKind = "runaway loop"
)

// Fault is the error that Run returns.
type Fault struct {
	Kind          FaultKind
	Kernel        string
	Line          int // in the PTX, or zero if the kernel never started
	Instruction   string
	Block, Thread [3]int
	Detail        string
}

func (f *Fault) Error() string {
	if f.Line == 0 {
		return fmt.Sprintf("%s: %s: %s", f.Kernel, f.Kind, f.Detail)
	}
	return fmt.Sprintf("%s: %s in block %v, thread %v, at PTX line %d (%s): %s",
		f.Kernel, f.Kind, f.Block, f.Thread, f.Line, f.Instruction, f.Detail)
}
