package main

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/penstock-llm/penstock/kernels/cpu"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

type doctorCommand struct {
	Device device `default:"auto" help:"The GPUs to test: auto (any that there are), cuda (all, and at least one), cuda:N, cuda:N,M, or cpu (none). Without a GPU, the CPU is measured."`
}

func (c *doctorCommand) Run() error {
	host, err := cpu.New(cpu.Options{})
	if err != nil {
		return err
	}
	fmt.Printf("cpu: %s\n", host.Device().Description)
	if err := host.Close(); err != nil {
		return err
	}
	if c.Device == "cpu" {
		return measureCPU()
	}
	numbers, err := c.Device.numbers(), error(nil)
	if numbers == nil {
		numbers, err = everyGPU()
	}
	if c.Device.settlesForCPU(err) {
		defer fmt.Printf("cuda: %v\n", err) // after the CPU's lines
		return measureCPU()
	}
	for _, number := range numbers { // a bad GPU must not hide the others
		err = errors.Join(err, examineGPU(number))
	}
	return err
}

func measureCPU() error {
	peak, err := cpu.MeasurePeak(cpu.Options{})
	if err != nil {
		return fmt.Errorf("measuring the CPU: %w", err)
	}
	fmt.Printf("  bandwidth    %.1f GB/s\n", peak.Bytes/1e9)
	fmt.Printf("  arithmetic   %.0f GOPS with 8-bit weights, %.0f with 4-bit, %.0f GFLOPS in float32\n", peak.Int8/1e9, peak.Int4/1e9, peak.Float/1e9)
	return nil
}

func examineGPU(number int) error {
	start := time.Now()
	gpu, err := cuda.New(cuda.Options{Device: number})
	if err != nil {
		fmt.Printf("cuda:%d: FAILED\n", number)
		return err
	}
	elapsed, about := time.Since(start), gpu.Device()
	fmt.Printf("%s: %s\n", about.Name, about.Description)
	fmt.Printf("  free memory  %d MiB\n", about.FreeMemory>>20)
	fmt.Printf("  self-test    passed in %.2f s, opening the GPU included\n", elapsed.Seconds())
	peak, err := gpu.MeasurePeak()
	if err == nil {
		fmt.Printf("  bandwidth    %.4g GB/s\n", peak.Bytes/1e9)
		fmt.Printf("  arithmetic   %.4g TFLOPS in BF16\n", peak.Operations/1e12)
	} else {
		err = fmt.Errorf("measuring %s: %w", about.Name, err)
	}
	return cmp.Or(err, gpu.Close())
}
