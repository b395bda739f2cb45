package main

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

// device is a flag that says where to run.
type device string

func (d device) Validate() error {
	numbers := d.numbers()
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

// numbers gives those of cuda:N or cuda:N,M, and is nil for any other device.
func (d device) numbers() (numbers []int) {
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

func everyGPU() (numbers []int, err error) {
	count, err := cuda.Count()
	for number := range count {
		numbers = append(numbers, number)
	}
	return numbers, err
}

// settlesForCPU is true only where there is no GPU. One that is there but unusable is an error,
// since a server on the CPU would hide the fault, and be far too slow.
func (d device) settlesForCPU(gpuErr error) bool {
	return d == "auto" && errors.Is(gpuErr, cuda.ErrNoGPU)
}

// openDevices opens all that the flag names, at once. After an error, those that are not nil are open.
func (f deviceFlags) openDevices(o cuda.Options, notes io.Writer) ([]kernels.Backend, error) {
	numbers := f.Device.numbers()
	if f.Device == "cuda:all" {
		var err error
		if numbers, err = everyGPU(); err != nil {
			return nil, offerCPU(err)
		}
	}
	backends := make([]kernels.Backend, max(len(numbers), 1))
	var opening errgroup.Group
	for i := range backends {
		opening.Go(func() (err error) {
			one := f
			if numbers != nil {
				one.Device = device(fmt.Sprintf("cuda:%d", numbers[i]))
			}
			backends[i], err = one.openDevice(o, notes)
			return err
		})
	}
	return backends, opening.Wait()
}

// openDevice opens the first that the flag names, and writes a note of what auto chose.
func (f deviceFlags) openDevice(o cuda.Options, notes io.Writer) (kernels.Backend, error) {
	if f.Device != "cpu" {
		o.Device, o.Logger = append(f.Device.numbers(), 0)[0], cmp.Or(o.Logger, slog.New(slog.NewTextHandler(notes, nil)))
		gpu, err := cuda.New(o)
		if err == nil {
			if f.Device == "auto" {
				fmt.Fprintf(notes, "Using %s: %s\n", gpu.Device().Name, gpu.Device().Description)
			}
			return gpu, nil
		}
		if !f.Device.settlesForCPU(err) {
			return nil, offerCPU(err)
		}
		fmt.Fprintf(notes, "Using the CPU, since %v\n", err)
	}
	return cpu.New(cpu.Options{Threads: int(f.Threads)})
}

// offerCPU adds the remedy that every failure of a GPU has.
func offerCPU(err error) error {
	const flag = "--device cpu"
	if strings.Contains(err.Error(), flag) {
		return err
	}
	return fmt.Errorf("%w; or use %s", err, flag)
}
