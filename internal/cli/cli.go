// Package cli reads a command line as both of the project's programs do.
package cli

import (
	"fmt"
	"os"
	"strings"

	"github.com/alecthomas/kong"
)

// The exit statuses other than success.
const (
	ExitFailure = 1
	exitUsage   = 2
)

// Parse ends the process if it can't read the arguments. None at all ask for help.
func Parse(parser *kong.Kong, args []string) *kong.Context {
	if len(args) == 0 {
		args = []string{"--help"}
	}
	unsetEmptyVariables()
	command, err := parser.Parse(args)
	if err != nil {
		fmt.Fprintf(os.Stderr, "%[1]s: %[2]v\nRun `%[1]s --help` or `%[1]s COMMAND --help` for usage.\n", parser.Model.Name, err)
		os.Exit(exitUsage)
	}
	return command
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
