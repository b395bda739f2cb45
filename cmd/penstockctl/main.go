// Command penstockctl ships a submission to a Kubernetes cluster that runs KServe.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"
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

const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	for _, setting := range os.Environ() { // an empty variable leaves its flag at the default
		if name, value, _ := strings.Cut(setting, "="); value == "" && strings.HasPrefix(name, "PENSTOCK_") {
			_ = os.Unsetenv(name) // it never fails on Unix
		}
	}
	command, err := kong.Must(&commandLine{},
		kong.Name("penstockctl"),
		kong.Description("Ships a penstock submission to a Kubernetes cluster that runs KServe."),
		kong.DefaultEnvars("PENSTOCK"),
		kong.Vars{"version": "penstockctl " + version}).Parse(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "penstockctl: %v\nRun `penstockctl --help` or `penstockctl COMMAND --help` for usage.\n", err)
		os.Exit(exitUsage)
	}
	command.BindTo(untilSignal(), (*context.Context)(nil))
	if err := command.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "penstockctl:", err)
		os.Exit(exitFailure)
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
