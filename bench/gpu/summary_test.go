package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// fullReport has every stage's figures at so many concurrencies.
func fullReport(levels int) *report {
	b := bundle{Shape: "mistral-nemo-12b", RewardShape: "llama-3.1-8b-reward", FloodShape: "gpt-oss-120b", InputTokens: 1400, OutputTokens: 70, BestOf: 7}
	r := &report{SelfTest: statusPassed, setting: b.chat(0).setting(), Hardware: strings.Repeat("h", 110)}
	for _, s := range b.stages() {
		r.Stages = append(r.Stages, stageResult{Name: s.name, Status: statusPassed})
		kind, name, _ := strings.Cut(s.name, "-")
		served := &serveResult{Name: name, setting: r.setting, Tuned: true}
		if kind == "ranked" || name == "flood" {
			served.setting = b.rankedTurns().setting()
		}
		for i := range levels {
			served.Levels = append(served.Levels, bench.Level{Concurrency: i + 1, Latency: &bench.Latency{}})
			if k := (kernelShare{Name: "linear_int4_int8_128x128", OfTime: 0.3, OfPeak: 0.9}); kind == "kernels" {
				r.Kernels = append(r.Kernels, kernelProfile{Name: name, Concurrency: i + 1, Kernels: []kernelShare{k, k, k, k}})
			}
		}
		if kind == "serve" || kind == "ranked" {
			r.Serving = append(r.Serving, served)
		}
	}
	return r
}

func TestTheUsualSummaryIsWhole(t *testing.T) {
	r := fullReport(2)
	if summary := r.summary(); strings.Contains(summary, "(more above)") || !strings.HasSuffix(r.text(), summary) || !strings.HasSuffix(summary, "no failures.\n") {
		t.Errorf("got:\n%s", r.text())
	}
}

func TestTheWorstSummaryFits(t *testing.T) {
	r, long := fullReport(100), strings.Repeat("é\n", 5000)
	r.Version, r.Hardware, r.Shape, r.Simulated = long, long, long, true
	for i := range r.Stages {
		r.Stages[i].Status, r.Stages[i].Reason = statusFailed, long
	}
	r.Stages[1].Status = statusStopped
	for i := range 200 {
		r.noteFaults(fmt.Sprintf("failed the self-test of kernel_%d, and will not serve: %s", i, long))
	}
	r.markFigures()
	summary := r.summary()
	if len(summary) > 10000 {
		t.Errorf("it has %d bytes", len(summary))
	}
	testutil.Contains(t, summary, simulatorWarning, selfTestWarning, selfTestCaveat, "requests/s", "kernel_0\n", "  transformers     FAILED", "CUT SHORT")
	testutil.Contains(t, r.text(), "kernel_199 failed")
}
