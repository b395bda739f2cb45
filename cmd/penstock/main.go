// Command penstock serves language models, and has the tools to try and measure them.
package main

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/alecthomas/kong"
)

// version is set by the linker: see the Makefile.
var version = "devel"

type commandLine struct {
	// PENSTOCK_VERSION is too likely to mean something else in a container.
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
}

const (
	exitFailure = 1
	exitUsage   = 2
)

// errLogged ends a command whose log already gives the cause.
var errLogged = errors.New("see the log")

func main() {
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	if impliesServe(args) {
		args = append([]string{"serve"}, args...)
	}
	unsetEmptyVariables()
	command, err := newParser().Parse(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "penstock: %v\nRun `penstock --help` or `penstock COMMAND --help` for usage.\n", err)
		os.Exit(exitUsage)
	}
	if err := command.Run(); err != nil {
		if !errors.Is(err, errLogged) {
			fmt.Fprintln(os.Stderr, "penstock:", err)
		}
		os.Exit(exitFailure)
	}
}

// unsetEmptyVariables lets an empty variable, which is how deployment files often spell "unset",
// leave its flag at the default.
func unsetEmptyVariables() {
	for _, setting := range os.Environ() {
		if name, value, _ := strings.Cut(setting, "="); value == "" && strings.HasPrefix(name, "PENSTOCK_") {
			_ = os.Unsetenv(name) // it never fails on Unix
		}
	}
}

func newParser() *kong.Kong {
	return kong.Must(&commandLine{},
		kong.Name("penstock"),
		kong.Description("An inference server for large language models."),
		kong.DefaultEnvars("PENSTOCK"),
		kong.Vars{
			"version": "penstock " + version,
			"model":   "A Hugging Face model folder, or a hub name: org/name[@revision].",
		},
		profileDefaults())
}
