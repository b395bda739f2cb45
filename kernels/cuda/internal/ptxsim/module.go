package ptxsim

import "github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/ptx"

// Module is one parsed PTX file's kernels, by name. It never changes, so devices may share it.
type Module map[string]*Kernel

// Kernel is one entry point.
type Kernel struct {
	*ptx.Kernel
	code []instruction
	// A warp's registers are those of the source, then the constants and special registers in use.
	registerBytes int
	constants     map[constant]operand
	specials      []special
}

// Parse decodes PTX, and fails on any instruction or modifier that the simulator lacks.
func Parse(source string) (Module, error) {
	sources, err := ptx.Parse(source)
	if err != nil {
		return nil, err
	}
	m, forms := Module{}, formCache{}
	for _, source := range sources {
		k := &Kernel{Kernel: source, registerBytes: source.RegisterBytes, constants: map[constant]operand{}}
		if err := k.decode(forms); err != nil {
			return nil, err
		}
		m[k.Name] = k
	}
	return m, nil
}
