// Command penstock serves language models, and has the tools to try and measure them.
//
// Each subcommand is a struct of flags with a Run method, in the file of its name. The work is done in the packages
// that it calls.
package main

import (
	"os"

	"github.com/alecthomas/kong"

	"github.com/penstock-llm/penstock/internal/cli"
)

// version is set by the linker: see the Makefile.
var version = "devel"

type commandLine struct {
	// This flag has no variable, since a container is likely to use PENSTOCK_VERSION for something else.
	Version kong.VersionFlag `env:"-" help:"Print the version."`

	Serve    serveCommand    `cmd:"" help:"Serve a model over HTTP and gRPC."`
	Generate generateCommand `cmd:"" help:"Stream one reply, or chat in the terminal."`
	Download downloadCommand `cmd:"" help:"Fetch a model ahead of time, and print its folder."`
	Quantize quantizeCommand `cmd:"" help:"Write a model's weights in 8 or 4 bits, to a folder or a bucket."`
	Eval     evalCommand     `cmd:"" help:"Measure a model's perplexity, and its distance from another model."`
	Doctor   doctorCommand   `cmd:"" help:"List the devices, test the kernels on each GPU, and measure its peak rates."`
	Check    checkCommand    `cmd:"" help:"Send a running server a few requests, and fail if any does."`
	Profile  profileCommand  `cmd:"" help:"Measure a running server's latency and throughput."`
	Score    scoreCommand    `cmd:"" help:"Have a served classifier judge a served model's replies, alone or against another's."`
	Export   exportCommand   `cmd:"" help:"Turn a record of users' choices into pairs to train on, or into votes."`
	Rank     rankCommand     `cmd:"" help:"Rate models on the Elo scale by users' votes between them."`
}

func main() {
	args := os.Args[1:]
	if len(args) > 0 && impliesServe(args) {
		args = append([]string{"serve"}, args...)
	}
	cli.Main(newParser(), args)
}

func newParser() *kong.Kong {
	return kong.Must(&commandLine{},
		kong.Name("penstock"),
		kong.Description("An inference server for large language models."),
		kong.DefaultEnvars("PENSTOCK"),
		kong.Vars{
			"version":    "penstock " + version,
			"tune":       defaultTune,
			"model":      "A Hugging Face model folder, a hub name (org/name[@revision]), or s3://bucket/prefix.",
			"server_url": "A predict URL, an OpenAI base URL (http://HOST:PORT/v1) or its /chat/completions, grpc://HOST:PORT, or just http://HOST:PORT.",
		})
}
