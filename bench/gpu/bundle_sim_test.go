//go:build cuda && sim

package main

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// unpackBundle builds the bundle with the simulator, away from the checkout, and gives its script.
func unpackBundle(t *testing.T) string {
	folder := t.TempDir()
	older := filepath.Join(folder, "penstock-gpu-bundle-older.tar.xz")
	if err := os.WriteFile(older, nil, 0o666); err != nil {
		t.Fatal(err)
	}
	pack := exec.CommandContext(t.Context(), "bash", "-ec", `tar -C "$0" -xJf "$(bash bench/gpu/pack.sh test "$0" cuda,sim)"`, folder)
	pack.Dir = "../.."
	if output, err := pack.CombinedOutput(); err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	if _, err := os.Stat(older); err == nil {
		t.Error("an older bundle was kept")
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
		"--reward-shape=toy-reward", "--reward-tokens=24",
		"--flood-shape=toy-experts", "--flood-clients=10", "--flood-input-tokens=20", "--flood-output-tokens=4",
		"--kernel-tests=^TestConformance$/embed", "--model-tests=^TestCUDAMXFP4", "--width-tests=^TestSlowRealWidths$/norm",
		"--engine-tests=^TestCUDASchedulingChangesOnlyRounding$/^gpt2$")
	command.Args, command.Dir = append(command.Args, flags...), t.TempDir()
	out, temporary := filepath.Join(command.Dir, "out"), t.TempDir()
	command.Env = append(settings, "PATH=/usr/bin:/bin", "OUT="+out, "TMPDIR="+temporary)
	output, err := command.CombinedOutput()
	t.Logf("%v:\n%s", err, output)
	fixture.ReadJSON(t, filepath.Join(out, "report.json"), &r)
	saved, err := os.ReadFile(filepath.Join(out, "report.txt"))
	if err != nil {
		t.Fatal(err)
	}
	if !strings.HasSuffix(string(output), r.summary()) || !strings.HasSuffix(string(saved), r.summary()) || r.FormatVersion != formatVersion {
		t.Errorf("want the summary last, and a format version: %+v", r)
	}
	files, _ := os.ReadDir(out)
	if left, _ := os.ReadDir(temporary); len(files) != 3 || len(left) > 0 {
		t.Errorf("it wrote %v, and left %v behind", files, left)
	}
	return r, string(saved), command.ProcessState.ExitCode()
}

func wantEnd(t *testing.T, r report, status, wantStatus int, wantStages string) {
	t.Helper()
	if status != wantStatus || statuses(r) != wantStages {
		t.Fatalf("it exited with %d, and reported %+v; want %d, and %s", status, r.Stages, wantStatus, wantStages)
	}
}

