package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/kernels"
)

// stage is one part of the run. It does its work in another process, so that neither a crash nor a
// kernel that hangs can stop the stages after it.
type stage struct {
	name string
	// seconds is what it should need on an L40S, or for the flood on an H100, with any tuning and warm-up.
	seconds int
	run     work
}

type work func(ctx context.Context, log logPart) error

// skipped is the error of a stage that this host cannot run.
type skipped struct{ error }

// stages has the most valuable first, for a run that is cut short.
func (b *bundle) stages() []stage {
	timed := func(name string, seconds int, run work) stage {
		return stage{name, seconds, b.retryAfterSelfTest(b.retryUntuned(name, run))}
	}
	serve := func(t trial, seconds int) stage { return timed("serve-"+t.name, seconds, b.serve(t)) }
	profile := func(t trial, seconds int) stage { return timed("kernels-"+t.name, seconds, b.profileKernels(t)) }
	fp8, int4, bf16, w8 := b.chat(kernels.FP8), b.chat(kernels.Int4), b.chat(kernels.AsStored), b.chat(kernels.Int8)
	return []stage{
		{"doctor", 10, b.doctor},
		timed("ranked-turns", 75, b.serve(b.rankedTurns())),
		serve(fp8, 60), serve(int4, 50),
		profile(fp8, 15), profile(int4, 15),
		{"conformance", 45, b.tests("cuda.test", b.KernelTests, "^TestSlow")},
		{"fixtures", 10, b.tests("model.test", b.ModelTests)},
		{"engine", 15, b.tests("engine.test", b.EngineTests)},
		{"real-widths", 60, b.tests("cuda.test", b.WidthTests)},
		serve(bf16, 50), serve(b.flood(), 65), serve(b.int4InBF16(), 40), serve(w8, 45),
		profile(bf16, 15), profile(b.floodKernels(), 35), profile(w8, 15),
		{"transformers", 40, b.baseline},
	}
}

func (b *bundle) chosenStages() ([]stage, error) {
	stages := b.stages()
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

// minLimit allows for a cold disk, from which cuBLASLt alone can take most of a minute to load.
const minLimit = time.Minute

// allowance gives the time that the first stage should aim at, and the limit at which it has failed.
// Spare time is shared out. A shortage falls on the last stages, which matter least.
func allowance(left time.Duration, stages []stage) (aim, limit time.Duration) {
	total := 0
	for _, s := range stages {
		total += s.seconds
	}
	aim = max(left/time.Duration(total), time.Second) * time.Duration(stages[0].seconds)
	return min(aim, left), max(2*aim, minLimit)
}

// attempt runs the stage within its own limit. whole is the context of the whole run.
func (s stage) attempt(whole context.Context, limit time.Duration, log logPart) stageResult {
	ctx, cancel := context.WithTimeoutCause(whole, limit,
		fmt.Errorf("it ran past its limit of %v; run it alone with --stages %s, or raise --time-limit", limit.Round(time.Second), s.name))
	defer cancel()
	fmt.Fprintf(log, "\n######## %s\n", s.name)
	start := time.Now()
	err := s.run(ctx, log.rest())
	result := stageResult{Name: s.name, Status: statusPassed, Seconds: time.Since(start).Seconds()}
	switch _, isSkip := errors.AsType[skipped](err); {
	case err == nil:
	case whole.Err() != nil:
		result.Status = statusStopped
	case ctx.Err() != nil:
		result.Status, result.Reason = statusFailed, context.Cause(ctx).Error()
	case isSkip:
		result.Status, result.Reason = statusSkipped, strings.TrimSpace(err.Error())
	default:
		result.Status, result.Reason = statusFailed, strings.TrimSpace(err.Error())
	}
	return result
}

// errReported is a failure that the summary has explained. It is not printed, so that the summary ends the output.
var errReported = errors.New("see the summary")

func (b *bundle) run(ctx context.Context) error {
	b.end = time.Now().Add(b.TimeLimit)
	stages, err := b.chosenStages()
	if err != nil {
		return err
	}
	b.report = report{
		FormatVersion: formatVersion, Version: version, Simulated: simulated(), Tune: b.Tune, SelfTest: statusNotRun,
		setting: setting{Shape: filepath.Base(b.Shape), Workload: b.workload()},
	}
	for _, s := range stages {
		b.report.Stages = append(b.report.Stages, stageResult{Name: s.name, Status: statusNotRun})
	}
	if err := b.report.save(b.Out); err != nil {
		return err
	}
	log, err := createLog(b.Out)
	if err != nil {
		return err
	}
	defer log.Close()
	b.hostEnvironment = os.Environ()
	if b.cublasLts, err = exposeCuBLASLt(ctx, b.Python); err != nil {
		return err
	}
	if err := b.useScratchCache(); err != nil {
		return err
	}
	defer os.RemoveAll(b.scratch)

	b.runStages(ctx, stages, log)
	err = b.report.save(b.Out)
	fmt.Printf("\nreport.txt, report.json and %s are in %s\n\n%s", logName, b.Out, b.report.text())
	if len(b.report.problems()) > 0 {
		return cmp.Or(err, errReported)
	}
	return err
}

// runStages saves the report after each, so that a run which is killed leaves what it has.
func (b *bundle) runStages(ctx context.Context, stages []stage, log logPart) {
	ctx, cancel := context.WithDeadlineCause(ctx, b.end, fmt.Errorf("it reached its --time-limit of %v", b.TimeLimit))
	defer cancel()
	for i := 0; i < len(stages) && ctx.Err() == nil; i++ {
		left := time.Until(b.end)
		aim, limit := allowance(left, stages[i:])
		b.due = time.Now().Add(aim)
		fmt.Fprintf(os.Stderr, "%s (up to %v): ", stages[i].name, min(limit, left).Round(time.Second))
		b.report.Stages[i] = stages[i].attempt(ctx, limit, log)
		fmt.Fprintln(os.Stderr, b.report.Stages[i].Status)
		b.report.Tuned = keptChoices()
		_ = b.report.save(b.Out) // run saves it once more, and reports that error after printing the figures
	}
	if ctx.Err() != nil {
		b.report.CutShort = context.Cause(ctx).Error()
	}
}
