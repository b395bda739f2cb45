//go:build cuda && sim

package main

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/fixture"
)

// unpackBundle builds the bundle with the simulator, away from the checkout, and gives its script.
func unpackBundle(t *testing.T) string {
	folder := t.TempDir()
	pack := exec.CommandContext(t.Context(), "bash", "-ec", `tar -C "$0" -xJf "$(bash bench/gpu/pack.sh test "$0" -tags cuda,sim)"`, folder)
	pack.Dir = "../.."
	if output, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	scripts, _ := filepath.Glob(filepath.Join(folder, "penstock-gpu-bundle-*", "run.sh"))
	if len(scripts) != 1 {
		t.Fatalf("the bundle's scripts are %v", scripts)
	}
	return scripts[0]
}

// runBundle runs a toy workload and a few tests, since make test runs them all anyway.
func runBundle(t *testing.T, script string, settings []string, flags ...string) (r report, text string, status int) {
	command := exec.CommandContext(t.Context(), script, "--time-limit=2h", "--python=absent-python",
		"--shape=toy", "--concurrency=1,3", "--rounds=2", "--input-tokens=20", "--output-tokens=3", "--best-of=2",
		"--flood-shape=toy-experts", "--flood-clients=10", "--flood-input-tokens=20", "--flood-output-tokens=4",
		"--kernel-tests=^TestConformance$/embed", "--model-tests=^TestCUDAMXFP4",
		"--engine-tests=^TestCUDASchedulingChangesOnlyRounding$/^gpt2$")
	command.Args, command.Dir = append(command.Args, flags...), t.TempDir()
	out := filepath.Join(command.Dir, "out")
	command.Env = append(settings, "PATH=/usr/bin:/bin", "OUT="+out)
	output, err := command.CombinedOutput()
	t.Logf("%v:\n%s", err, output)
	fixture.ReadJSON(t, filepath.Join(out, "report.json"), &r)
	saved, err := os.ReadFile(filepath.Join(out, "report.txt"))
	if err != nil {
		t.Fatal(err)
	}
	return r, string(saved), command.ProcessState.ExitCode()
}

func statuses(r report) string {
	var all []string
	for _, s := range r.Stages {
		all = append(all, s.Status)
	}
	return strings.Join(all, " ")
}

func TestCUDABundle(t *testing.T) {
	script := unpackBundle(t)
	t.Run("on the simulator", func(t *testing.T) {
		r, text, status := runBundle(t, script, nil)
		if status != 0 || !r.Simulated || statuses(r) != strings.Repeat("passed ", 14)+"skipped" {
			t.Fatalf("it exited with %d, and reported %+v", status, r)
		}
		wantText(t, text, simulatorWarning, "self-test    passed", "the simulator's stand-in", "no absent-python", "engine.test",
			"serve, bf16: ready in", "serve, int8: ready in", "serve, fp8: ready in", "serve, int4: ready in",
			"Kernels, bf16 at concurrency 1", "Kernels, int8 at concurrency 3", "add_norm",
			"serve, flood: ready in", "toy-experts with random weights; 20 tokens in, 1 × 4 out", "streamed: ", "Kernels, flood at concurrency 10")
		wantServing(t, r.Serving)
		wantKernels(t, r.Kernels)
	})
	t.Run("on too small a GPU", func(t *testing.T) {
		r, text, status := runBundle(t, script, nil, "--stages=serve-flood,kernels-flood", "--flood-shape=gpt-oss-120b")
		if status != 0 || statuses(r) != "skipped skipped" {
			t.Fatalf("it exited with %d, and reported %+v", status, r.Stages)
		}
		wantText(t, text, "too small for the weights of gpt-oss-120b: they need 6", "MB free; name a smaller")
	})
	t.Run("without a GPU", func(t *testing.T) {
		r, _, status := runBundle(t, script, []string{"PTXSIM_DEVICES=0"})
		// The backend's own tests set up their own simulated machine.
		if status != 1 || statuses(r) != "FAILED passed "+strings.Repeat("FAILED ", 12)+"skipped" {
			t.Fatalf("it exited with %d, and reported %+v", status, r.Stages)
		}
		wantText(t, r.Stages[0].Reason, "the driver finds no device")
	})
}

func wantServing(t *testing.T, results []*serveResult) {
	if l := results[4].Levels[0]; l.Concurrency != 10 || l.Streaming == nil || l.OutputTokens != 10*4 || results[4].KVTokens == 0 {
		t.Errorf("the flood: got %+v", l)
	}
	for _, s := range results[:4] {
		if s.ReadySeconds <= 0 || len(s.Levels) != 2 {
			t.Fatalf("got %+v", s)
		}
		if l := s.Levels[1]; l.Concurrency != 3 || l.Throughput <= 0 || l.InputTokens != 6*20 || l.OutputTokens != 6*3 {
			t.Errorf("%s: got %+v", s.Name, l)
		}
	}
}

func wantKernels(t *testing.T, profiles []kernelProfile) {
	if len(profiles) != 10 {
		t.Fatalf("got %d profiles, want one for each trial and concurrency", len(profiles))
	}
	for _, p := range profiles {
		total, multiplies, products := 0.0, false, "linear_"+p.Name
		if p.Name == "flood" {
			products = "experts_mxfp4"
		}
		for _, k := range p.Kernels {
			total += k.OfTime
			multiplies = multiplies || strings.HasPrefix(k.Name, products) && k.Operations > 0 && k.OfPeak > 0
		}
		if math.Abs(total-1) > 1e-9 || !multiplies {
			t.Errorf("want shares of the time that add up to 1, and products in its format: %+v", p)
		}
	}
}
