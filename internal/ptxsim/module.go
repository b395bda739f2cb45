// Package ptxsim runs PTX kernels on the CPU, for tests.
package ptxsim

import "errors"

const sharedWindow, sharedWindowBytes = 1 << 32, 1 << 24

// Module is one parsed PTX file. It never changes, so devices may share it.
type Module struct{ kernels []*Kernel }

// Kernel is one entry point.
type Kernel struct {
	Name         string
	Params       []Param
	StaticShared int // bytes
	MaxThreads   int // in a block: .maxntid, or else 1024
	Architecture int // 80 for sm_80
}

// Param is the size and alignment of one argument, in bytes.
type Param struct{ Size, Align int }

// Launch is the shape and arguments of one run of a kernel. The caller holds SharedBytes to its device's limit.
type Launch struct {
	Grid, Block [3]int
	SharedBytes int // dynamic shared memory
	Args        [][]byte
}

// Parse decodes PTX, and fails on any instruction or modifier that the simulator lacks.
func Parse(string) (*Module, error) { return nil, errors.ErrUnsupported }

// Kernels lists the kernels in the order of the source.
func (m *Module) Kernels() []*Kernel { return m.kernels }

// Kernel finds a kernel by name, or returns nil.
func (m *Module) Kernel(string) *Kernel { return nil }

// Check returns the *Fault with which Run would refuse to start, if any.
func (k *Kernel) Check(Launch) error { return errors.ErrUnsupported }

// Run executes the whole grid, and adds to counters unless that is nil. Its error is a *Fault.
func (k *Kernel) Run(*Memory, Launch, *Counters) error { return errors.ErrUnsupported }
