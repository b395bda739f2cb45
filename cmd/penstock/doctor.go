package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/loader/device"
	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/kernels/cpu"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

type doctorCommand struct {
	Device device.Name `default:"auto" help:"The GPUs to test: auto (any that there are), cuda (all, and at least one), cuda:N, cuda:N,M, or cpu (none). Without a GPU, the CPU is measured."`
	JSON   bool        `help:"Print the figures as JSON."`
}

// diagnosis is what --json prints. A figure that was not measured is left out.
type diagnosis struct {
	Version int            `json:"version"`
	Build   string         `json:"build"`
	CPU     cpuDiagnosis   `json:"cpu"`
	GPUs    []gpuDiagnosis `json:"gpus"`
	NoGPU   string         `json:"no_gpu,omitzero"` // why there is none
	Error   string         `json:"error,omitzero"`
}

// cpuDiagnosis has the chosen instruction set's peaks, and then every set's.
type cpuDiagnosis struct {
	Description string  `json:"description"`
	Bandwidth   float64 `json:"bytes_per_second,omitzero"`
	cpuPeaks
	Sets []setDiagnosis `json:"instruction_sets,omitzero"`
}

type cpuPeaks struct {
	Int8    float64 `json:"int8_operations_per_second,omitzero"`
	Float32 float64 `json:"float32_operations_per_second,omitzero"`
	BF16    float64 `json:"bf16_operations_per_second,omitzero"`
}

type setDiagnosis struct {
	Key    string `json:"key"`
	Name   string `json:"name"`
	Chosen bool   `json:"chosen"`
	Fault  string `json:"fault,omitzero"`
	cpuPeaks
}

type gpuDiagnosis struct {
	Device      string        `json:"device"`
	Description string        `json:"description,omitzero"`
	FreeMemory  int64         `json:"free_memory_bytes,omitzero"`
	Passed      bool          `json:"self_test_passed"`
	Seconds     float64       `json:"self_test_seconds,omitzero"`
	Faults      []string      `json:"faults"`
	Bandwidth   float64       `json:"bytes_per_second,omitzero"`
	BF16        float64       `json:"bf16_operations_per_second,omitzero"`
	TuningFile  string        `json:"tuning_file,omitzero"`
	TuningError string        `json:"tuning_error,omitzero"`
	Tuning      []cuda.Choice `json:"tuning"`
}

func (c *doctorCommand) Run() error {
	d := diagnosis{Version: 1, Build: version}
	if !c.JSON {
		return d.examine(c.Device, cli.Stdout)
	}
	err := d.examine(c.Device, io.Discard)
	if err != nil {
		d.Error = err.Error()
	}
	return errors.Join(err, printJSON(d))
}

// examine tests the devices. It writes each result to w at once, in case the next device hangs.
func (d *diagnosis) examine(name device.Name, w io.Writer) error {
	host, err := cpu.New(cpu.Options{})
	if err != nil {
		return err
	}
	d.CPU.Description = host.Device().Description
	fmt.Fprintf(w, "cpu: %s\n", d.CPU.Description)
	if err := host.Close(); err != nil {
		return err
	}
	if name == "cpu" {
		return d.CPU.measure(w)
	}
	numbers := name.Numbers()
	if numbers == nil {
		numbers, err = device.EveryGPU()
	}
	if name.FallsBackToCPU(err) {
		d.NoGPU = err.Error()
		defer fmt.Fprintf(w, "cuda: %s\n", d.NoGPU) // after the CPU's lines
		return d.CPU.measure(w)
	}
	d.GPUs = make([]gpuDiagnosis, len(numbers))
	for i, number := range numbers { // a bad GPU must not hide the others
		err = errors.Join(err, d.GPUs[i].examine(number, w))
	}
	return err
}

func (d *cpuDiagnosis) measure(w io.Writer) error {
	reports, err := cpu.Survey(cpu.Options{})
	if err != nil {
		return fmt.Errorf("measuring the CPU: %w", err)
	}
	for _, r := range reports {
		d.add(r)
	}
	fmt.Fprintf(w, "  bandwidth    %.1f GB/s\n", d.Bandwidth/1e9)
	for _, set := range d.Sets {
		fmt.Fprintf(w, "  %-12s %s\n", set.Key, set)
	}
	return nil
}

