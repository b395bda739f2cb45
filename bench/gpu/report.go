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
)

// report is report.json. Times are in seconds, rates are for a second, and shares are from 0 to 1.
type report struct {
	Version string `json:"version"`
	// Simulated says that no time or rate in the report means anything.
	Simulated bool `json:"simulated"`
	setting        // of the baseline

	Stages   []stageResult    `json:"stages"`
	Doctor   string           `json:"doctor"`
	CuBLASLt string           `json:"cublaslt"`
	Tests    []testResult     `json:"tests"`
	Serving  []*serveResult   `json:"serving"`
	Kernels  []kernelProfile  `json:"kernels"`
	Baseline []baselineResult `json:"baseline"`
}

// setting is what was measured.
type setting struct {
	Shape    string         `json:"shape"`
	Workload bench.Workload `json:"workload"`
}

const (
	statusPassed  = "passed"
	statusSkipped = "skipped"
	statusFailed  = "FAILED"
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
}

type serveResult struct {
	Name string `json:"name"`
	setting
	KVTokens     int           `json:"kv_tokens"`
	ReadySeconds float64       `json:"ready_seconds"`
	Levels       []bench.Level `json:"levels"`
}

type kernelProfile struct {
	Name string `json:"name"`
	setting
	Concurrency    int           `json:"concurrency"`
	PeakBytes      float64       `json:"peak_bytes"`
	PeakOperations float64       `json:"peak_operations"`
	Kernels        []kernelShare `json:"kernels"`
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

func (r *report) failure() error {
	var names []string
	for _, s := range r.Stages {
		if s.Status == statusFailed {
			names = append(names, s.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("these stages failed: %s", strings.Join(names, ", "))
}

func (r *report) save(folder string) error {
	// A failure's reason quotes a log, which can hold any bytes.
	data, err := json.Marshal(r, jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return err
	}
	err = cmp.Or(os.MkdirAll(folder, 0o777),
		os.WriteFile(filepath.Join(folder, "report.json"), append(data, '\n'), 0o666),
		os.WriteFile(filepath.Join(folder, "report.txt"), []byte(r.text()), 0o666))
	if err != nil {
		return fmt.Errorf("cannot write the report: %w; choose another folder with --out", err)
	}
	return nil
}
