package kernels

import (
	"errors"
	"fmt"
)

// The most experts that a layer may have, and that a row may go through.
const (
	MaxExperts = 512
	MaxTopK    = 8
)

// ExpertsSpec describes a mixture of gated MLPs. For an input x, an expert computes
//
//	g = min(Gate × x + GateBias, Limit)
//	u = clamp(Up × x + UpBias, -Limit, Limit)
//	y = Down × (g × sigmoid(1.702 g) × (u + 1)) + DownBias
type ExpertsSpec struct {
	Count int
	TopK  int // experts that each row goes through
	// Each tensor has the rows of the first expert, then those of the second, and so on; one Read
	// stays within one expert. They share a type, which is MX4 or a float, and are held as stored.
	Gate, Up, Down Tensor
	// The biases have a number for each row of their tensors.
	GateBias, UpBias, DownBias []float32
	Limit                      float32
	// MaxRows is the most rows in one use, for which the backend reserves scratch memory that all layers share.
	MaxRows int
}

// Validate reports a spec whose pieces don't fit together.
func (s ExpertsSpec) Validate() error {
	hidden, inner, dtype := s.Gate.Cols, s.Down.Cols, s.Gate.DType
	switch {
	case s.Count > MaxExperts || s.TopK < 1 || s.TopK > min(s.Count, MaxTopK):
		return fmt.Errorf("choosing %d of %d experts is not supported: the most is %d of %d", s.TopK, s.Count, MaxTopK, MaxExperts)
	case hidden < 1 || inner < 1 || s.MaxRows < 1:
		return errors.New("the experts are empty")
	case s.Up.DType != dtype || s.Down.DType != dtype:
		return fmt.Errorf("the experts' types differ: %v, %v and %v", dtype, s.Up.DType, s.Down.DType)
	case dtype != MX4 && dtype.Format() != AsStored:
		return fmt.Errorf("experts can't be held as %v", dtype.Format())
	case dtype == MX4 && (hidden%MXBlock != 0 || inner%MXBlock != 0):
		return fmt.Errorf("blocks of %d don't suit experts of %d × %d", MXBlock, inner, hidden)
	case s.Gate.Rows != s.Count*inner || s.Up.Rows != s.Gate.Rows || s.Up.Cols != hidden || s.Down.Rows != s.Count*hidden:
		return fmt.Errorf("the tensors are not those of %d experts of %d × %d", s.Count, inner, hidden)
	case len(s.GateBias) != s.Gate.Rows || len(s.UpBias) != s.Up.Rows || len(s.DownBias) != s.Down.Rows:
		return errors.New("the experts need a bias for each row")
	}
	return nil
}

// Experts is a loaded [ExpertsSpec].
type Experts interface {
	// Bytes is the memory that their weights take on the device.
	Bytes() int64
}
