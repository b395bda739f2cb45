package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
)

// device is the only GPU in use. CUDA_VISIBLE_DEVICES chooses which that is.
const device = "--device=cuda:0"

func (b *bundle) doctor(ctx context.Context, log *os.File) error {
	var output strings.Builder
	command := exec.CommandContext(ctx, b.program("penstock"), "doctor", device)
	command.Stdout = io.MultiWriter(&output, log)
	err := execute(command, log)
	b.report.Doctor = output.String()
	b.noteLibrary(b.report.Doctor)
	return err
}

// tests runs those in a compiled Go test that match a pattern.
func (b *bundle) tests(program, pattern string) func(context.Context, *os.File) error {
	return func(ctx context.Context, log *os.File) error {
		command := exec.CommandContext(ctx, b.program(program), "-test.v", "-test.run="+pattern)
		command.Dir = b.Root
		runErr := execute(command, log)
		output, err := os.ReadFile(log.Name())
		if err != nil {
			return err
		}
		count := func(verdict string) int { return bytes.Count(output, []byte("--- "+verdict+": ")) }
		result := testResult{Program: program, Pattern: pattern, Passed: count("PASS"), Failed: count("FAIL"), Skipped: count("SKIP")}
		b.report.Tests = append(b.report.Tests, result)
		if runErr == nil && result.Passed == 0 {
			return fmt.Errorf("no test that matches %q ran in %s", pattern, program)
		}
		return runErr
	}
}
