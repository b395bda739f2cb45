package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
)

// exitUnavailable is how baseline.py says that it can't run here.
const exitUnavailable = 3

func (b *bundle) baseline(ctx context.Context, log logPart) error {
	python, err := exec.LookPath(b.Python)
	if err != nil {
		return skipped{fmt.Errorf("there is no %s; name a Python that has transformers with --python", b.Python)}
	}
	args := []string{filepath.Join(b.Root, "baseline.py"), b.shapeFolder(b.Shape),
		fmt.Sprint("--input-tokens=", b.InputTokens), fmt.Sprint("--output-tokens=", b.OutputTokens), fmt.Sprint("--best-of=", b.BestOf)}
	for _, concurrency := range b.Concurrency {
		args = append(args, fmt.Sprint("--concurrency=", concurrency))
	}
	if b.report.Simulated {
		args = append(args, "--device=cpu")
	}
	command := exec.CommandContext(ctx, python, args...)
	command.Env = b.hostEnvironment // PyTorch must find its own libraries
	b.report.Baseline, err = collect[baselineResult](command, log)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == exitUnavailable {
		return skipped{errors.New(log.lastLines())}
	}
	return err
}
