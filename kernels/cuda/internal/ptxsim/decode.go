package ptxsim

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/ptx"
)

// rule gives a meaning to the opcodes, modifiers included, that match a regular expression whose dots are literal.
// Where several match, the first whose operands fit is used.
type rule struct {
	opcodes string
	form    form
}

// form is the width of each operand, results first, and the code that runs the instruction for the active lanes.
type form struct {
	bits []int
	run  func(w *warp, in *instruction)
}

// Widths in a form, besides 16, 32 and 64.
const (
	anyBits = 0 // whatever the register has, except for a predicate
	oneBit  = 1 // a predicate
)

type instruction struct {
	run      func(w *warp, in *instruction)
	operands []operand
	guard    operand
	negate   mask // all lanes if the guard is negated
	target   int
}

// operand is a place among a warp's registers. Constants have places too, so instructions needn't tell them apart.
type operand struct {
	offset, bits uint32
	displacement int64
}

type constant struct {
	value uint64
	bits  int
}

// special is a register such as %tid.x.
type special struct {
	operand
	name string
}

var rules = sync.OnceValues(func() (all []rule, patterns []*regexp.Regexp) {
	all = slices.Concat(integerRules(), floatRules(), compareRules(), convertRules(), memoryRules(), tensorRules(), controlRules())
	for _, r := range all {
		patterns = append(patterns, regexp.MustCompile("^(?:"+strings.ReplaceAll(r.opcodes, ".", `\.`)+")$"))
	}
	return all, patterns
})

// formCache holds the forms that each opcode can take.
type formCache map[string][]form

func (c formCache) find(in *ptx.Instruction) (form, error) {
	if c[in.Opcode] == nil {
		all, patterns := rules()
		for i, pattern := range patterns {
			if pattern.MatchString(in.Opcode) {
				c[in.Opcode] = append(c[in.Opcode], all[i].form)
			}
		}
	}
	if c[in.Opcode] == nil {
		return form{}, fmt.Errorf("unsupported instruction %s", in.Opcode)
	}
	for _, f := range c[in.Opcode] {
		if f.fits(in) {
			return f, nil
		}
	}
	return form{}, fmt.Errorf("unsupported operands in %s", in.Text)
}

func (f form) fits(in *ptx.Instruction) bool {
	if len(f.bits) != len(in.Operands) {
		return false
	}
	for i, o := range in.Operands {
		bits := 32 // of a special register
		switch {
		case o.Register != nil:
			bits = o.Register.Bits
		case i < in.Results:
			return false
		case o.Special == "":
			continue
		}
		if f.bits[i] != bits && (f.bits[i] != anyBits || bits == oneBit) {
			return false
		}
	}
	return true
}

// decode reports every opcode that is lacking, not just the first.
func (k *Kernel) decode(forms formCache) error {
	var errs []error
	failed := map[string]bool{}
	k.code = make([]instruction, len(k.Instructions))
	for i := range k.code {
		in := &k.Instructions[i]
		if err := k.decodeInto(&k.code[i], in, forms); err != nil && !failed[in.Opcode] {
			failed[in.Opcode] = true
			errs = append(errs, fmt.Errorf("%s, PTX line %d: %w; add it to kernels/cuda/internal/ptxsim", k.Name, in.Line, err))
		}
	}
	return errors.Join(errs...)
}

func (k *Kernel) decodeInto(decoded *instruction, in *ptx.Instruction, forms formCache) error {
	f, err := forms.find(in)
	if err != nil {
		return err
	}
	*decoded = instruction{run: f.run, target: in.Target, operands: make([]operand, len(in.Operands))}
	decoded.guard = k.place(ptx.Operand{Register: in.Guard, Value: 1}, oneBit)
	if in.Negated {
		decoded.negate = allLanes
	}
	for i, o := range in.Operands {
		if o.Special != "" && specialRegisters[o.Special] == nil {
			return fmt.Errorf("unsupported register %s", o.Special)
		}
		decoded.operands[i] = k.place(o, f.bits[i])
		decoded.operands[i].displacement = o.Displacement
	}
	return nil
}

func (k *Kernel) place(o ptx.Operand, bits int) operand {
	switch {
	case o.Register != nil:
		return operand{offset: uint32(o.Register.Offset), bits: uint32(o.Register.Bits)}
	case o.Special != "":
		if i := slices.IndexFunc(k.specials, func(s special) bool { return s.name == o.Special }); i >= 0 {
			return k.specials[i].operand
		}
		k.specials = append(k.specials, special{k.newRegister(32), o.Special})
		return k.specials[len(k.specials)-1].operand
	case bits == anyBits:
		bits = 64
	}
	key := constant{o.Value, bits}
	if _, ok := k.constants[key]; !ok {
		k.constants[key] = k.newRegister(bits)
	}
	return k.constants[key]
}

func (k *Kernel) newRegister(bits int) operand {
	offset := int(alignUp(uint64(k.registerBytes), 64))
	k.registerBytes = offset + ptx.WarpBytes(bits)
	return operand{offset: uint32(offset), bits: uint32(bits)}
}
