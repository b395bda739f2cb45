package kernels

import (
	"errors"
	"fmt"
	"slices"
)

// DType is how a checkpoint stores a number. All are little-endian.
type DType uint8

// The stored types. The last four are codes, which need scales: see [Tensor].
const (
	F32 DType = iota
	F16
	BF16
	I8  // two's complement
	F8  // E4M3, never its NaN
	U4  // two to a byte, the lower half first
	MX4 // E2M1, packed as U4 is
)

// Bits is the size of one number.
func (d DType) Bits() int { return [...]int{32, 16, 16, 8, 8, 4, 4}[d] }

// Size is the bytes in one number, for types of whole bytes.
func (d DType) Size() int { return d.Bits() / 8 }

func (d DType) String() string { return [...]string{"F32", "F16", "BF16", "I8", "F8", "U4", "MX4"}[d] }

// Format is that of a matrix which keeps numbers of this type as they are.
func (d DType) Format() Format { return [...]Format{I8: Int8, F8: FP8, U4: Int4, MX4: MXFP4}[d] }

// Format is how a backend holds a matrix.
type Format uint8

// The formats in memory.
const (
	// AsStored keeps the tensors' own type of float, but see [Device.BF16].
	AsStored Format = iota
	// Int8 takes I8, or floats, which it rounds to multiples of each row's largest magnitude over
	// 127. A backend may also round the activations it multiplies with, to 8 bits in groups of up to 128.
	Int8
	// FP8 takes F8. A backend may also round the activations to E4M3, with a scale for each row.
	FP8
	// Int4 takes U4. A backend may keep its scales in 16 bits, and round the activations as for Int8.
	Int4
	// MXFP4 takes MX4, and is only for experts. A backend may round the activations as for Int8.
	MXFP4
)

// String gives the name of the quantization profile.
func (f Format) String() string { return [...]string{"none", "int8", "fp8", "int4", "mxfp4"}[f] }

// Activation is applied to a matmul, after the bias.
type Activation uint8

// The activations.
const (
	Identity Activation = iota
	// GELU is the tanh approximation.
	GELU
	// SwiGLU takes two parts of equal size, gate and up, and gives silu(gate) × up.
	SwiGLU
	// ExactGELU is x × Φ(x), which transformers calls gelu.
	ExactGELU
	// GeGLU is like SwiGLU, with ExactGELU for silu.
	GeGLU
	Tanh
	ReLU
)

// Gated says that the activation takes two parts, and gives as many outputs as one of them has.
func (a Activation) Gated() bool { return a == SwiGLU || a == GeGLU }

func (a Activation) String() string {
	return [...]string{"identity", "GELU", "SwiGLU", "exact GELU", "GeGLU", "tanh", "ReLU"}[a]
}

// Tensor is a row-major matrix that a backend reads a strip at a time, so that loading never
// holds more than a few strips of the source.
//
// A row of codes starts with float32s, and ends with padding to a multiple of four bytes. In I8 and
// F8 the one float is the row's scale, and a weight is scale × code. In U4 each group of columns has
// a scale and then a zero point, a whole number from 0 to 16, and a weight is scale × (code - zero).
//
// A row of MX4 starts instead with a byte for each [MXBlock] columns, padded to a multiple of four.
// A weight is 2^(byte - 127) × code. The byte is at most [MaxMXScale]; if it is below 2, the block may be taken as zeros.
type Tensor struct {
	DType      DType
	Rows, Cols int
	// Group is the columns that share a scale in U4: 32, 64 or 128, and a divisor of Cols.
	Group int
	// Read fills dst with whole rows, starting at row first. It may be called concurrently.
	Read func(dst []byte, first int) error
}

const (
	// MXBlock is the columns that share a scale in MX4.
	MXBlock = 32
	// MaxMXScale is the largest scale with which every code of MX4 is finite in float32.
	MaxMXScale = 252
)

// ScaleBytes is the size of the scales that precede a row's codes.
func (t Tensor) ScaleBytes() int {
	switch t.DType {
	case I8, F8:
		return 4
	case U4:
		return 8 * t.Cols / t.Group
	case MX4:
		return (t.Cols/MXBlock + 3) &^ 3
	}
	return 0
}

// RowBytes is the size of a row as Read gives it.
func (t Tensor) RowBytes() int {
	bytes := t.Cols * t.DType.Bits() / 8
	if t.DType.Format() == AsStored {
		return bytes
	}
	return t.ScaleBytes() + (bytes+3)&^3
}

// MatrixSpec describes a linear layer, with a row per output, or an embedding, with a row per id.
// An embedding is held as stored or in Int8.
type MatrixSpec struct {
	// Parts are stacked by rows, so that one matmul serves them all. They share all but Rows.
	Parts      []Tensor
	Bias       []float32 // one for each row of the parts, or nil
	Activation Activation
	Format     Format
	// Arithmetic must be Auto, or one that [Device.Arithmetics] has for the format.
	Arithmetic Arithmetic
	// Precise asks a device that computes in BF16 to keep twice its bits, if the weights have more.
	// It holds for matmuls into precise buffers, with no activation, of weights kept as stored.
	Precise bool
	// BatchInvariant gives a row the same bits whatever other rows are multiplied with it. On a GPU that
	// costs some speed, and the other backends always do so.
	BatchInvariant bool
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
		if part.Group != first.Group {
			return fmt.Errorf("the parts of a matrix differ: groups of %d, and of %d", first.Group, part.Group)
		}
	}
	if held := first.DType.Format(); held != s.Format && (held != AsStored || s.Format != Int8) {
		return fmt.Errorf("%v weights can't be held as %v", first.DType, s.Format)
	}
	if first.DType == MX4 {
		return errors.New("only experts can be held as mxfp4")
	}
	if first.DType == U4 && (!slices.Contains([]int{32, 64, 128}, first.Group) || first.Cols%first.Group != 0) {
		return fmt.Errorf("groups of %d don't suit %d columns of 4 bits", first.Group, first.Cols)
	}
	if s.Activation.Gated() && (len(s.Parts) != 2 || s.Parts[1].Rows != first.Rows) {
		return fmt.Errorf("%v needs two parts of equal size", s.Activation)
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

// Vector is a loaded list of numbers, such as a norm's weights. The zero Vector is none.
type Vector struct {
	Storage any // the backend's own
	Len     int
}
