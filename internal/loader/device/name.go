// Package device opens the backends that a name such as "auto" or "cuda:0,1" stands for.
package device

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Name says where to run: auto, cpu, cuda, cuda:N, cuda:N,M or cuda:all.
type Name string

// UnmarshalText checks a variable too, which kong would not pass to a Validate method.
func (d *Name) UnmarshalText(text []byte) error {
	*d = Name(text)
	return d.Check()
}

// Check refuses a name that no machine could have.
func (d Name) Check() error {
	numbers := d.Numbers()
	switch {
	case d == "auto" || d == "cpu" || d == "cuda" || d == "cuda:all":
		return nil
	case numbers == nil:
		return fmt.Errorf("there is no device %q; use auto, cpu, cuda, cuda:N, a list such as cuda:0,1, or cuda:all", d)
	case len(slices.Compact(slices.Sorted(slices.Values(numbers)))) < len(numbers):
		return fmt.Errorf("%q names a GPU twice; each runs one replica", d)
	}
	return nil
}

// Numbers gives those of cuda:N or cuda:N,M, and is nil for any other device.
func (d Name) Numbers() (numbers []int) {
	list, isGPU := strings.CutPrefix(string(d), "cuda:")
	for digits := range strings.SplitSeq(list, ",") {
		parsed, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(digits), "cuda:"), 10, 16)
		if !isGPU || err != nil {
			return nil
		}
		numbers = append(numbers, int(parsed))
	}
	return numbers
}
