package cli

import (
	"errors"
	"io"
	"time"

	"github.com/penstock-llm/penstock/internal/loader/device"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
)

// DeviceFlags say where and how a model runs.
type DeviceFlags struct {
	Device   device.Name        `default:"auto" help:"Where to run: auto (a GPU if there is one), cpu, cuda or cuda:N; cuda:0,1 or cuda:all serves a replica on each."`
	Threads  Count              `placeholder:"N" help:"CPU threads (default: every core)."`
	Quantize submission.Profile `placeholder:"PROFILE" help:"Convert the weights as they load: none (the default), int8, fp8 or int4."`
	KVDType  string             `name:"kv-dtype" default:"auto" enum:"auto,fp8" help:"The KV cache's type: auto (16 bits), or fp8 for twice the pages."`

	Activations kernels.Arithmetic `default:"auto" placeholder:"TYPE" help:"What matmuls round their inputs to: auto (the default: by device, profile and rows), bf16, int8 or fp8. A processor takes only bf16, for unquantized weights, with AMX or AVX-512 BF16."`
}

// Open opens the first device that the flags name.
func (f DeviceFlags) Open(notes io.Writer) (kernels.Backend, error) {
	return f.Device.Open(device.Options{CPU: cpu.Options{Threads: int(f.Threads)}, Notes: notes})
}

// ModelFlags say what to load, and how.
type ModelFlags struct {
	Submission       string `placeholder:"FILE" help:"A YAML or JSON file that describes the model, its formatter and defaults for requests. Flags override it."`
	GenerationConfig string `default:"auto" enum:"auto,none" help:"auto takes defaults for requests from the model's generation_config.json, below the submission's; none leaves them out."`

	DeviceFlags
	Tune string `default:"${tune}" enum:"auto,off" help:"auto times a GPU's kernels at the first start, and keeps the choices in the cache folder; off follows fixed rules."`

	RewardModel    string             `xor:"reward" placeholder:"MODEL" help:"A sequence classifier that picks the best of best_of replies."`
	RewardLabel    submission.Literal `placeholder:"LABEL" help:"The name or number of the classifier's label whose probability is the score."`
	RewardQuantize submission.Profile `placeholder:"PROFILE" help:"As --quantize, for the reward model."`
	RewardURL      string             `xor:"reward" name:"reward-url" placeholder:"URL" help:"Another penstock that serves the reward model, or a URL that ends in /classify."`
	RewardAPIKey   APIKey             `name:"reward-api-key" placeholder:"KEY" help:"The --api-key of the server at --reward-url."`
	RewardTimeout  time.Duration      `default:"1m" help:"Longest wait for --reward-url to score a request; 0 is no limit."`
}

// Check takes the command's MODEL.
func (f ModelFlags) Check(model string) error {
	if model == "" && f.Submission == "" {
		return errors.New(`expected "<model>", or --submission`)
	}
	return CheckTimeout("--reward-timeout", f.RewardTimeout)
}
