package main

import (
	"cmp"
	"fmt"
	"io"
	"time"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/fleet/preflight"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/submission"
)

// clientFlags are what a client may need beside a server's URL.
type clientFlags struct {
	Model  string     `placeholder:"NAME" help:"The model to call, unless the URL names one (default: the server's first)."`
	APIKey cli.APIKey `name:"api-key" placeholder:"KEY" help:"Sent as a bearer token."`
	TLSCA  string     `name:"tls-ca" placeholder:"FILE.pem" help:"Certificates to trust for https:// and grpcs://, in place of the system's."`
}

func (f clientFlags) access() bench.Access {
	return bench.Access{Model: f.Model, APIKey: string(f.APIKey), CAFile: f.TLSCA}
}

// printJSON prints a command's report for --json.
func printJSON(report any) error {
	text, err := textfile.MarshalReport(report)
	if err == nil {
		fmt.Fprintf(cli.Stdout, "%s\n", text)
	}
	return err
}

// readSubmission gives an empty one if the flags name none.
func readSubmission(f cli.ModelFlags) (*submission.Submission, error) {
	if f.Submission == "" {
		return &submission.Submission{}, nil
	}
	return preflight.Read(f.Submission)
}

// modelOptions are those that serve and generate share.
func modelOptions(model string, f cli.ModelFlags, progress io.Writer) loader.Options {
	return loader.Options{
		Model: model, Submission: f.Submission, NoGenerationConfig: f.GenerationConfig == "none",
		Device: string(f.Device), Threads: int(f.Threads), NoTune: f.Tune == "off",
		Quantize: string(f.Quantize), Activations: f.Activations, FP8Cache: f.KVDType == "fp8",
		RewardModel: f.RewardModel, RewardQuantize: string(f.RewardQuantize), RewardLabel: string(f.RewardLabel),
		RewardURL: f.RewardURL, RewardAPIKey: string(f.RewardAPIKey), RewardTimeout: timeout(f.RewardTimeout),
		Progress: progress,
	}
}

// timeout converts a flag's 0, which is no limit, to an option's negative value.
func timeout(flag time.Duration) time.Duration { return cmp.Or(flag, -1) }
