package ptx

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// Parse reads every kernel in a PTX file.
func Parse(source string) ([]*Kernel, error) {
	s := &scanner{source: source, line: 1}
	s.take()
	var kernels []*Kernel
	shared := map[string]variable{}
	for s.token != "" {
		switch directive := s.take(); directive {
		case ".version", ".target":
			s.take()
		case ".address_size":
			s.expect("64")
		case ".visible", ".extern", ".weak":
		case ".global", ".const": // NVRTC leaves many unused ones behind; using one is an error
			s.skipStatement()
		case ".shared":
			name, v := s.variable()
			shared[name] = v
			s.expect(";")
		case ".entry":
			p := &parser{
				scanner: s, kernel: &Kernel{Name: s.take(), MaxThreads: 1024},
				shared: maps.Clone(shared), offsets: map[string]int{}, labels: map[string]int{},
			}
			p.entry()
			kernels = append(kernels, p.kernel)
		default:
			s.failf("unsupported directive %q", directive)
		}
	}
	return kernels, s.err
}

// variable is a parameter or a piece of shared memory, measured in bytes.
type variable struct{ size, align int }

// variable reads what follows .param or .shared. An array without a length has size zero.
func (s *scanner) variable() (string, variable) {
	var v variable
	if s.accept(".align") {
		v.align = int(s.number())
	}
	v.size = s.typeBits() / 8
	v.align = max(v.align, v.size, 1)
	name := s.take()
	if s.accept("[") {
		if s.token == "]" {
			v.size = 0
		} else {
			v.size *= int(s.number())
		}
		s.expect("]")
	}
	return name, v
}

// parser reads one kernel.
type parser struct {
	*scanner
	kernel  *Kernel
	scopes  []map[string]*Register
	shared  map[string]variable
	offsets map[string]int // of parameters, and of the shared variables that have been placed
	labels  map[string]int
	uses    []nameUse
}

// nameUse is a name that can be resolved only when the whole kernel has been read.
type nameUse struct {
	name                 string
	instruction, operand int
}

func (p *parser) entry() {
	p.expect("(")
	for ; p.before(")"); p.accept(",") {
		p.expect(".param")
		name, v := p.variable()
		if v.size < 1 || v.size > ParamSlot {
			p.failf("parameter %s has %d bytes, and gorgonia passes from 1 to %d", name, v.size, ParamSlot)
		}
		p.offsets[name], p.kernel.ParamBytes = len(p.kernel.ParamBytes)*ParamSlot, append(p.kernel.ParamBytes, v.size)
	}
	for p.before("{") {
		switch directive := p.take(); directive {
		case ".maxntid":
			p.kernel.MaxThreads = int(p.number())
			for p.accept(",") {
				p.kernel.MaxThreads *= int(p.number())
			}
		case ".minnctapersm", ".maxnreg":
			p.number()
		default:
			p.failf("unsupported directive %q", directive)
		}
	}
	p.scope()
	p.kernel.Instructions = append(p.kernel.Instructions, Instruction{Line: p.line, Text: "}", Opcode: "ret"})
	p.resolveNames()
	if p.err == nil {
		p.kernel.placeRegisters()
	}
}

// scope reads up to the closing brace.
func (p *parser) scope() {
	p.scopes = append(p.scopes, map[string]*Register{})
	for p.before("}") {
		switch {
		case p.accept("{"):
			p.scope()
		case p.accept(".reg"):
			p.declareRegisters()
		case p.accept(".shared"):
			name, v := p.variable()
			p.shared[name] = v
			p.expect(";")
		case p.accept(".pragma"):
			p.skipStatement()
		case strings.HasPrefix(p.token, ".reg."): // inline assembly often leaves out the space
			p.token = ".reg"
		case strings.HasPrefix(p.token, "."):
			p.failf("unsupported directive %q", p.token)
		default:
			p.statement()
		}
	}
	p.scopes = p.scopes[:len(p.scopes)-1]
}

