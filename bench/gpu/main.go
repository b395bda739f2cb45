// Command gpu is the GPU bundle's program: it runs every check and benchmark on a host that has
// only an NVIDIA driver, and writes one report. See docs/gpu.md.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/alecthomas/kong"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/kernels"
)

// version is set by the linker: see pack.sh.
var version = "devel"

type bundle struct {
	Root      string        `name:"bundle" required:"" hidden:"" type:"path"`
	Out       string        `default:"results" env:"OUT" type:"path" help:"The folder for the report."`
	TimeLimit time.Duration `default:"9m30s" help:"For the whole run. The most valuable stages go first."`
	Stages    []string      `placeholder:"NAME" help:"Run only these stages (default: all)."`

	KernelTests string `default:"." help:"Which of the backend's tests to run, as a regular expression."`
	ModelTests  string `default:"^TestCUDA" help:"Which of the models' tests to run."`
	EngineTests string `default:"^TestCUDA" help:"Which of the engine's tests to run."`
	WidthTests  string `default:"^TestSlowRealWidths$" help:"Which of the backend's slow tests to run, as the stage real-widths."`

	Activations kernels.Arithmetic `default:"auto" placeholder:"TYPE" help:"As for penstock serve: auto (the default), bf16, int8 or fp8. Profiles that can't use it are skipped."`
	Tune        string             `default:"${tune}" enum:"auto,off" help:"As for penstock serve: auto or off."`

	Shape        string `default:"mistral-nemo-12b" help:"A name in shapes/, or a folder that holds a config.json."`
	Concurrency  []int  `default:"1,15" help:"Numbers of clients to try."`
	Rounds       int    `default:"6" help:"The most timed requests from each client of the server, after one to warm up."`
	InputTokens  int    `default:"${input_tokens}" help:"Random tokens in each prompt."`
	OutputTokens int    `default:"${output_tokens}" help:"Tokens generated for each candidate."`
	BestOf       int    `default:"${best_of}" help:"Candidates for each request."`
	Python       string `default:"python3" help:"The Python that may have PyTorch and transformers."`

	RankedQuantize submission.Profile `default:"int4" help:"The profile of --shape in ranked-turns."`
	RewardShape    string             `default:"llama-3.1-8b-reward" help:"The shape that ranks its replies, named as for --shape."`
	RewardQuantize submission.Profile `default:"fp8" help:"That shape's profile."`
	RewardTokens   int                `default:"512" help:"Most tokens that it reads for each candidate."`

	FloodShape        string `default:"gpt-oss-120b" help:"The shape for the flood, named as for --shape."`
	FloodClients      int    `default:"${flood_clients}" help:"Streams that the flood opens at once."`
	FloodInputTokens  int    `default:"${flood_input_tokens}" help:"Random tokens in each of its prompts."`
	FloodOutputTokens int    `default:"250" help:"Tokens in each of its streams; the whole flood has ${flood_output_tokens}."`

	// ProfileKernels makes this process the child that a kernels stage starts.
	ProfileKernels string `hidden:""`
	NoSelfTest     bool   `hidden:""`

	report report
	// end is the deadline of the whole run, and due is when the running stage should finish.
	end, due time.Time
	// scratch is a folder that lasts for the run.
	scratch string
	// cublasLts says where each major version of cuBLASLt was found.
	cublasLts map[string]string
	// hostEnvironment is the environment before any of them was added to the library path.
	hostEnvironment []string
}

func main() {
	chat7 := bench.Chat7()
	flood, clients, _ := bench.NamedWorkload("flood") // which exists
	var b bundle
	command := kong.Parse(&b, kong.Name("run.sh"), kong.Description("Check and measure penstock on this host's first GPU."), kong.Vars{
		"input_tokens": fmt.Sprint(chat7.InputTokens), "output_tokens": fmt.Sprint(chat7.OutputTokens), "best_of": fmt.Sprint(chat7.BestOf),
		"flood_input_tokens": fmt.Sprint(flood.InputTokens), "flood_output_tokens": fmt.Sprint(flood.OutputTokens), "flood_clients": fmt.Sprint(clients[0]),
		"tune": either(simulated(), "off", "auto"),
	})
	run := b.run
	if b.ProfileKernels != "" {
		run = b.printKernelProfile
	}
	err := run(cli.UntilSignal())
	if errors.Is(err, errReported) {
		os.Exit(1)
	}
	command.FatalIfErrorf(err)
}

func (b *bundle) Validate() error {
	if len(b.Concurrency) == 0 || min(slices.Min(b.Concurrency), b.Rounds, b.InputTokens, b.OutputTokens, b.BestOf) < 1 || b.TimeLimit <= 0 {
		return errors.New("--concurrency, --rounds, --input-tokens, --output-tokens, --best-of and --time-limit must be above 0")
	}
	if min(b.RewardTokens, b.FloodClients, b.FloodInputTokens, b.FloodOutputTokens) < 1 {
		return errors.New("--reward-tokens, --flood-clients, --flood-input-tokens and --flood-output-tokens must be above 0")
	}
	for flag, shape := range map[string]string{"--shape": b.Shape, "--reward-shape": b.RewardShape, "--flood-shape": b.FloodShape} {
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
