package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

// stage is one part of the run. It does its work in another process, so that neither a crash nor a
// kernel that hangs can stop the stages after it.
type stage struct {
	name string
	// weight is its claim on the time that is left.
	weight int
	run    func(ctx context.Context, log *os.File) error
}

// skipped is the error of a stage that this host lacks the means for.
type skipped struct{ error }

func (b *bundle) chosenStages() ([]stage, error) {
	stages := []stage{
		{"doctor", 2, b.doctor},
		{"conformance", 5, b.tests("cuda.test", b.KernelTests)},
		{"fixtures", 2, b.tests("model.test", b.ModelTests)},
		{"engine", 2, b.tests("engine.test", b.EngineTests)},
	}
	for _, t := range b.chatTrials() {
		stages = append(stages, stage{"serve-" + t.name, 3, b.serve(t)}, stage{"kernels-" + t.name, 2, b.profileKernels(t)})
	}
	stages = append(stages,
		stage{"serve-flood", 5, b.serve(b.flood())}, stage{"kernels-flood", 3, b.profileKernels(b.floodKernels())},
		stage{"transformers", 3, b.baseline})
	var names []string
	for _, s := range stages {
		names = append(names, s.name)
	}
	for _, name := range b.Stages {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("--stages: there is no stage %q, only %s", name, strings.Join(names, ", "))
		}
	}
	return slices.DeleteFunc(stages, func(s stage) bool { return len(b.Stages) > 0 && !slices.Contains(b.Stages, s.name) }), nil
}

// timeShare is the limit of the first stage. What it leaves unused goes to those after it.
func timeShare(left time.Duration, stages []stage) time.Duration {
	total := 0
	for _, s := range stages {
		total += s.weight
	}
	return left / time.Duration(total) * time.Duration(stages[0].weight)
}

func (s stage) attempt(ctx context.Context, limit time.Duration, folder string) stageResult {
	ctx, cancel := context.WithTimeoutCause(ctx, limit,
		fmt.Errorf("it ran past its limit of %v; run it alone with --stages %s, or raise --time-limit", limit.Round(time.Second), s.name))
	defer cancel()
	start := time.Now()
	log, err := os.Create(filepath.Join(folder, s.name+".log"))
	if err == nil {
		defer log.Close()
		err = s.run(ctx, log)
	}
	result := stageResult{Name: s.name, Status: statusPassed, Seconds: time.Since(start).Seconds()}
	if err == nil {
		return result
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	result.Status, result.Reason = statusFailed, strings.TrimSpace(err.Error())
	if _, isSkip := errors.AsType[skipped](err); isSkip {
		result.Status = statusSkipped
	}
	return result
}

// execute runs a program, with the log as the outputs that it hasn't been given.
func execute(command *exec.Cmd, log *os.File) error {
	command.Stderr = log
	if command.Stdout == nil {
		command.Stdout = log
	}
	// A process group lets a time limit end the program's children too.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGKILL) }
	command.WaitDelay = time.Second
	if err := command.Run(); err != nil {
		return fmt.Errorf("%s: %w\n%s", filepath.Base(command.Path), err, lastLines(log))
	}
	return nil
}

// lastLines leaves out a stack trace, which would hide the message before it.
func lastLines(log *os.File) string {
	const most = 6
	content, _ := os.ReadFile(log.Name()) // the failure matters more than its details
	text, _, _ := strings.Cut(string(content), "\ngoroutine ")
	lines := slices.Collect(strings.Lines(text))
	if len(lines) <= most {
		return text
	}
	return strings.Join(lines[len(lines)-most:], "") + "(the rest is in " + filepath.Base(log.Name()) + ")"
}
