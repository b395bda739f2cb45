// Command compare is `make bench`: it times one chat7 request over HTTP on each model shape, in turn
// with llama.cpp on the same cores, and reports what its samples and a reward model cost, each
// format's rate of decoding, memory and start-up time.
package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/store"
)

// memoryAllowance is what the server may hold beyond its weights and the KV pages that it touched.
const memoryAllowance = 300e6

type benchmark struct {
	Shapes    []string `arg:"" type:"existingdir" help:"Folders that each hold a config.json."`
	Penstock  string   `default:"bin/penstock" help:"The server to time."`
	LlamaCpp  string   `help:"The folder that holds llama-batched-bench."`
	GGUFDir   string   `name:"gguf-dir" default:".tools/gguf" help:"The folder that holds SHAPE.gguf for each shape."`
	RealModel string   `required:"" help:"The model whose start-up is timed."`
	Repeats   int      `default:"3" help:"Timed runs; their median is reported."`
	Threads   int      `help:"Threads for both programs (default: every core)."`
}

func main() {
	var b benchmark
	command := kong.Parse(&b)
	if b.Repeats < 1 || b.Threads < 0 {
		command.Fatalf("--repeats must be at least 1, and --threads must not be negative")
	}
	b.Threads = cmp.Or(b.Threads, runtime.GOMAXPROCS(0))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := b.run(ctx)
	stop()
	command.FatalIfErrorf(err)
}

func (b benchmark) run(ctx context.Context) error {
	fmt.Printf("CPU: %s; threads: %d; times are medians of %d\n",
		cmp.Or(procField("/proc/cpuinfo", "model name"), runtime.GOARCH), b.Threads, b.Repeats)
	if b.LlamaCpp == "" {
		fmt.Println("To compare with llama.cpp, build it for this CPU with its BLAS back end off, and run\n" +
			"  make bench LLAMA_CPP=/the/folder/that/holds/llama-batched-bench")
	}
	for _, shape := range b.Shapes {
		for _, part := range []func(context.Context, string) error{b.timeShape, b.timeBestOf, b.timeFormats} {
			if err := part(ctx, shape); err != nil {
				return fmt.Errorf("%s: %w", filepath.Base(shape), err)
			}
		}
	}
	return b.timeStartUp(ctx)
}

func (b benchmark) timeShape(ctx context.Context, dir string) error {
	shape := filepath.Base(dir)
	fmt.Printf("\n%s, random weights at 8 bits: one chat7 request\n", shape)
	srv, err := b.startServer(ctx, dir, "--random-weights", "--quantize=int8")
	if err != nil {
		return err
	}
	defer srv.Stop()
	if _, err := srv.timeRequest(ctx, bench.Chat7()); err != nil { // the warm-up
		return err
	}
	var peer *llama
	if b.LlamaCpp != "" {
		if peer, err = tuneLlama(ctx, b.LlamaCpp, filepath.Join(b.GGUFDir, shape+".gguf"), b.Threads); err != nil {
			return err
		}
	}

	// The two alternate, so that a machine's slow spells fall on both.
	ours, theirs := make([]float64, b.Repeats), make([]float64, b.Repeats)
	for i := range b.Repeats {
		if ours[i], err = srv.timeRequest(ctx, bench.Chat7()); err != nil {
			return err
		}
		if peer != nil {
			if theirs[i], err = peer.timeRequest(ctx); err != nil {
				return err
			}
		}
	}
	fmt.Printf("  penstock   %6.2f s  %.2f over HTTP; %s\n", median(ours), ours, srv.Hardware)
	if peer != nil {
		fmt.Printf("  llama.cpp  %6.2f s  %.2f bare engine; %s\n", median(theirs), theirs, peer.flags)
		fmt.Printf("  ratio      %6.2f    penstock's time over llama.cpp's\n", median(ours)/median(theirs))
	}
	return printMemory(ctx, srv)
}

func printMemory(ctx context.Context, srv *server) error {
	peak, known := srv.peakResident()
	if !known {
		fmt.Println("  memory     not measured: it is read from Linux's /proc")
		return nil
	}
	pages, err := srv.pagesHeld(ctx)
	if err != nil {
		return err
	}
	weights, kv := srv.WeightBytes, pages*srv.PageBytes
	limit, verdict := weights+kv+memoryAllowance, "within"
	if peak > limit {
		verdict = "ABOVE"
	}
	fmt.Printf("  memory     %6.0f MB at its peak, %s %.0f MB: weights %.0f + KV pages touched %.0f + %.0f\n",
		peak/1e6, verdict, limit/1e6, weights/1e6, kv/1e6, memoryAllowance/1e6)
	return nil
}

func (b benchmark) timeStartUp(ctx context.Context) error {
	model, err := store.Resolve(ctx, b.RealModel, store.Options{Progress: os.Stderr})
	if err != nil {
		return fmt.Errorf("start-up was not timed: %w", err)
	}
	fmt.Printf("\n%s, from its folder: process start to ready\n", model.Name)
	for _, profile := range []string{"int8", "none"} {
		seconds := make([]float64, b.Repeats)
		for i := range seconds {
			srv, err := b.startServer(ctx, model.Dir, "--quantize="+profile)
			if err != nil {
				return err
			}
			seconds[i] = srv.TimeToReady.Seconds()
			srv.Stop()
		}
		fmt.Printf("  %-9s  %6.2f s  %.2f\n", profile, median(seconds), seconds)
	}
	return nil
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
