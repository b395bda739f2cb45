// Package ptx reads the PTX that NVIDIA's compiler writes. It resolves names and lays out parameters, shared
// variables and registers, but leaves the meaning of instructions to its caller.
package ptx

// Kernel is one .entry.
type Kernel struct {
	Name         string
	MaxThreads   int   // in a block: .maxntid, or else 1024
	ParamBytes   []int // the size of each parameter
	StaticShared int   // bytes, padded so that dynamic shared memory can follow
	Instructions []Instruction

	// RegisterBytes is the size of one warp's registers.
	RegisterBytes int
	// Unset lists the registers that some path reads before writing them.
	Unset []*Register
}

// ParamSlot is the bytes from one parameter to the next. gorgonia.org/cu can pass none that is larger.
const ParamSlot = 8

// Register is a named register. Those that are never needed at the same time may have the same Offset.
type Register struct {
	Bits   int // 1 for a predicate
	Offset int // in bytes, among a warp's registers
}

// WarpBytes is the bytes that a value of so many bits takes for the 32 lanes of a warp.
func WarpBytes(bits int) int { return bits * 32 / 8 }

// Instruction is one statement. Vectors are flattened into its operands, of which the first Results are written.
type Instruction struct {
	Line     int
	Text     string
	Opcode   string // with its modifiers
	Guard    *Register
	Negated  bool // the guard
	Operands []Operand
	Results  int
	Target   int // of a branch, as an index of Instructions
}

// Operand is a register, a special register or, failing both, a constant. A variable's name stands for its offset.
type Operand struct {
	Register     *Register
	Special      string // such as %tid.x
	Value        uint64
	Displacement int64 // the 8 in [%rd1+8]
}
