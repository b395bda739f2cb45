// Package device opens the backends that a name such as "auto" or "cuda:0,1" stands for.
package device

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

// Name says where to run: auto, cpu, cuda, cuda:N, cuda:N,M or cuda:all.
type Name string

// UnmarshalText refuses a name that no machine could have.
func (d *Name) UnmarshalText(text []byte) error {
	*d = Name(text)
	numbers := d.Numbers()
	switch {
	case slices.Contains([]Name{"auto", "cpu", "cuda", "cuda:all"}, *d):
		return nil
	case numbers == nil:
		return fmt.Errorf("there is no device %q; use auto, cpu, cuda, cuda:N, a list such as cuda:0,1, or cuda:all", text)
	case len(slices.Compact(slices.Sorted(slices.Values(numbers)))) < len(numbers):
		return fmt.Errorf("%q names a GPU twice; each runs one replica", text)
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

// Options configure whichever backend is opened.
type Options struct {
	CPU cpu.Options
	GPU cuda.Options
	// Notes is told what auto chose, and takes the warnings of a backend that has no logger. Nil is silence.
	Notes io.Writer
}

// EveryGPU lists the numbers of the machine's GPUs.
func EveryGPU() (numbers []int, err error) {
	count, err := cuda.Count()
	for number := range count {
		numbers = append(numbers, number)
	}
	return numbers, err
}

// FallsBackToCPU is true for auto where there is no GPU. A GPU that is there but unusable is an
// error: a server on the CPU would hide the fault, and be far too slow.
func (d Name) FallsBackToCPU(gpuErr error) bool {
	return d == "auto" && errors.Is(gpuErr, cuda.ErrNoGPU)
}

// OpenAll opens every device of the name, in parallel. After an error none is open.
func (d Name) OpenAll(o Options) (backends []kernels.Backend, err error) {
	numbers := d.Numbers()
	if d == "cuda:all" {
		if numbers, err = EveryGPU(); err != nil {
			return nil, offerCPU(err)
		}
	}
	backends = make([]kernels.Backend, max(len(numbers), 1))
	var opening errgroup.Group
	for i := range backends {
		one := d
		if numbers != nil {
			one = Name(fmt.Sprintf("cuda:%d", numbers[i]))
		}
		opening.Go(func() (err error) {
			backends[i], err = one.Open(o)
			return err
		})
	}
	if err := opening.Wait(); err != nil {
		return nil, errors.Join(err, CloseAll(backends))
	}
	return backends, nil
}

// CloseAll skips nil backends.
func CloseAll(backends []kernels.Backend) (err error) {
	for _, backend := range backends {
		if backend != nil {
			err = errors.Join(err, backend.Close())
		}
	}
	return err
}

// Open opens the first device of the name.
func (d Name) Open(o Options) (kernels.Backend, error) {
	notes := cmp.Or(o.Notes, io.Discard)
	logger := slog.New(slog.NewTextHandler(notes, nil))
	o.CPU.Logger, o.GPU.Logger = cmp.Or(o.CPU.Logger, logger), cmp.Or(o.GPU.Logger, logger)
	if d == "cpu" {
		return cpu.New(o.CPU)
	}
	if numbers := d.Numbers(); numbers != nil {
		o.GPU.Device = numbers[0]
	}
	gpu, err := cuda.New(o.GPU)
	switch {
	case d.FallsBackToCPU(err):
		fmt.Fprintf(notes, "Using the CPU, since %v\n", err)
		return cpu.New(o.CPU)
	case err != nil:
		return nil, offerCPU(err)
	case d == "auto":
		fmt.Fprintf(notes, "Using %s: %s\n", gpu.Device().Name, gpu.Device().Description)
	}
	return gpu, nil
}

// offerCPU adds the remedy that every failure of a GPU has.
func offerCPU(err error) error { return fmt.Errorf("%w; or use --device cpu", err) }
