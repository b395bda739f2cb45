//go:build cuda && sim

package cuda

import (
	"bytes"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

// scriptedClock gives each method a millisecond, unless times has its name. Every measurement advances it by tick.
type scriptedClock struct {
	times    map[string]time.Duration
	tick     time.Duration
	measured []string
}

func (c *scriptedClock) now() time.Time {
	return time.Time{}.Add(time.Duration(len(c.measured)) * c.tick)
}

func (c *scriptedClock) measure(_ problem, how method, queue func() error) (time.Duration, error) {
	c.measured = append(c.measured, how.String())
	if elapsed, found := c.times[how.String()]; found {
		return elapsed, queue()
	}
	return time.Millisecond, queue()
}

// tuned is a start of a model of one matmul.
type tuned struct {
	*backend
	script        *scriptedClock
	log, progress strings.Builder
	rows          int
	in, out       kernels.Buffer
	matrix        kernels.Matrix
}

const untunedFor8, rival = "linear_bf16_8x64 in 2 splits", "linear_bf16_16x64 in 3 splits"

var rivalWins = map[string]time.Duration{rival: time.Microsecond}

func wavy(row, col int) float32 { return float32(math.Sin(float64(row*row+3*col))) / 16 }

func loadTuned(t *testing.T, folder string, times map[string]time.Duration, rows int, spec kernels.MatrixSpec) *tuned {
	d := &tuned{backend: openUntested(t), script: &scriptedClock{times: times}, rows: rows}
	d.clock, d.options.Logger = d.script, slog.New(slog.NewTextHandler(&d.log, nil))
	d.options.Tuning = &Tuning{Folder: folder, Progress: &d.progress}
	d.matrix = testutil.Must(d.LoadMatrix(spec))
	d.in = testutil.Must(d.NewBuffer(kernels.BufferSpec{Rows: rows, Width: spec.Parts[0].Cols}))
	d.out = testutil.Must(d.NewBuffer(kernels.BufferSpec{Rows: rows, Width: d.matrix.(*matrix).outputs()}))
	return d
}

func plainMatmul() kernels.MatrixSpec {
	return kernels.MatrixSpec{Parts: []kernels.Tensor{tensorOf(70, 1030, wavy)}}
}

func startTuned(t *testing.T, folder string, times map[string]time.Duration) *tuned {
	d := loadTuned(t, folder, times, 8, plainMatmul())
	testutil.Must(0, d.tune())
	return d
}

func (d *tuned) forward(ops kernels.Ops) {
	ops.Linear(d.out.Slice(0, ops.Rows()), d.in.Slice(0, ops.Rows()), d.matrix)
}

func (d *tuned) tune() error { return d.Tune(d.rows, d.forward) }

func (d *tuned) method(rows int) string {
	return d.methodFor(d.problemOf(d.matrix.(*matrix), rows, false), rows).String()
}

func (d *tuned) want(t *testing.T, method string, logged ...string) {
	t.Helper()
	if got := d.method(d.rows); got != method {
		t.Errorf("it chose %s, want %s", got, method)
	}
	if len(logged) == 0 && d.log.Len() > 0 || slices.ContainsFunc(logged, func(part string) bool { return !strings.Contains(d.log.String(), part) }) {
		t.Errorf("want %q in the log, which is %q", logged, &d.log)
	}
}

func TestTheFastestIsChosenAndUsed(t *testing.T) {
	d := loadTuned(t, t.TempDir(), rivalWins, 8, plainMatmul())
	before := libcuda.Allocations(0)
	testutil.Must(0, d.tune())
	d.want(t, rival)
	if !strings.Contains(d.progress.String(), "Tuning cuda:0") || !maps.Equal(before, libcuda.Allocations(0)) {
		t.Errorf("it showed %q, and has %v allocated in place of %v", &d.progress, libcuda.Allocations(0), before)
	}
	libcuda.TakeStats(0)
	values := step(plainRunner(d), plainBatch(1, 2, 3), func(ops kernels.Ops) {
		ops.Export(d.in)
		ops.Export(d.out)
		d.forward(ops)
	}).Values
	if slices.ContainsFunc(values, func(x float32) bool { return x != 0 }) {
		t.Error("the buffers were not cleared")
	}
	if ran := libcuda.TakeStats(0).Kernels; ran["linear_bf16_16x64"].Runs != 1 {
		t.Errorf("the step ran %v", slices.Collect(maps.Keys(ran)))
	}
}

func TestANarrowWinChangesNothing(t *testing.T) {
	startTuned(t, t.TempDir(), map[string]time.Duration{rival: 980 * time.Microsecond}).want(t, untunedFor8)
}

func TestARestartTimesNothing(t *testing.T) {
	folder := t.TempDir()
	startTuned(t, folder, rivalWins)
	d := startTuned(t, folder, nil)
	d.want(t, rival)
	if len(d.script.measured) > 0 || d.progress.Len() > 0 {
		t.Errorf("it timed %v, and showed %q", d.script.measured, &d.progress)
	}

	other := loadTuned(t, folder, nil, 8, kernels.MatrixSpec{Parts: []kernels.Tensor{tensorOf(20, 32, wavy)}, Activation: kernels.GELU})
	testutil.Must(0, other.tune())
	_, got, err := d.KeptChoices()
	want := []Choice{{"70x1030 bf16 in bf16", 8, rival, 1, 1000}, {"20x32 bf16 in bf16, GELU", 8, "linear_bf16_8x64", 1000, 1000}}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v and %v, want both models' choices: %v", got, err, want)
	}
}

