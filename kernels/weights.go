package kernels

import (
	"errors"
	"fmt"
)

// DType is how a checkpoint stores a number. All are little-endian.
type DType uint8

// The stored types.
const (
	F32 DType = iota
	F16
	BF16
)

// Size is the bytes in one number.
func (d DType) Size() int {
	if d == F32 {
		return 4
	}
	return 2
}

func (d DType) String() string { return [...]string{"F32", "F16", "BF16"}[d] }

// Format is how a backend holds a matrix.
type Format uint8

// The formats in memory.
const (
	// AsStored keeps the tensors' own type, but see [Device.BF16].
	AsStored Format = iota
	// Int8 rounds each row to multiples of its largest magnitude over 127. A backend may also
	// round the activations it multiplies with, to 8 bits in blocks of 64.
	Int8
)

// Activation is applied to a matrix product, after the bias.
type Activation uint8

// The activations.
const (
	Identity Activation = iota
	// GELU is the tanh approximation.
	GELU
	// SwiGLU takes two parts of equal size, gate and up, and gives silu(gate) × up.
	SwiGLU
)

// Tensor is a row-major matrix that a backend reads a strip at a time, so that loading never
// holds more than a few strips of the source.
type Tensor struct {
	DType      DType
	Rows, Cols int
	// Read fills dst with whole rows, starting at row first. It may be called concurrently.
	Read func(dst []byte, first int) error
}

// MatrixSpec describes a linear layer, with a row per output, or an embedding, with a row per id.
type MatrixSpec struct {
	// Parts are stacked by rows, so that one product serves them all. They share DType and Cols.
	Parts      []Tensor
	Bias       []float32 // one for each row of the parts, or nil
	Activation Activation
	Format     Format
	// Precise asks a device that computes in BF16 to keep twice its bits, if the weights have more.
	// It holds for products into precise buffers, with no activation, of weights kept as stored.
	Precise bool
}

// Rows counts the rows of all the parts.
func (s MatrixSpec) Rows() int {
	rows := 0
	for _, part := range s.Parts {
		rows += part.Rows
	}
	return rows
}

// Validate reports a spec whose pieces don't fit together.
func (s MatrixSpec) Validate() error {
	if len(s.Parts) == 0 {
		return errors.New("a matrix needs at least one part")
	}
	first := s.Parts[0]
	for _, part := range s.Parts {
		if part.Rows <= 0 || part.Cols <= 0 {
			return fmt.Errorf("a matrix part is empty: %d × %d", part.Rows, part.Cols)
		}
		if part.DType != first.DType || part.Cols != first.Cols {
			return fmt.Errorf("the parts of a matrix differ: %d columns of %v, and %d of %v",
				first.Cols, first.DType, part.Cols, part.DType)
		}
	}
	if s.Activation == SwiGLU && (len(s.Parts) != 2 || s.Parts[1].Rows != first.Rows) {
		return errors.New("SwiGLU needs two parts of equal size")
	}
	if s.Bias != nil && len(s.Bias) != s.Rows() {
		return fmt.Errorf("a matrix of %d rows has %d biases", s.Rows(), len(s.Bias))
	}
	return nil
}

// Matrix is a loaded [MatrixSpec].
type Matrix interface {
	// Bytes is the memory that it takes on the device.
	Bytes() int64
}

// Vector is a loaded list of numbers, such as a norm's weights.
type Vector interface {
	Len() int
}
