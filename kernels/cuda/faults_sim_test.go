//go:build cuda && sim

package cuda

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda/internal/ptxsim/libcuda"
)

func wantNothingLeft(t *testing.T) {
	t.Helper()
	if live := libcuda.Live(0); len(live) > 0 {
		t.Errorf("left behind: %v", live)
	}
}

// shippedKernels lists those that can touch a reply.
func shippedKernels() (names []string) {
	for _, path := range testutil.Must(filepath.Glob("compiled/*.ptx")) {
		for _, entry := range regexp.MustCompile(`\.entry (\w+)`).FindAllSubmatch(testutil.Must(os.ReadFile(path)), -1) {
			if name := string(entry[1]); !strings.HasPrefix(name, "peak_") && name != "fill_random" {
				names = append(names, name)
			}
		}
	}
	return names
}

func TestSelfTestRunsEveryKernel(t *testing.T) {
	t.Cleanup(libcuda.Configure(libcuda.Config{}))
	b := testutil.Must(New(Options{}))
	stats := libcuda.TakeStats(0)
	got, want := slices.Sorted(maps.Keys(stats.Kernels)), append(shippedKernels(), libcuda.MatmulKernel)
	want = slices.Sorted(slices.Values(want))
	if !slices.Equal(got, want) || stats.GraphLaunches == 0 {
		t.Errorf("it launched %d graphs and ran %v, want %v", stats.GraphLaunches, got, want)
	}
	tested := len(libcuda.Allocations(0))
	testutil.Must(0, b.Close())
	wantNothingLeft(t)
	if openUntested(t); len(libcuda.Allocations(0)) != tested {
		t.Error("the self-test kept some of its memory")
	}
}

func wantSelfTestFailure(t *testing.T, faults libcuda.Faults, name string) {
	t.Cleanup(libcuda.Configure(libcuda.Config{}))
	libcuda.Inject(faults)
	_, err := New(Options{})
	if err == nil {
		t.Fatal("the self-test passed")
	}
	if name == "begin_step" { // every check runs it, and the first ones need nothing of it
		testutil.ErrorContains(t, err, "also ran", name)
		return
	}
	suspects, _, _ := strings.Cut(err.Error(), "and will not serve")
	if !strings.Contains(suspects, " "+name+",") || strings.Count(suspects, ", ") > 5 {
		t.Errorf("the self-test did not single out %s: %v", name, err)
	}
}

func TestSelfTestNamesWhatFails(t *testing.T) {
	for _, name := range []string{"add_norm", "begin_step", "linear_int8_32x128", "linear_fp8_widened_8x64", "merge_attention"} {
		t.Run(name, func(t *testing.T) { wantSelfTestFailure(t, libcuda.Faults{BreakKernel: name}, name) })
	}
	t.Run("cuBLASLt", func(t *testing.T) { wantSelfTestFailure(t, libcuda.Faults{CorruptCuBLASLt: true}, "cuBLASLt") })
	t.Run("a wait too few", func(t *testing.T) {
		weaken := func(ptx string) string {
			return strings.ReplaceAll(ptx, "cp.async.wait_group 2;", "cp.async.wait_group 3;")
		}
		wantSelfTestFailure(t, libcuda.Faults{RewritePTX: weaken}, "linear_bf16_8x64")
	})
}

func TestOurKernelsStepInWhenCuBLASLtRefuses(t *testing.T) {
	t.Cleanup(libcuda.Inject(libcuda.Faults{NoAlgorithms: true}))
	b := openUntested(t)
	libcuda.TakeStats(0)
	runChecks(t, b, b, checksNamed(b, "770"))
	if ran := libcuda.TakeStats(0).Kernels; ran[libcuda.MatmulKernel].Runs+ran["unpack_int8"].Runs > 0 {
		t.Error("some of the library's path ran")
	}
}

