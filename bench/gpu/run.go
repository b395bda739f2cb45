package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"
)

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
