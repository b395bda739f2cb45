// Command penstockctl ships a submission to a Kubernetes cluster that runs KServe.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/penstock-llm/penstock/internal/cli"
)

// version is set by the linker: see the Makefile.
var version = "devel"

type commandLine struct {
	Version kong.VersionFlag `env:"-" help:"Print the version."`

	Render   renderCommand   `cmd:"" help:"Print the manifests. It contacts nothing."`
	Ship     shipCommand     `cmd:"" help:"Quantize, upload, hold a candidate to the gates, and update the live service."`
	Status   statusCommand   `cmd:"" help:"Describe the live service, and fail unless it is ready."`
	Rollback rollbackCommand `cmd:"" help:"Go back to the version that was shipped before."`
	Teardown teardownCommand `cmd:"" help:"Delete the service and its history. The stored models stay."`
}

func main() {
	command := cli.Parse(kong.Must(&commandLine{},
		kong.Name("penstockctl"),
		kong.Description("Ships a penstock submission to a Kubernetes cluster that runs KServe."),
		kong.DefaultEnvars("PENSTOCK"),
		kong.Vars{"version": "penstockctl " + version}), os.Args[1:])
	command.BindTo(untilSignal(), (*context.Context)(nil))
	if err := command.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "penstockctl:", err)
		os.Exit(cli.ExitFailure)
	}
}

// untilSignal ends at the first signal, which leaves time to clean up. A second ends the process.
func untilSignal() context.Context {
	// Ctrl-C also ends a `| tee`, and the next line of output must not be fatal.
	signal.Ignore(syscall.SIGPIPE)
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, func() {
		signal.Ignore(syscall.SIGHUP) // a terminal that closes may send two
		stop()
		fmt.Fprintln(os.Stderr, "Stopping. A second signal ends this at once, without cleaning up.")
	})
	return ctx
}