func TestEachSetupHasItsOwnChoices(t *testing.T) {
	folder := t.TempDir()
	for _, config := range []libcuda.Config{{}, {Capability: 89}, {SMs: 9}, {DriverVersion: 12080}, {Capability: 89, NoCuBLASLt: true}} {
		t.Run("", func(t *testing.T) {
			t.Cleanup(libcuda.Configure(config))
			if d := startTuned(t, folder, nil); len(d.script.measured) == 0 || d.log.Len() > 0 {
				t.Errorf("%+v timed %v, and logged %q", config, d.script.measured, &d.log)
			}
		})
	}
}

func TestAnUnusableFileIsMadeAgain(t *testing.T) {
	folder := t.TempDir()
	path, _, _ := startTuned(t, folder, rivalWins).KeptChoices()
	good := testutil.Must(os.ReadFile(path))
	edited := func(from, to string) []byte { return bytes.Replace(good, []byte(from), []byte(to), 1) }
	for name, content := range map[string][]byte{
		"empty": nil, "half": good[:len(good)/2], "zeros": make([]byte, len(good)), "null": []byte("null"),
		"another version": edited(`"version": 1`, `"version": 2`), "another card": edited("simulator", "H100"),
		"another build": edited(kernelsDigest(), "0"), "a wrong type": edited(`"rows": 8`, `"rows": "8"`),
		"a kernel of other weights": edited(rival, "linear_int8_8x64"), "too many splits": edited("3 splits", "300 splits"),
	} {
		t.Run(name, func(t *testing.T) {
			testutil.Must(0, os.WriteFile(path, content, 0o644))
			d := startTuned(t, folder, rivalWins)
			if got := testutil.Must(os.ReadFile(path)); d.method(8) != rival || !bytes.Equal(got, good) {
				t.Errorf("it chose %s, and left\n%s", d.method(8), got)
			}
		})
	}
}

func TestTuningWorksWithoutAFolderToWrite(t *testing.T) {
	// Permissions don't stop root, but a file in the folder's place does.
	file := filepath.Join(t.TempDir(), "file")
	testutil.Must(0, os.WriteFile(file, nil, 0o644))
	for _, folder := range []string{file, ""} {
		d := startTuned(t, folder, rivalWins)
		if d.want(t, rival, "can't be kept", "HF_HOME"); strings.Count(d.log.String(), "\n") != 1 {
			t.Errorf("want one line, got %q", &d.log)
		}
	}
}

func TestServersThatStartTogetherAgree(t *testing.T) {
	folder := t.TempDir()
	a, b := loadTuned(t, folder, rivalWins, 8, plainMatmul()), loadTuned(t, folder, nil, 8, plainMatmul())
	var both sync.WaitGroup
	for _, d := range []*tuned{a, b} {
		both.Go(func() {
			if err := d.tune(); err != nil {
				t.Error(err)
			}
		})
	}
	both.Wait()
	if a.want(t, b.method(8)); min(len(a.script.measured), len(b.script.measured)) > 0 {
		t.Error("both timed the kernels")
	}
}