func (p *parser) declareRegisters() {
	scope := p.scopes[len(p.scopes)-1]
	for bits := p.typeBits(); p.before(";"); p.accept(",") {
		name := p.take()
		if !p.accept("<") {
			scope[name] = &Register{Bits: bits}
			continue
		}
		for i := range p.number() {
			scope[name+strconv.FormatUint(i, 10)] = &Register{Bits: bits}
		}
		p.expect(">")
	}
}

func (p *parser) register(name string) *Register {
	for _, scope := range slices.Backward(p.scopes) {
		if r := scope[name]; r != nil {
			return r
		}
	}
	return nil
}

// statement reads a label or an instruction.
func (p *parser) statement() {
	in, start := Instruction{Line: p.line}, p.start
	if p.accept("@") {
		in.Negated = p.accept("!")
		if in.Guard = p.register(p.token); in.Guard == nil || in.Guard.Bits != 1 {
			p.failf("%q is not a predicate", p.token)
		}
		p.take()
	}
	if in.Opcode = p.take(); p.accept(":") {
		if _, seen := p.labels[in.Opcode]; seen {
			p.failf("label %s is defined twice", in.Opcode)
		}
		p.labels[in.Opcode] = len(p.kernel.Instructions)
		return
	}
	if p.token != ";" {
		// The first operand is the result, unless it is an address or the instruction has none.
		writes := p.token != "[" && !in.isBranch() && !strings.HasPrefix(in.Opcode, "cp.") &&
			(!strings.HasPrefix(in.Opcode, "bar") || strings.Contains(in.Opcode, ".red."))
		if p.operand(&in); writes {
			in.Results = len(in.Operands)
		}
		for p.accept(",") {
			p.operand(&in)
		}
	}
	in.Text = strings.Join(strings.Fields(p.source[start:p.start]), " ")
	p.expect(";")
	p.kernel.Instructions = append(p.kernel.Instructions, in)
}

func (p *parser) operand(in *Instruction) {
	switch {
	case p.accept("{"):
		for ; p.before("}"); p.accept(",") {
			p.scalar(in)
		}
	case p.accept("["):
		if p.scalar(in); p.accept("+") {
			in.Operands[len(in.Operands)-1].Displacement = int64(p.number())
		}
		p.expect("]")
	default:
		if p.scalar(in); p.accept("|") {
			p.scalar(in)
		}
	}
}

func (p *parser) scalar(in *Instruction) {
	operand := Operand{Register: p.register(p.token)}
	switch {
	case operand.Register != nil:
		p.take()
	case p.token == "" || p.token == "-" || isDigit(p.token[0]):
		operand.Value = p.number()
	case p.token[0] == '%':
		operand.Special = p.take()
	default:
		p.uses = append(p.uses, nameUse{p.take(), len(p.kernel.Instructions), len(in.Operands)})
	}
	in.Operands = append(in.Operands, operand)
}

// resolveNames gives each branch its target, and each variable's name its offset.
func (p *parser) resolveNames() {
	k, dynamicAlign := p.kernel, 1
	for _, use := range p.uses {
		v, isShared := p.shared[use.name]
		if _, placed := p.offsets[use.name]; !isShared || placed {
			continue
		}
		if v.size == 0 {
			dynamicAlign = max(dynamicAlign, v.align)
			continue
		}
		p.offsets[use.name] = alignUp(k.StaticShared, v.align)
		k.StaticShared = p.offsets[use.name] + v.size
	}
	k.StaticShared = alignUp(k.StaticShared, dynamicAlign)

	for _, use := range p.uses {
		in := &k.Instructions[use.instruction]
		offset, placed := p.offsets[use.name]
		_, isShared := p.shared[use.name]
		target, isLabel := p.labels[use.name]
		switch {
		case p.err != nil:
			return
		case isLabel && in.isBranch():
			in.Target = target
		case placed:
			in.Operands[use.operand].Value = uint64(offset)
		case isShared:
			in.Operands[use.operand].Value = uint64(k.StaticShared)
		default:
			p.line = in.Line
			p.failf("%q is not a register, label, parameter or shared variable", use.name)
		}
	}
}

func (in *Instruction) isBranch() bool { return in.Opcode == "bra" || in.Opcode == "bra.uni" }

func alignUp(n, alignment int) int { return (n + alignment - 1) / alignment * alignment }