func TestUnusableMachinesAreExplained(t *testing.T) {
	for _, c := range []struct {
		config libcuda.Config
		device int
		noGPU  bool
		parts  []string
	}{
		{libcuda.Config{Devices: libcuda.NoDevices}, 0, true, []string{"GPU"}},
		{libcuda.Config{DriverVersion: 11080}, 0, false, []string{"11.8", "525"}},
		{libcuda.Config{Capability: 75}, 0, false, []string{"7.5", "8.0", "A100"}},
		{libcuda.Config{}, 2, false, []string{"cuda:2", "2 GPUs"}},
		{libcuda.Config{Memory: 64 << 20}, 0, false, []string{"out of memory", "MB"}},
	} {
		restore := libcuda.Configure(c.config)
		_, err := New(Options{Device: c.device})
		restore()
		testutil.ErrorContains(t, err, c.parts...)
		if errors.Is(err, ErrNoGPU) != c.noGPU {
			t.Errorf("%v: ErrNoGPU should be %t", err, c.noGPU)
		}
	}
}

// serveTiny loads a model and decodes a few steps, two at a time.
func serveTiny(t *testing.T) (err error) {
	b, err := open(Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Close()) }()
	m, err := model.Load(b, fixture.Tiny(t, "qwen2"), model.Options{Format: kernels.Int8, MaxRows: 8})
	if err != nil {
		return err
	}
	spec := m.RunnerSpec()
	spec.PageSize, spec.Pages = 8, 1
	runner, err := b.NewRunner(spec)
	if err != nil {
		return err
	}
	batch := firstTokens(1)
	batch.Groups[0].Branches[0].Tables = spec.SameTables([]int32{0})
	for i := 0; i < 4 && err == nil; i++ {
		if err = runner.Forward(batch, m.Forward); err == nil && i > 0 {
			_, err = runner.Collect()
		}
		if err == nil {
			err = runner.Sample([]kernels.Sample{{}}, m.Sample)
		}
	}
	if err != nil && runner.Forward(batch, m.Forward) == nil {
		t.Errorf("a step was accepted after %v", err)
	}
	return err
}

func TestAnyAllocationMayFail(t *testing.T) {
	for at := 1; ; at++ {
		restore := libcuda.Configure(libcuda.Config{})
		libcuda.Inject(libcuda.Faults{OutOfMemoryAt: at})
		err := serveTiny(t)
		wantNothingLeft(t)
		restore()
		if err == nil {
			if at < 50 {
				t.Errorf("the failure of allocation %d went unnoticed", at)
			}
			return
		}
		testutil.ErrorContains(t, err, "memory", " MB")
	}
}

func TestDeviceFailuresSurface(t *testing.T) {
	for _, faults := range []libcuda.Faults{{FailKernelAt: 1}, {FailKernelAt: 30}, {FailKernelAt: 60}, {FailGraphAt: 2}} {
		restore := libcuda.Configure(libcuda.Config{})
		libcuda.Inject(faults)
		testutil.ErrorContains(t, serveTiny(t), "CUDA_ERROR_LAUNCH_FAILED")
		restore()
	}
}

func TestEveryCubinIsThereWithoutSpills(t *testing.T) {
	for _, path := range testutil.Must(filepath.Glob("compiled/*.ptx")) {
		base, ptx := strings.TrimSuffix(path, ".ptx"), string(testutil.Must(os.ReadFile(path)))
		fatbin, log := string(testutil.Must(compiled.ReadFile(base+".fatbin"))), string(testutil.Must(os.ReadFile(base+".log")))
		entries, targets := strings.Count(ptx, ".entry "), []string{"80", "86", "89", "90", "100", "120"}
		if strings.Contains(ptx, ".target sm_89") {
			targets = targets[2:]
		}
		for _, target := range targets {
			if strings.Count(log, "for 'sm_"+target+"'") != entries {
				t.Errorf("%s was not assembled for sm_%s", base, target)
			}
		}
		if strings.Count(log, " 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads") != entries*len(targets) {
			t.Errorf("%s spills:\n%s", base, log)
		}
		if strings.Count(fatbin, "\x7fELF") != len(targets) || strings.Count(fatbin, ".entry ") != entries {
			t.Errorf("%s.fatbin lacks a cubin or its PTX", base)
		}
	}
}
