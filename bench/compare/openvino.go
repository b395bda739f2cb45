package main

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/kernels"
)

// openVINO times OpenVINO GenAI's pipeline, which samples but does not speak HTTP.
func (b *benchmark) openVINO(s shape, format kernels.Format, w bench.Workload) *contender {
	return peer("OpenVINO", b.OpenVINOFlags, func(ctx context.Context, flags string) (took timing, err error) {
		args := []string{"bench/time_openvino.py", filepath.Join(b.OpenVINODir, fmt.Sprintf("%s.%s", s.name, format))}
		flags = fmt.Sprintf("--threads %d --input-tokens %d --output-tokens %d --samples %d %s", b.Threads, w.InputTokens, w.OutputTokens, w.BestOf, flags)
		err = runScript(ctx, b.OpenVINO, append(args, strings.Fields(flags)...), &took.total, &took.prefill)
		return took, err
	})
}

// runScript reads the numbers that a Python script prints.
func runScript(ctx context.Context, python string, args []string, numbers ...any) error {
	var log bytes.Buffer
	command := exec.CommandContext(ctx, python, args...)
	command.Stderr = &log
	output, err := command.Output()
	if err == nil {
		_, err = fmt.Sscan(string(output), numbers...)
	}
	return withOutput(err, append(output, log.Bytes()...))
}