func TestTuningStopsInTime(t *testing.T) {
	folder := t.TempDir()
	times := map[string]time.Duration{rival: time.Microsecond}
	d := loadTuned(t, folder, times, 16, plainMatmul())
	d.script.tick = tuningTime
	testutil.Must(0, d.tune())
	const untunedFor16 = "linear_bf16_16x64 in 2 splits"
	if d.want(t, untunedFor16, "ran out of time", "products=1"); d.method(8) != rival {
		t.Errorf("the first matmul has %s", d.method(8))
	}
	again := loadTuned(t, folder, times, 16, plainMatmul())
	testutil.Must(0, again.tune())
	again.want(t, untunedFor16, "ran out of time") // so its bits are the same
}

func TestADroppedKernelIsNotLeftToTheRules(t *testing.T) {
	t.Cleanup(libcuda.Inject(libcuda.Faults{BreakKernel: "linear_bf16_16x64"}))
	d := loadTuned(t, t.TempDir(), rivalWins, 16, plainMatmul())
	d.script.tick = tuningTime
	testutil.Must(0, d.tune())
	d.want(t, "linear_bf16_8x64", "dropped")
}

func TestAChatServicesStepsAreTunedFirst(t *testing.T) {
	d := loadTuned(t, "", nil, 2000, plainMatmul())
	var rows []int
	for _, workload := range d.traceMatmuls(d.rows, []func(kernels.Ops){d.forward}) {
		rows = append(rows, workload.benchRows())
	}
	if want := []int{8, 128, 1536, 16, 32, 64, 192, 256, 384, 512, 768, 1024, 2000}; !slices.Equal(rows, want) {
		t.Errorf("got %v, want %v", rows, want)
	}
}

func TestBadCandidatesAreDropped(t *testing.T) {
	for name, faults := range map[string]libcuda.Faults{
		"wrong": {BreakKernel: "linear_bf16_16x64"}, "refused": {RefuseKernel: "linear_bf16_16x64"},
	} {
		t.Run(name, func(t *testing.T) {
			folder := t.TempDir()
			t.Run("while it works", func(t *testing.T) { startTuned(t, folder, rivalWins).want(t, rival) })
			t.Cleanup(libcuda.Inject(faults))
			startTuned(t, folder, rivalWins).want(t, untunedFor8, "dropped", rival) // as a kept choice
			startTuned(t, t.TempDir(), rivalWins).want(t, untunedFor8, "dropped", rival)
		})
	}
	t.Run("an algorithm of cuBLASLt", func(t *testing.T) {
		t.Cleanup(libcuda.Inject(libcuda.Faults{WrongAlgorithm: 2}))
		times := map[string]time.Duration{"cuBLASLt algorithm 1": 1, "cuBLASLt algorithm 2": 2}
		startTuned(t, t.TempDir(), times).want(t, "cuBLASLt algorithm 2", "dropped", "cuBLASLt algorithm 1", "off by")
	})
	t.Run("the algorithm that the others fall back on", func(t *testing.T) {
		t.Cleanup(libcuda.Inject(libcuda.Faults{WrongAlgorithm: 1}))
		times := map[string]time.Duration{"cuBLASLt algorithm 0": 1, "cuBLASLt algorithm 1": 2}
		startTuned(t, t.TempDir(), times).want(t, untunedFor8, "dropped", "cuBLASLt algorithm 0")
	})
}

func TestTuningFailsIfNothingWorks(t *testing.T) {
	d := loadTuned(t, t.TempDir(), nil, 3, plainMatmul())
	m := d.matrix.(*matrix)
	testutil.Must(0, d.within(func() error { return d.clear(m.weights, m.rowBytes()) })) // as if it had been loaded wrongly
	testutil.ErrorContains(t, d.tune(), "70x1030", "no kernel gives the right result", "--tune off")
	d.options.SkipSelfTest = true // as when a wrong kernel is only to be timed
	testutil.Must(0, d.tune())
}

