package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestAClosedStdoutIsAFailure(t *testing.T) {
	const arguments = "RUN_PENSTOCKCTL_WITH"
	if args := os.Getenv(arguments); args != "" {
		os.Args = append([]string{"penstockctl"}, strings.Fields(args)...)
		main()
	}
	reader, closed, err := os.Pipe()
	testutil.NoError(t, err, reader.Close())
	defer closed.Close()
	for _, args := range []string{"--version", "--help", "ship --help"} {
		var stderr strings.Builder
		command := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		command.Env, command.Stdout, command.Stderr = []string{arguments + "=" + args}, closed, &stderr
		if _ = command.Run(); command.ProcessState.ExitCode() != 1 || !strings.Contains(stderr.String(), "broken pipe") {
			t.Errorf("%s: %v after %q", args, command.ProcessState, &stderr)
		}
	}
}
