package main

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

// formatVersion rises when a field goes or changes its meaning, but not when one is added.
const formatVersion = 1

// report is report.json. Times are in seconds, rates are for a second, and shares are from 0 to 1.
type report struct {
	FormatVersion int    `json:"format_version"`
	Version       string `json:"version"`
	// Simulated says that no time or rate in the report means anything.
	Simulated bool `json:"simulated"`
	setting        // of the baseline

	SelfTest string  `json:"self_test"` // passed, FAILED or not run
	Faults   []fault `json:"self_test_failures"`
	// CutShort says why the run ended early.
	CutShort string        `json:"cut_short,omitzero"`
	Tune     string        `json:"tune"`
	Tuned    []cuda.Choice `json:"tuned_choices"`
	// TuningFailures are the stages that had to run untuned.
	TuningFailures []string `json:"tuning_failures"`

	Stages   []stageResult    `json:"stages"`
	Hardware string           `json:"hardware"`
	Doctor   string           `json:"doctor"`
	CuBLASLt string           `json:"cublaslt"`
	Tests    []testResult     `json:"tests"`
	Serving  []*serveResult   `json:"serving"`
	Kernels  []kernelProfile  `json:"kernels"`
	Baseline []baselineResult `json:"baseline"`
}

// setting is what was measured.
type setting struct {
	Shape       string         `json:"shape"`
	Profile     string         `json:"profile,omitzero"`
	Activations string         `json:"activations,omitzero"`
	Reward      *rewardSetting `json:"reward,omitzero"`
	Workload    bench.Workload `json:"workload"`
	// FailedSelfTest says that the figures come from a GPU on which some kernel is wrong.
	FailedSelfTest bool `json:"failed_self_test"`
}

type rewardSetting struct {
	folder      string
	Shape       string `json:"shape"`
	Profile     string `json:"profile"`
	InputTokens int    `json:"input_tokens"`
}

// fault is a failed check of the self-test, and the kernels that it suspects.
type fault struct {
	Kernels string `json:"kernels"`
	Detail  string `json:"detail"`
}

const (
	statusPassed  = "passed"
	statusSkipped = "skipped"
	statusFailed  = "FAILED"
	// The end of the whole run stops one stage, and the rest are not run.
	statusStopped = "stopped"
	statusNotRun  = "not run"
)

type stageResult struct {
	Name    string  `json:"name"`
	Status  string  `json:"status"`
	Reason  string  `json:"reason,omitempty"`
	Seconds float64 `json:"seconds"`
}

// testResult counts subtests too.
type testResult struct {
	Program string `json:"program"`
	Pattern string `json:"pattern"`
	Passed  int    `json:"passed"`
	Failed  int    `json:"failed"`
	Skipped int    `json:"skipped"`
	// Failures leaves out the parents of subtests that failed.
	Failures []string `json:"failures,omitempty"`
	Restarts int      `json:"restarts"`
}

type serveResult struct {
	Name string `json:"name"`
	setting
	KVTokens     int           `json:"kv_tokens"`
	ReadySeconds float64       `json:"ready_seconds"`
	SelfTested   bool          `json:"ready_includes_self_test"`
	Tuned        bool          `json:"ready_includes_tuning"`
	Levels       []bench.Level `json:"levels"`
}

type kernelProfile struct {
	Name string `json:"name"`
	setting
	Concurrency    int           `json:"concurrency"`
	PeakBytes      float64       `json:"peak_bytes"`
	PeakOperations float64       `json:"peak_operations"`
	Kernels        []kernelShare `json:"kernels"`
	// Tuned says that it made choices of its own, which no server before it had.
	Tuned bool `json:"tuned_further"`
}

// kernelShare is the sum of one kernel's launches.
type kernelShare struct {
	Name       string  `json:"name"`
	Launches   int     `json:"launches"`
	Seconds    float64 `json:"seconds"`
	Bytes      float64 `json:"bytes"`
	Operations float64 `json:"operations"`
	OfTime     float64 `json:"share_of_time"`
	OfPeak     float64 `json:"share_of_peak"`
	Limit      string  `json:"limit"` // which peak that is
}

type baselineResult struct {
	Software    string  `json:"software"`
	Concurrency int     `json:"concurrency"`
	Seconds     float64 `json:"seconds,omitzero"`
	Throughput  float64 `json:"throughput,omitzero"`
	OutOfMemory bool    `json:"out_of_memory,omitzero"`
}

// simulated says whether this program, and so the whole bundle, is linked with the simulator.
func simulated() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.ContainsFunc(info.Settings, func(s debug.BuildSetting) bool {
		return s.Key == "-tags" && slices.Contains(strings.Split(s.Value, ","), "sim")
	})
}

// problems lists whatever makes the run a failure.
func (r *report) problems() (problems []string) {
	if r.SelfTest == statusFailed {
		problems = append(problems, "the GPU FAILED its self-test")
	}
	if len(r.TuningFailures) > 0 {
		problems = append(problems, "tuning FAILED, as the log says, so these ran with --tune off: "+strings.Join(r.TuningFailures, ", "))
	}
	var failed []string
	finished := true
	for _, s := range r.Stages {
		if s.Status == statusFailed {
			failed = append(failed, s.Name)
		}
		finished = finished && s.Status != statusStopped && s.Status != statusNotRun
	}
	if len(failed) > 0 {
		problems = append(problems, "these stages FAILED: "+strings.Join(failed, ", "))
	}
	if !finished {
		problems = append(problems, "the run was CUT SHORT: "+cmp.Or(r.CutShort, "it was killed, or is still going"))
	}
	return problems
}

// markFigures flags every figure if the self-test has failed, including those measured before it did.
func (r *report) markFigures() {
	r.FailedSelfTest = r.SelfTest == statusFailed
	for _, s := range r.Serving {
		s.FailedSelfTest = r.FailedSelfTest
	}
	for i := range r.Kernels {
		r.Kernels[i].FailedSelfTest = r.FailedSelfTest
	}
}

func (r *report) save(folder string) error {
	r.markFigures()
	// A failure's reason quotes a log, which can hold any bytes.
	data, err := json.Marshal(r, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	folderErr := os.MkdirAll(folder, 0o777)
	jsonErr := os.WriteFile(filepath.Join(folder, "report.json"), append(data, '\n'), 0o666)
	textErr := os.WriteFile(filepath.Join(folder, "report.txt"), []byte(r.text()), 0o666)
	if err := cmp.Or(folderErr, jsonErr, textErr); err != nil {
		return fmt.Errorf("cannot write the report: %w; choose another folder with --out", err)
	}
	return nil
}