func TestCUDABundle(t *testing.T) {
	script := unpackBundle(t)
	t.Run("on the simulator", func(t *testing.T) {
		t.Parallel()
		r, text, status := runBundle(t, script, nil)
		wantEnd(t, r, status, 0, strings.Repeat("passed ", 17)+"skipped")
		testutil.Contains(t, text, simulatorWarning, "self-test    passed", "the simulator's stand-in", "no absent-python", "engine.test",
			"serve, bf16: ready in", "serve, int8: ready in", "serve, fp8: ready in", "serve, int4: ready in", "with the self-test, and without tuning",
			"Kernels, bf16 at concurrency 1", "Kernels, int8 at concurrency 3", "add_norm", "ranked by toy-reward (fp8) on up to 24 tokens",
			"serve, flood: ready in", "toy-experts with random weights; 20 tokens in, 1 × 4 out", "streamed: ", "Kernels, flood at concurrency 10")
		if !r.Simulated || r.SelfTest != statusPassed || strings.Contains(text, "FAILED") {
			t.Errorf("got %+v", r)
		}
		wantServing(t, r.Serving)
		wantKernels(t, r.Kernels)
	})
	t.Run("with tuning", func(t *testing.T) {
		t.Parallel()
		r, text, status := runBundle(t, script, nil, "--stages=serve-int4,kernels-int4", "--tune=auto", "--concurrency=1")
		wantEnd(t, r, status, 0, "passed passed")
		testutil.Contains(t, text, "with the self-test, and with tuning", "The tuner's choices", " 8 rows  linear_int4_")
	})
	t.Run("with a wrong kernel", func(t *testing.T) {
		t.Parallel()
		// Only the flood's model uses it, and so gets logits that are not numbers.
		r, text, status := runBundle(t, script, []string{"PTXSIM_BREAK_KERNEL=route"}, "--stages=doctor,serve-fp8,kernels-fp8,serve-flood,serve-int8")
		wantEnd(t, r, status, 1, "FAILED passed passed FAILED passed")
		testutil.Contains(t, r.Doctor, "self-test    FAILED", " TFLOPS")
		testutil.Contains(t, r.summary(), selfTestWarning, selfTestCaveat, "route")
		testutil.Contains(t, text, "tokens"+selfTestCaveat, "TFLOPS"+selfTestCaveat, "without the self-test")
		if len(r.Faults) == 0 || !strings.Contains(r.Faults[0].Kernels, "route") || !r.FailedSelfTest ||
			!r.Serving[0].FailedSelfTest || !r.Kernels[0].FailedSelfTest || r.Serving[0].Levels[1].Throughput <= 0 {
			t.Errorf("got %+v", r)
		}
	})
	t.Run("with an illegal address", func(t *testing.T) {
		t.Parallel()
		r, _, status := runBundle(t, script, []string{"PTXSIM_STRAY_WRITE_KERNEL=add_norm"},
			"--stages=conformance", "--kernel-tests=^TestConformance$/^(embed|norm|step)|^TestPlaceholders")
		wantEnd(t, r, status, 1, "FAILED")
		tests := r.Tests[0]
		if tests.Restarts < 2 || tests.Restarts != len(tests.Failures) || tests.Passed == 0 ||
			slices.ContainsFunc(tests.Failures, func(name string) bool { return !strings.HasPrefix(name, "TestConformance/norm") }) {
			t.Errorf("want a restart after each check of the norm, and no other failure: %+v", tests)
		}
	})
	t.Run("on an unsuited GPU", func(t *testing.T) {
		t.Parallel()
		r, text, status := runBundle(t, script, nil, "--stages=serve-flood,kernels-flood", "--flood-shape=gpt-oss-120b")
		wantEnd(t, r, status, 0, "skipped skipped")
		testutil.Contains(t, text, "too small for the weights of gpt-oss-120b: they need 6", "MB free; name a smaller")
	})
	t.Run("with unsuited activations", func(t *testing.T) {
		t.Parallel()
		r, text, status := runBundle(t, script, nil, "--stages=serve-bf16", "--activations=fp8")
		wantEnd(t, r, status, 0, "skipped")
		testutil.Contains(t, text, "--activations fp8 can't be used with unquantized weights")
	})
	t.Run("without a GPU", func(t *testing.T) {
		t.Parallel()
		r, _, status := runBundle(t, script, []string{"PTXSIM_DEVICES=0"})
		// The backend's own tests set up their own simulated machine.
		wantEnd(t, r, status, 1, strings.Repeat("FAILED ", 6)+"passed FAILED FAILED passed "+strings.Repeat("FAILED ", 7)+"skipped")
		testutil.Contains(t, r.Stages[0].Reason, "the driver finds no device")
	})
	t.Run("out of time", func(t *testing.T) {
		t.Parallel()
		r, _, status := runBundle(t, script, nil, "--time-limit=1ns", "--stages=doctor,ranked-turns")
		wantEnd(t, r, status, 1, "not run not run")
		testutil.Contains(t, r.summary(), "CUT SHORT: it reached its --time-limit")
	})
}

func wantServing(t *testing.T, results []*serveResult) {
	for _, s := range results {
		l := s.Levels[len(s.Levels)-1]
		var right bool
		switch s.Name {
		case "flood":
			right = l.Concurrency == 10 && l.Streaming != nil && l.OutputTokens == 10*4
		case "ranked-turns":
			right = l.Concurrency == 3 && l.OutputTokens == 12*3 && s.Workload.Ranked && s.Workload.Ongoing && s.Profile == "int4"
		case "int4-bf16":
			right = l.Samples == 3 && s.Activations == "bf16"
		default:
			right = len(s.Levels) == 2 && l.Concurrency == 3 && l.InputTokens == 6*20 && l.OutputTokens == 6*3 && s.Activations == "auto"
		}
		if !right || l.Throughput <= 0 || s.ReadySeconds <= 0 || s.KVTokens == 0 {
			t.Errorf("got %+v", s)
		}
	}
}

func wantKernels(t *testing.T, profiles []kernelProfile) {
	if len(profiles) != 10 {
		t.Fatalf("got %d profiles, want one for each trial and concurrency", len(profiles))
	}
	for _, p := range profiles {
		total, multiplies, matmuls := 0.0, false, "linear_"+p.Name
		if p.Name == "flood" {
			matmuls = "experts_mxfp4"
		}
		for _, k := range p.Kernels {
			total += k.OfTime
			multiplies = multiplies || strings.HasPrefix(k.Name, matmuls) && k.Operations > 0 && k.OfPeak > 0
		}
		if !(math.Abs(total-1) <= 1e-9) || !multiplies {
			t.Errorf("want shares of the time that add up to 1, and matmuls in its format: %+v", p)
		}
	}
}
