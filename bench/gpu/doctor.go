package main

import (
	"context"
	"errors"
	"io"
	"os/exec"
	"regexp"
	"slices"
	"strings"
)

// device is the only GPU in use. CUDA_VISIBLE_DEVICES chooses which that is.
const device = "--device=cuda:0"

// doctor keeps what `penstock doctor` prints, and notes the self-test's verdict.
func (b *bundle) doctor(ctx context.Context, log logPart) error {
	var output strings.Builder
	command := exec.CommandContext(ctx, b.program("penstock"), "doctor", device)
	command.Stdout, log = io.MultiWriter(&output, log), log.rest()
	err := execute(command, log)
	if b.report.noteFaults(log.text()); err == nil {
		b.report.notePassedSelfTest()
	}
	b.report.Doctor = output.String()
	if _, gpu, found := strings.Cut(b.report.Doctor, "\ncuda:0: "); found && !strings.HasPrefix(gpu, statusFailed) {
		b.report.Hardware, _, _ = strings.Cut(gpu, "\n")
		b.noteCuBLASLt(b.report.Hardware)
	}
	if b.report.SelfTest == statusFailed {
		return errors.New("the GPU failed its self-test") // the report lists the faults
	}
	return err
}

// retryAfterSelfTest runs the work again if it was the first to fail the self-test, as when the stage doctor was
// left out. The second run skips the self-test.
func (b *bundle) retryAfterSelfTest(run work) work {
	return func(ctx context.Context, log logPart) error {
		known := b.report.SelfTest == statusFailed
		err := run(ctx, log)
		if known || err == nil || !faultLine.MatchString(err.Error()) {
			return err
		}
		b.report.noteFaults(err.Error())
		_ = b.doctor(ctx, log) // it fails, but lists the other faults
		return run(ctx, log)
	}
}

var faultLine = regexp.MustCompile(`failed the self-test of (.*?), and will not serve: (.*)`)

// noteFaults finds the self-test's failures in a program's output.
func (r *report) noteFaults(output string) {
	for _, match := range faultLine.FindAllStringSubmatch(output, -1) {
		r.SelfTest = statusFailed
		if !slices.ContainsFunc(r.Faults, func(f fault) bool { return f.Kernels == match[1] }) {
			r.Faults = append(r.Faults, fault{Kernels: match[1], Detail: match[2]})
		}
	}
}

func (r *report) notePassedSelfTest() {
	if r.SelfTest != statusFailed { // a race need not show every time
		r.SelfTest = statusPassed
	}
}
