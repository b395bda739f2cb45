package cpu

import (
	"errors"
	"fmt"

	"github.com/penstock-llm/penstock/kernels/internal/conformance"
)

// checkAtStartUp compares a set's kernels with the reference, on a backend of their own. Some sets
// reach users before they have run on any processor, so none is used without this.
func checkAtStartUp(set instructionSet) (err error) {
	b, err := newBackend(Options{Threads: 2}, set) // one thread would never merge attention's segments
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	for _, check := range conformance.Brief(b.Device()) {
		if err := check.Run(b); err != nil {
			return fmt.Errorf("it failed the start-up check of %w", err)
		}
	}
	return nil
}
