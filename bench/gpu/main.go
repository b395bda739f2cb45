// Command gpu is the GPU bundle's program: it runs every check and benchmark on a host that has
// only an NVIDIA driver, and writes one report. See docs/gpu-bundle.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/alecthomas/kong"

	"github.com/penstock-llm/penstock/bench"
)

// version is set by the linker: see pack.sh.
var version = "devel"

type bundle struct {
	Root      string        `name:"bundle" required:"" hidden:"" type:"path"`
	Out       string        `default:"results" env:"OUT" type:"path" help:"The folder for the report."`
	TimeLimit time.Duration `default:"9m30s" help:"For the whole run. Each stage gets a share of what is left."`
	Stages    []string      `placeholder:"NAME" help:"Run only these stages (default: all)."`

	KernelTests string `default:"." help:"Which of the backend's tests to run, as a regular expression."`
	ModelTests  string `default:"^TestCUDA" help:"Which of the models' tests to run."`
	EngineTests string `default:"^TestCUDA" help:"Which of the engine's tests to run."`

	Shape        string `default:"mistral-nemo-12b" help:"A name in shapes/, or a folder that holds a config.json."`
	Concurrency  []int  `default:"1,15" help:"Numbers of clients to try."`
	Rounds       int    `default:"6" help:"Timed requests from each client of the server, after one to warm up."`
	InputTokens  int    `default:"${input_tokens}" help:"Random tokens in each prompt."`
	OutputTokens int    `default:"${output_tokens}" help:"Tokens generated for each candidate."`
	BestOf       int    `default:"${best_of}" help:"Candidates for each request."`
	Python       string `default:"python3" help:"The Python that may have PyTorch and transformers."`

	FloodShape        string `default:"gpt-oss-120b" help:"The shape for the flood, named as for --shape."`
	FloodClients      int    `default:"${flood_clients}" help:"Streams that the flood opens at once."`
	FloodInputTokens  int    `default:"${flood_input_tokens}" help:"Random tokens in each of its prompts."`
	FloodOutputTokens int    `default:"250" help:"Tokens in each of its streams; the whole flood has ${flood_output_tokens}."`

	// ProfileKernels makes this process the child that a kernels stage starts.
	ProfileKernels string `hidden:""`

	// floodWorkload is whole, as the flags have yet to shorten it.
	floodWorkload bench.Workload
	report        report
	// libraries are the copies of cuBLASLt by major version.
	libraries map[string]library
	// hostEnvironment is as it was before any of them was put on the library path.
	hostEnvironment []string
}

func main() {
	chat7 := bench.Chat7()
	flood, clients, _ := bench.NamedWorkload("flood") // which exists
	b := bundle{floodWorkload: flood}
	command := kong.Parse(&b, kong.Name("run.sh"), kong.Description("Check and measure penstock on this host's first GPU."), kong.Vars{
		"input_tokens": fmt.Sprint(chat7.InputTokens), "output_tokens": fmt.Sprint(chat7.OutputTokens), "best_of": fmt.Sprint(chat7.BestOf),
		"flood_input_tokens": fmt.Sprint(flood.InputTokens), "flood_output_tokens": fmt.Sprint(flood.OutputTokens), "flood_clients": fmt.Sprint(clients[0]),
	})
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	run := b.run
	if b.ProfileKernels != "" {
		run = b.printKernelProfile
	}
	err := run(ctx)
	stop()
	command.FatalIfErrorf(err)
}

func (b *bundle) Validate() error {
	if len(b.Concurrency) == 0 || min(slices.Min(b.Concurrency), b.Rounds, b.InputTokens, b.OutputTokens, b.BestOf) < 1 || b.TimeLimit <= 0 {
		return errors.New("--concurrency, --rounds, --input-tokens, --output-tokens, --best-of and --time-limit must be above 0")
	}
	if min(b.FloodClients, b.FloodInputTokens, b.FloodOutputTokens) < 1 {
		return errors.New("--flood-clients, --flood-input-tokens and --flood-output-tokens must be above 0")
	}
	for flag, shape := range map[string]string{"--shape": b.Shape, "--flood-shape": b.FloodShape} {
		if _, err := os.Stat(filepath.Join(b.shapeFolder(shape), "config.json")); err != nil {
			return fmt.Errorf("%s: %w; name a folder in %s, or give a folder's path", flag, err, filepath.Join(b.Root, "shapes"))
		}
	}
	return nil
}

func (b *bundle) shapeFolder(shape string) string {
	if filepath.Base(shape) == shape {
		return filepath.Join(b.Root, "shapes", shape)
	}
	return shape
}

func (b *bundle) program(name string) string { return filepath.Join(b.Root, "bin", name) }

func (b *bundle) workload() bench.Workload {
	return bench.Workload{InputTokens: b.InputTokens, OutputTokens: b.OutputTokens, BestOf: b.BestOf}
}

// run saves the report after each stage, so that a run which is cut short leaves what it has.
func (b *bundle) run(ctx context.Context) error {
	deadline := time.Now().Add(b.TimeLimit)
	stages, err := b.chosenStages()
	if err != nil {
		return err
	}
	b.report = report{Version: version, Simulated: simulated(), setting: setting{filepath.Base(b.Shape), b.workload()}}
	if err := b.report.save(b.Out); err != nil {
		return err
	}
	b.hostEnvironment = os.Environ()
	if b.libraries, err = exposeLibraries(ctx, b.Python); err != nil {
		return err
	}
	for i, s := range stages {
		limit := timeShare(time.Until(deadline), stages[i:])
		fmt.Fprintf(os.Stderr, "%s (up to %v): ", s.name, limit.Round(time.Second))
		result := s.attempt(ctx, limit, b.Out)
		fmt.Fprintln(os.Stderr, result.Status)
		b.report.Stages = append(b.report.Stages, result)
		if err := b.report.save(b.Out); err != nil {
			return err
		}
		if ctx.Err() != nil {
			break
		}
	}
	fmt.Printf("\n%s\nThis report, report.json and the logs are in %s\n", b.report.text(), b.Out)
	return errors.Join(b.report.failure(), context.Cause(ctx))
}