func (d *cpuDiagnosis) add(r cpu.SetReport) {
	set := setDiagnosis{Key: r.Key, Name: r.Name, Chosen: r.Chosen, cpuPeaks: cpuPeaks{r.Peak.Int8, r.Peak.Float, r.Peak.BF16}}
	if r.Fault != nil {
		set.Fault = r.Fault.Error()
	}
	if r.Chosen {
		d.Bandwidth, d.cpuPeaks = r.Peak.Bytes, set.cpuPeaks
	}
	d.Sets = append(d.Sets, set)
}

func (d setDiagnosis) String() string {
	if d.Fault != "" {
		return fmt.Sprintf("%s can't be used, since %s", d.Name, d.Fault)
	}
	text := d.Name
	if d.Chosen {
		text += " (chosen)"
	}
	text += fmt.Sprintf(": %.0f GOPS in int8, %.0f GFLOPS in float32", d.Int8/1e9, d.Float32/1e9)
	if d.BF16 > 0 {
		text += fmt.Sprintf(", %.0f in BF16", d.BF16/1e9)
	}
	return text
}

func (d *gpuDiagnosis) examine(number int, w io.Writer) error {
	start := time.Now()
	d.Device = fmt.Sprint("cuda:", number)
	gpu, err := cuda.New(cuda.Options{
		Device: number, OnSelfTestFailure: func(err error) { d.Faults = append(d.Faults, err.Error()) }, Tuning: &cuda.Tuning{Folder: store.OwnFolder()},
	})
	if err != nil {
		fmt.Fprintf(w, "%s: FAILED\n", d.Device)
		d.printFaults(w)
		return err
	}
	d.Passed, d.Seconds = len(d.Faults) == 0, time.Since(start).Seconds()
	about := gpu.Device()
	d.Description, d.FreeMemory = about.Description, about.FreeMemory
	fmt.Fprintf(w, "%s: %s\n  free memory  %d MiB\n", d.Device, d.Description, d.FreeMemory>>20)
	verdict, failure := "passed", error(nil)
	if !d.Passed {
		verdict, failure = "FAILED", fmt.Errorf("%s failed its self-test, and will not serve: its faults are listed above", d.Device)
	}
	fmt.Fprintf(w, "  self-test    %s in %.2f s, opening the GPU included\n", verdict, d.Seconds)
	d.printFaults(w)
	peak, err := gpu.MeasurePeak()
	if err == nil {
		d.Bandwidth, d.BF16 = peak.Bytes, peak.Operations
		fmt.Fprintf(w, "  bandwidth    %.4g GB/s\n  arithmetic   %.4g TFLOPS in BF16\n", d.Bandwidth/1e9, d.BF16/1e12)
	} else {
		err = fmt.Errorf("measuring %s: %w", d.Device, err)
	}
	d.readTuning(gpu, w)
	return errors.Join(failure, cmp.Or(err, gpu.Close()))
}

func (d *gpuDiagnosis) printFaults(w io.Writer) {
	for _, fault := range d.Faults {
		fmt.Fprintf(w, "  fault        %s\n", fault)
	}
}

func (d *gpuDiagnosis) readTuning(gpu cuda.Backend, w io.Writer) {
	var err error
	switch d.TuningFile, d.Tuning, err = gpu.KeptChoices(); {
	case err != nil:
		d.TuningError = err.Error()
		fmt.Fprintf(w, "  tuning       %s is unusable, and the next start will make it again: %v\n", d.TuningFile, err)
	case len(d.Tuning) == 0:
		fmt.Fprintln(w, "  tuning       none yet: a model's first start makes the choices")
	default:
		fmt.Fprintf(w, "  tuning       %d choices in %s\n", len(d.Tuning), d.TuningFile)
	}
	fmt.Fprint(w, cuda.ListChoices(d.Tuning, "    "))
}
