package submission

import (
	"fmt"

	"github.com/penstock-llm/penstock/kernels"
)

// Profile names the format that a model's weights are converted to. Empty is none.
type Profile string

// Format is [kernels.AsStored] for none.
func (p Profile) Format() kernels.Format {
	for _, format := range []kernels.Format{kernels.Int8, kernels.FP8, kernels.Int4} {
		if format.String() == string(p) {
			return format
		}
	}
	return kernels.AsStored
}

// Validate gives an error that continues a sentence that starts with the key or the flag.
func (p Profile) Validate() error {
	if p != "" && string(p) != p.Format().String() {
		return fmt.Errorf("must be none, int8, fp8 or int4, not %q", p)
	}
	return nil
}
