package main

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels/cuda"
)

func newLog(t *testing.T) logPart {
	log, err := createLog(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { log.Close() })
	return log
}

func shell(script string) work {
	return func(ctx context.Context, log logPart) error {
		return execute(exec.CommandContext(ctx, "sh", "-c", script), log)
	}
}

// withProgram is a bundle whose one program is a shell script.
func withProgram(t *testing.T, name, script string) *bundle {
	b := &bundle{Root: t.TempDir(), Out: t.TempDir(), TimeLimit: time.Hour, end: time.Now().Add(time.Hour)}
	if err := os.Mkdir(filepath.Join(b.Root, "bin"), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(b.program(name), []byte("#!/bin/sh\n"+script), 0o777); err != nil {
		t.Fatal(err)
	}
	return b
}

func TestStagesEndAndSayWhy(t *testing.T) {
	log := newLog(t)
	hung := stage{name: "shell", run: shell("sleep 3600 & wait")}.attempt(t.Context(), 50*time.Millisecond, log)
	testutil.Contains(t, hung.Status+hung.Reason, statusFailed, "ran past its limit", "--stages shell")
	for _, cause := range []string{"the first cause", "the second"} {
		failed := stage{name: "shell", run: shell("echo " + cause + " >&2; echo goroutine 1; seq 20; exit 2")}.attempt(t.Context(), time.Hour, log)
		if failed.Status != statusFailed || failed.Reason != "sh: exit status 2\n"+cause {
			t.Errorf("got %+v", failed)
		}
	}
	testutil.Contains(t, log.text(), "######## shell\nthe first cause", "######## shell\nthe second")
}

func TestAllowance(t *testing.T) {
	const s = time.Second
	stages := []stage{{seconds: 40}, {seconds: 120}}
	for left, want := range map[time.Duration][2]time.Duration{320 * s: {80 * s, 160 * s}, 100 * s: {40 * s, 80 * s}, 20 * s: {20 * s, 80 * s}} {
		if aim, limit := allowance(left, stages); [2]time.Duration{aim, limit} != want {
			t.Errorf("with %v left, it aims at %v within %v; want %v", left, aim, limit, want)
		}
	}
	all := (&bundle{}).stages()
	if _, limit := allowance(570*s, all); all[0].name != "doctor" || limit != time.Minute {
		t.Errorf("%s is allowed %v", all[0].name, limit)
	}
}

func TestAnInterruptedRunNamesWhatIsMissing(t *testing.T) {
	b := withProgram(t, "penstock", "")
	ctx, interrupt := context.WithCancel(t.Context())
	stages := []stage{
		{"first", 1, shell("true")},
		{"second", 1, func(context.Context, logPart) error { interrupt(); return ctx.Err() }},
		{"third", 1, shell("true")},
	}
	b.report.Stages = []stageResult{2: {Name: "third", Status: statusNotRun}}
	b.runStages(ctx, stages, newLog(t))
	if got := statuses(b.report); got != "passed stopped not run" {
		t.Errorf("got %s", got)
	}
	testutil.Contains(t, b.report.summary(), "Result: the run was CUT SHORT: context canceled.")
}

func statuses(r report) string {
	var all []string
	for _, s := range r.Stages {
		all = append(all, s.Status)
	}
	return strings.Join(all, " ")
}

func TestAFaultThatAServerFindsSendsForDoctor(t *testing.T) {
	const fault = "cuda:0 (L40S) failed the self-test of %s, and will not serve: it is wrong\\n"
	b := withProgram(t, "penstock", "printf '"+fault+"' embed 'route, sample'; exit 1")
	var verdicts []string
	err := b.retryAfterSelfTest(func(ctx context.Context, log logPart) error {
		if verdicts = append(verdicts, b.report.SelfTest); b.report.SelfTest == statusFailed {
			return nil
		}
		return shell("printf '"+fault+"' embed; exit 1")(ctx, log)
	})(t.Context(), newLog(t))
	if err != nil || !slices.Equal(verdicts, []string{"", statusFailed}) {
		t.Errorf("got %v after tries with the verdicts %q", err, verdicts)
	}
	if got := b.report.Faults; len(got) != 2 || got[0].Kernels != "embed" || got[1].Kernels != "route, sample" || got[1].Detail != "it is wrong" {
		t.Errorf("the faults are %+v", got)
	}
}

func TestTheTunersChoicesAreReported(t *testing.T) {
	t.Setenv("HF_HOME", "/elsewhere")
	t.Setenv("TMPDIR", t.TempDir())
	b := withProgram(t, "penstock", "")
	if err := b.useScratchCache(); err != nil {
		t.Fatal(err)
	}
	b.report.Stages = make([]stageResult, 1)
	tune := shell(`mkdir "$HF_HOME/penstock"; cd "$HF_HOME/penstock"; touch a.json.lock
echo '{"choices": [{"product": "9x9", "rows": 8, "method": "a wide tile", "microseconds": 2, "untuned_microseconds": 3}]}' >a.json`)
	b.runStages(t.Context(), []stage{{"first", 1, tune}}, newLog(t))
	testutil.Contains(t, b.report.text(), "The tuner's choices\n  9x9\n       8 rows  a wide tile, 2.0 µs (untuned 3.0)\n")
}

func TestAStageWhoseTuningFailsRunsUntuned(t *testing.T) {
	b := withProgram(t, "penstock", "")
	b.Tune = "auto"
	err := b.retryUntuned("serve-fp8", func(ctx context.Context, log logPart) error {
		return shell(`[ `+b.Tune+` = off ] || { echo "penstock: tuning cuda:0: a crash; `+cuda.TuningRemedy+`"; exit 1; }`)(ctx, log)
	})(t.Context(), newLog(t))
	if err != nil || b.Tune != "auto" {
		t.Errorf("got %v, and later stages have --tune %s", err, b.Tune)
	}
	testutil.Contains(t, b.report.summary(), "tuning FAILED", "--tune off: serve-fp8")
}

func TestACrashWithNoVerdictIsBlamedAndPassed(t *testing.T) {
	b := withProgram(t, "some.test", `
echo "=== RUN   TestA"
case "$3" in
-test.skip=) printf '=== RUN   TestA/x\n--- PASS: TestA/x (0s)\n=== RUN   TestA/y(1)\nSIGSEGV\n'; exit 2;;
'-test.skip=^TestA$/^x$|^TestA$/^y\(1\)$') printf '=== RUN   TestA/z\n--- SKIP: TestA/z (0s)\n--- PASS: TestA (0s)\nPASS\n';;
esac`)
	err := b.tests("some.test", ".")(t.Context(), newLog(t))
	want := testResult{Program: "some.test", Pattern: ".", Passed: 1, Failed: 2, Skipped: 1, Failures: []string{"TestA/y(1)"}, Restarts: 1}
	if err == nil || !reflect.DeepEqual(b.report.Tests, []testResult{want}) {
		t.Errorf("got %+v, %v", b.report.Tests, err)
	}
}
