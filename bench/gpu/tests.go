package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// restartsVariable tells the backend's tests to crash after a check that kills the CUDA context,
// which only a new process can replace.
const restartsVariable = "PENSTOCK_TEST_RESTARTS"

// tests runs a test binary's tests that match pattern but none of except. After a
// crash it starts the program again, for the tests that are left.
func (b *bundle) tests(program, pattern string, except ...string) work {
	return func(ctx context.Context, log logPart) error {
		progress := newTestProgress()
		result := testResult{Program: program, Pattern: pattern}
		var err error
		for ; ; result.Restarts++ {
			// With plain -test.v, a subtest's verdict waits for its parent's, and a crash or a time limit loses it.
			command := exec.CommandContext(ctx, b.program(program), "-test.v=test2json", "-test.run="+pattern,
				"-test.skip="+strings.Join(append(progress.donePatterns(), except...), "|"))
			part := log.rest()
			command.Dir, command.Env = b.Root, append(os.Environ(), restartsVariable+"=1")
			command.Stdout = unframed{log}
			command.Stderr = command.Stdout
			err = execute(command, log)
			running := progress.read(part.text())
			if ctx.Err() != nil || !progress.blame(running) {
				break
			}
			fmt.Fprintf(log, "\n%s ended in %s, and starts again after it\n", program, running)
		}
		progress.count(&result)
		b.report.Tests = append(b.report.Tests, result)
		switch {
		case result.Failed > 0:
			return fmt.Errorf("these failed, as %s shows: %s", logName, nameSome(result.Failures))
		case err == nil && result.Passed == 0:
			return fmt.Errorf("no test that matches %q ran in %s", pattern, program)
		}
		return err
	}
}

func nameSome(names []string) string {
	const limit = 3
	if len(names) <= limit {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:limit], ", "), len(names)-limit)
}

// unframed drops the control characters with which a test marks its output for test2json.
type unframed struct{ io.Writer }

func (u unframed) Write(p []byte) (int, error) {
	_, err := u.Writer.Write(slices.DeleteFunc(slices.Clone(p), func(c byte) bool { return c < ' ' && c != '\n' && c != '\t' }))
	return len(p), err
}
