package main

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

// device is a flag that says where to run.
type device string

func (d device) Validate() error {
	switch _, numbered := d.number(); {
	case d == "auto" || d == "cpu" || d == "cuda" || numbered:
		return nil
	case d == "cuda:all" || strings.HasPrefix(string(d), "cuda:") && strings.Contains(string(d), ","):
		return fmt.Errorf("a process runs on one device, and %q asks for several; "+
			"start a process for each GPU, with --device cuda:0, --device cuda:1 and so on", d)
	}
	return fmt.Errorf("there is no device %q; use auto, cpu, cuda, or cuda:N for one of several GPUs", d)
}

// number gives the N of cuda:N, and otherwise the first GPU's.
func (d device) number() (n int, given bool) {
	digits, isGPU := strings.CutPrefix(string(d), "cuda:")
	parsed, err := strconv.ParseUint(digits, 10, 16)
	if !isGPU || err != nil {
		return 0, false
	}
	return int(parsed), true
}

// settlesForCPU is true only where there is no GPU. One that is there but unusable is an error,
// since a server on the CPU would hide the fault, and be far too slow.
func (d device) settlesForCPU(gpuErr error) bool {
	return d == "auto" && errors.Is(gpuErr, cuda.ErrNoGPU)
}

// openDevice writes a note of what auto chose.
func (f deviceFlags) openDevice(notes io.Writer) (kernels.Backend, error) {
	if f.Device != "cpu" {
		number, _ := f.Device.number()
		gpu, err := cuda.New(cuda.Options{Device: number})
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
