package main

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"os"
	"os/exec"
	"slices"
	"sync"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda"
	"github.com/penstock-llm/penstock/server"
)

// profileKernels runs this program again, as printKernelProfile.
func (b *bundle) profileKernels(t trial) work {
	return func(ctx context.Context, log logPart) error {
		args := append(slices.Clone(os.Args[1:]), "--profile-kernels="+t.name, "--tune="+b.Tune, fmt.Sprint("--no-self-test=", b.report.SelfTest != statusNotRun))
		profiles, err := collect[kernelProfile](exec.CommandContext(ctx, b.program("gpu"), args...), log)
		if b.report.Kernels = append(b.report.Kernels, profiles...); len(profiles) > 0 {
			b.report.notePassedSelfTest()
		}
		return t.skipIfUnsuited(err)
	}
}

// printKernelProfile serves the workload in this process, and prints a line of JSON for each concurrency.
func (b *bundle) printKernelProfile(ctx context.Context) error {
	trials := []trial{b.chat(kernels.AsStored), b.chat(kernels.Int8), b.chat(kernels.FP8), b.chat(kernels.Int4), b.floodKernels()}
	t := trials[slices.IndexFunc(trials, func(t trial) bool { return t.name == b.ProfileKernels })]
	runs := &tally{byName: map[string]kernelShare{}}
	options := cuda.Options{OnKernel: runs.add, SkipSelfTest: b.NoSelfTest, Logger: slog.Default()}
	if b.Tune == "auto" {
		options.Tuning = &cuda.Tuning{Folder: store.OwnFolder(), Progress: os.Stderr} // where the servers kept their choices
	}
	choices := keptChoices()
	gpu, err := cuda.New(options)
	if err != nil {
		return err
	}
	peak, err := gpu.MeasurePeak()
	if err != nil {
		return err
	}
	url, err := serveUntilExit(gpu, t)
	if err != nil {
		return err
	}
	if err := t.sendRounds(ctx, url, 1, 1); err != nil { // the warm-up
		return err
	}
	lines := jsontext.NewEncoder(os.Stdout)
	for _, concurrency := range t.concurrency {
		runs.take()
		if err := t.sendRounds(ctx, url, concurrency, 1); err != nil {
			return err
		}
		err := json.MarshalEncode(lines, kernelProfile{
			Name: t.name, setting: t.setting(), Concurrency: concurrency, Tuned: !slices.Equal(keptChoices(), choices),
			PeakBytes: peak.Bytes, PeakOperations: peak.Operations, Kernels: shares(runs.take(), peak),
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func serveUntilExit(gpu cuda.Backend, t trial) (url string, err error) {
	e, err := engine.Open(gpu, t.folder, engine.Options{RandomWeights: true, Format: t.format, Arithmetic: t.activations})
	if err != nil {
		return "", err
	}
	httpListener, httpErr := net.Listen("tcp", "127.0.0.1:0")
	grpcListener, grpcErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(httpErr, grpcErr); err != nil {
		return "", err
	}
	s := server.New(server.Options{})
	if err := s.SetModel(&loader.Model{Engines: []*engine.Engine{e}}); err != nil {
		return "", err
	}
	go func() { _ = s.Serve(httpListener, grpcListener) }() // if this fails, so do the requests
	return "http://" + httpListener.Addr().String(), nil
}

// tally sums the launches of each kernel.
type tally struct {
	mutex  sync.Mutex
	byName map[string]kernelShare
}

func (t *tally) add(run cuda.KernelRun) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	sum := t.byName[run.Name]
	t.byName[run.Name] = kernelShare{
		Name: run.Name, Launches: sum.Launches + 1, Seconds: sum.Seconds + run.Time.Seconds(),
		Bytes: sum.Bytes + run.Bytes, Operations: sum.Operations + run.Operations,
	}
}

// take gives the sums, and starts them afresh.
func (t *tally) take() []kernelShare {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	sums := slices.Collect(maps.Values(t.byName))
	clear(t.byName)
	return sums
}

// shares adds each kernel's share of the time and of the peak, and puts the costliest first. The peak
// is that of bandwidth or of arithmetic, whichever the kernel comes nearer to.
func shares(sums []kernelShare, peak cuda.Peak) []kernelShare {
	total := 0.0
	for _, k := range sums {
		total += k.Seconds
	}
	for i := range sums {
		k := &sums[i]
		if k.Seconds == 0 { // quicker than the GPU's clock ticks
			continue
		}
		reading, computing := k.Bytes/peak.Bytes, k.Operations/peak.Operations
		k.OfTime, k.OfPeak, k.Limit = k.Seconds/total, max(reading, computing)/k.Seconds, "bandwidth"
		if computing > reading {
			k.Limit = "arithmetic"
		}
	}
	slices.SortFunc(sums, func(a, b kernelShare) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return sums
}
