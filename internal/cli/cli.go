// Package cli is what the project's programs share: their flags, signals, output and exit statuses.
package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"sync"
	"syscall"

	"github.com/alecthomas/kong"
)

// The exit statuses other than success.
const (
	exitFailure = 1
	exitUsage   = 2
)

// ErrLogged ends a command whose log already gives the cause.
var ErrLogged = errors.New("see the log")

// Main runs the command that the arguments name, and ends the process. With no arguments it prints the help.
func Main(parser *kong.Kong, args []string) {
	// A closed pipe then fails the write, and doesn't end the process before it has cleaned up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	name := parser.Model.Name
	parser.Stdout, parser.Exit = Stdout, func(int) { exit(name, nil) } // for --help and --version
	if len(args) == 0 {
		args = []string{"--help"}
	}
	command, err := parse(parser, args)
	switch {
	case err == nil:
		exit(name, command.Run())
	case Stdout.Err() != nil:
		exit(name, nil)
	}
	fmt.Fprintf(os.Stderr, "%[1]s: %[2]v\nRun `%[1]s --help` or `%[1]s COMMAND --help` for usage.\n", name, withoutCredentials(err))
	os.Exit(exitUsage)
}

var urlUser, urlQuery = regexp.MustCompile(`\b((?:http|grpc)s?://)\S*@`), regexp.MustCompile(`\b((?:http|grpc)s?://[^\s?]*\?)[^\s"]+`)

// withoutCredentials hides the passwords and queries of URLs in a usage error, which may quote any argument.
func withoutCredentials(err error) string {
	return urlQuery.ReplaceAllString(urlUser.ReplaceAllString(err.Error(), "${1}***@"), "${1}***")
}

func exit(name string, err error) {
	if lost := Stdout.Err(); lost != nil && !errors.Is(err, lost) {
		err = errors.Join(err, lost)
	}
	if err == nil {
		os.Exit(0)
	}
	if !errors.Is(err, ErrLogged) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
	}
	os.Exit(exitFailure)
}

// Stdout takes every command's results. Once a write has failed, [Main] exits with 1 and gives the
// cause, so a command need not check each one.
var Stdout = &output{}

type output struct {
	mu  sync.Mutex
	err error
}

// Write drops all that follows a failure, which would otherwise leave a hole in the results.
func (o *output) Write(p []byte) (n int, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.err == nil {
		if n, err = os.Stdout.Write(p); err != nil {
			o.err = fmt.Errorf("the output is incomplete: %w", err)
		}
	}
	return n, o.err
}

// Err is the error of the first write that failed.
func (o *output) Err() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.err
}

// UntilSignal ends at the first Ctrl-C, SIGTERM or SIGHUP, which leaves time to clean up. A second
// Ctrl-C or SIGTERM ends the process.
func UntilSignal() context.Context {
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(context.Background(), signals...)
	context.AfterFunc(ctx, func() {
		signal.Ignore(syscall.SIGHUP) // a terminal that closes may send two
		stop()
	})
	return ctx
}
