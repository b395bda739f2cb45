package kernels

import (
	"fmt"
	"slices"
)

// Arithmetic is the type that a matmul's inputs are rounded to: the flag --activations.
type Arithmetic uint8

// The arithmetics. Both 8-bit ones scale some inputs so that the largest becomes the type's.
const (
	// Auto leaves the choice to the backend, within what the matrix's [Format] allows.
	Auto Arithmetic = iota
	// InBF16 rounds no further than to BF16, and may round less.
	InBF16
	// InInt8 has a scale for each [Format.InputGroup] inputs of a row.
	InInt8
	// InFP8 is E4M3, with a scale for each row.
	InFP8
)

// InputGroup is how many inputs share a scale when weights of this format are multiplied in
// [InInt8]. A few inputs are huge, so a whole row can't. Longer groups are faster, and what they
// lose is small only beside the error of 4-bit weights.
func (f Format) InputGroup() int {
	if f == Int4 {
		return 128
	}
	return 64
}

var arithmeticNames = []string{Auto: "auto", InBF16: "bf16", InInt8: "int8", InFP8: "fp8"}

func (a Arithmetic) String() string { return arithmeticNames[a] }

// UnmarshalText reads what String gives.
func (a *Arithmetic) UnmarshalText(text []byte) error {
	i := slices.Index(arithmeticNames, string(text))
	if i < 0 {
		return fmt.Errorf("there are no activations %q; use auto, bf16, int8 or fp8", text)
	}
	*a = Arithmetic(i)
	return nil
}
