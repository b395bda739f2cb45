package ptxsim

import (
	"cmp"
	"slices"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/ptx"
)

// Module is one parsed PTX file. It never changes, so devices may share it.
type Module struct{ kernels []*Kernel }

// Kernel is one entry point.
type Kernel struct {
	Name         string
	ParamBytes   []int
	StaticShared int // bytes
	MaxThreads   int // in a block: .maxntid, or else 1024

	source *ptx.Kernel
	code   []instruction
	// A warp's registers are those of the source, then the constants and special registers in use.
	registerBytes int
	constants     map[constant]operand
	specials      []special
}

// Parse decodes PTX, and fails on any instruction or modifier that the simulator lacks.
func Parse(source string) (*Module, error) {
	sources, err := ptx.Parse(source)
	if err != nil {
		return nil, err
	}
	m, forms := &Module{}, formCache{}
	for _, source := range sources {
		k := &Kernel{
			Name: source.Name, StaticShared: source.StaticShared, MaxThreads: cmp.Or(source.MaxThreads, maxThreads),
			source: source, registerBytes: source.RegisterBytes, constants: map[constant]operand{},
		}
		for _, param := range source.Params {
			k.ParamBytes = append(k.ParamBytes, param.Size)
		}
		if err := k.decode(forms); err != nil {
			return nil, err
		}
		m.kernels = append(m.kernels, k)
	}
	return m, nil
}

// Kernel finds a kernel by name, or returns nil.
func (m *Module) Kernel(name string) *Kernel {
	if i := slices.IndexFunc(m.kernels, func(k *Kernel) bool { return k.Name == name }); i >= 0 {
		return m.kernels[i]
	}
	return nil
}