func TestDamagedWeightsAreNotBlamedOnTheKernels(t *testing.T) {
	damaged := tensorOf(70, 64, func(row, col int) float32 { return wavy(row, col) / float32(row^5) })
	err := loadTuned(t, t.TempDir(), nil, 3, kernels.MatrixSpec{Parts: []kernels.Tensor{damaged}}).tune()
	if testutil.ErrorContains(t, err, "70x64", "weights may be damaged"); strings.Contains(err.Error(), "--tune") {
		t.Errorf("it advises serving them: %v", err)
	}
}

func TestTheRulesStayInChargeIfTheyWin(t *testing.T) {
	folder := t.TempDir()
	for range 2 {
		d := loadTuned(t, folder, nil, 130, plainMatmul())
		if testutil.Must(0, d.tune()); len(d.tuned) > 0 || d.method(130) != "cuBLASLt algorithm 0" {
			t.Errorf("it fixed the methods %v", d.tuned)
		}
	}
}

func TestEveryKindOfModelIsTuned(t *testing.T) {
	dirs := []string{fixture.Tiny(t, fixture.TinyMXFP4), fixture.Testdata(t, "quantized", "mixed"), fixture.Testdata(t, "quantized", "gptq-channel")}
	for _, name := range fixture.TinyNames() {
		dirs = append(dirs, fixture.Tiny(t, name))
	}
	for _, dir := range dirs {
		d := loadTuned(t, t.TempDir(), nil, 1, plainMatmul())
		m := testutil.Must(model.Load(d, dir, model.Options{MaxRows: 3}))
		err := d.Tune(3, m.Forward, m.Sample)
		if _, choices, _ := d.KeptChoices(); err != nil || d.log.Len() > 0 || len(choices) < 3 {
			t.Errorf("%s gave %v and %v, and logged %q", filepath.Base(dir), choices, err, &d.log)
		}
	}
}

func TestACrashWhileTuningNamesItsKernel(t *testing.T) {
	t.Cleanup(libcuda.Configure(libcuda.Config{}))
	b := testutil.Must(open(Options{Tuning: &Tuning{}}))
	defer b.Close()
	d := &tuned{backend: b, rows: 8, matrix: testutil.Must(b.LoadMatrix(plainMatmul()))}
	d.in, d.out = testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: 8, Width: 1030})), testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: 8, Width: 70}))
	libcuda.Inject(libcuda.Faults{FailGraphAt: 1})
	testutil.ErrorContains(t, d.tune(), untunedFor8, "CUDA_ERROR_LAUNCH_FAILED", "--tune off")
}

// wantEveryCandidateRight goes beyond the tuner, which checks only the winners, and only at the rows that it timed.
func wantEveryCandidateRight(t *testing.T, dir string, maxRows int, format kernels.Format, arithmetic kernels.Arithmetic) {
	b := openUntested(t)
	b.options.Tuning = &Tuning{}
	m := testutil.Must(model.Load(b, dir, model.Options{Format: format, Arithmetic: arithmetic, RandomWeights: true, MaxRows: maxRows}))
	for _, d := range b.traceMatmuls(maxRows, []func(kernels.Ops){m.Forward, m.Sample}) {
		testutil.Must(0, b.temporarily(func() error {
			return b.within(func() error {
				candidates := testutil.Must(b.candidates(d.problem, d.benchRows()))
				d.maxRows = d.benchRows() - 3
				trial := testutil.Must(b.newTrial(d))
				for _, how := range candidates {
					if err := trial.check(how); err != nil {
						t.Errorf("%v, %d rows, %v: %v", d.problem, d.maxRows, how, err)
					}
				}
				return nil
			})
		}))
	}
}

func TestEveryCandidateIsRight(t *testing.T) {
	for format, arithmetics := range (deviceProperties{major: 9}).arithmetics() {
		for _, arithmetic := range arithmetics {
			t.Run(fmt.Sprint(format, " in ", arithmetic), func(t *testing.T) {
				wantEveryCandidateRight(t, fixture.Tiny(t, "llama"), 70, format, arithmetic)
			})
		}
	}
}
