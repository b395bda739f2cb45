//go:build cuda && sim

package main

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func init() { warmUp = os.Getenv("WARM_UP") != "" }

// simulated is penstock on a machine that the settings describe. With these tags, the test binary is penstock-sim.
func simulated(t *testing.T, settings string, args ...string) *exec.Cmd {
	command := penstock(t, args...)
	command.Env = append(command.Env, strings.Fields(settings)...)
	return command
}

// runBy has another build run the command.
func runBy(program string, command *exec.Cmd) *exec.Cmd {
	command.Path = program
	return command
}

func TestCUDAServes(t *testing.T) {
	t.Parallel()
	for device, name := range map[string]string{"cuda:0": "cuda:0", "cuda:1": "cuda:1", "auto": "cuda:0"} {
		t.Run(device, func(t *testing.T) {
			t.Parallel()
			s := startServing(t, penstock(t, "serve", scripted(t), "--name=tiny", "--device="+device))
			if device == "auto" {
				s.await("Using cuda:0: penstock simulator")
			}
			testutil.Contains(t, s.await("msg=ready"), "device="+name, "activations=auto")
			s.want("POST", "/v1/models/tiny:predict", `{"instances": ["hi"], "parameters": {"temperature": 0, "best_of": 2}}`,
				http.StatusOK, `"red fox runs"`)
			s.signal(os.Interrupt)
			s.wantCleanExit()
		})
	}
}

func TestCUDAReplicasShareTheWork(t *testing.T) {
	t.Parallel()
	serve := func(device string) *serving {
		return startServing(t, penstock(t, "serve", fixture.Tiny(t, "llama"), "--name=tiny", "--page-size=8", "--kv-pages=64", "--device="+device))
	}
	both, single := serve("cuda:all"), serve("cuda:0")
	testutil.Contains(t, both.await("msg=replica"), "device=cuda:1")
	both.await("msg=ready")
	single.await("msg=ready")

	// Two conversations take turns unevenly, so that mere alternation would split each of them.
	histories := map[string]string{"a": "", "b": ""}
	for _, who := range []string{"a", "b", "b", "a", "a", "b"} {
		histories[who] += strings.Repeat(map[string]string{"a": "30,", "b": "40,"}[who], 8)
		body := `{"instances": [{"input_ids": [` + histories[who] + `9]}], "parameters": {"seed": 1, "best_of": 2, "max_output_tokens": 3}}`
		_, alone := single.send("POST", "/v1/models/tiny:predict", body)
		both.want("POST", "/v1/models/tiny:predict", body, http.StatusOK, strings.TrimSuffix(testutil.Repeatable(alone()), "}")) // its cached tokens too
	}
	for _, device := range []string{"cuda:0", "cuda:1"} {
		labels := `{device="` + device + `",role="generator"} `
		both.want("GET", "/metrics", "", http.StatusOK, "request_time_seconds_count"+labels+"3\n", "cached_tokens_total"+labels+"24\n")
	}
	both.signal(os.Interrupt)
	both.wantCleanExit()
}

func TestCUDAUnusableGPUIsAnError(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		settings, device string
		want             []string
	}{
		{"PTXSIM_DRIVER_VERSION=11040", "auto", []string{"CUDA 11.4", "12.0", "install driver 525"}},
		{"PTXSIM_CAPABILITY=75", "auto", []string{"capability 7.5", "8.0 or later"}},
		{"PTXSIM_BREAK_KERNEL=add_norm", "auto", []string{"failed the self-test of", "add_norm", "nvidia-smi"}},
		{"PTXSIM_DEVICES=0", "cuda", []string{"finds no device", "CUDA_VISIBLE_DEVICES"}},
		{"PTXSIM_DEVICES=2", "cuda:2", []string{"no cuda:2", "2 GPUs"}},
	} {
		t.Run(c.settings, func(t *testing.T) {
			wantFailure(t, simulated(t, c.settings, "serve", fixture.Tiny(t, "llama"), "--device="+c.device), append(c.want, "--device cpu")...)
			r := run(t, simulated(t, c.settings, "doctor", "--device="+c.device)) // wrong kernels are part of its report
			if testutil.Contains(t, r.stdout+r.stderr, c.want...); r.status != exitFailure {
				t.Errorf("doctor exited with %d", r.status)
			}
		})
	}
}

func TestCUDAModelDoesNotFit(t *testing.T) {
	t.Parallel()
	wantFailure(t, simulated(t, "PTXSIM_MEMORY_MIB=2048", "serve", absolute(t, "../../bench/shapes/mistral-nemo-12b"), "--random-weights", "--device=cuda"),
		"need 24494 MB", "cuda:0 has", "MB free", "--quantize int8")
}

func TestCUDADeviceErrorEndsTheServer(t *testing.T) {
	t.Parallel()
	// The self-test launches fewer graphs than this, and the request more.
	s := startServing(t, simulated(t, "PTXSIM_FAIL_AFTER_GRAPH_LAUNCHES=100", "serve", longContext(t), "--kv-pages=16", "--name=tiny", "--device=cuda"))
	s.await("msg=ready")
	s.want("GET", "/health", "", http.StatusOK)
	s.want("POST", "/v1/models/tiny:predict", `{"instances": ["hi", "ho"], "parameters": {"max_output_tokens": 200, "ignore_eos": true}}`,
		http.StatusInternalServerError, `"code":"INTERNAL"`)
	for _, probe := range []string{"/v2/health/live", "/v2/health/ready", "/health"} {
		// The port closes within a second, and no answer fails a probe too.
		if response, err := http.Get("http://" + s.http + probe); err == nil {
			response.Body.Close()
			if response.StatusCode != http.StatusServiceUnavailable {
				t.Errorf("%s gave %d", probe, response.StatusCode)
			}
		}
	}
	testutil.Contains(t, s.await("penstock: "), "cuda:0", "CUDA_ERROR_")
	if err := s.process.Wait(); s.process.ProcessState.ExitCode() != exitFailure {
		t.Errorf("the process ended with %v", err)
	}
}

func TestCUDADeviceErrorWhileWarmingUpEndsTheStart(t *testing.T) {
	t.Parallel()
	// Each replica launches one graph, so the second to do so fails.
	r := run(t, simulated(t, "WARM_UP=1 PTXSIM_FAIL_AFTER_GRAPH_LAUNCHES=1", "serve", fixture.Tiny(t, "llama"),
		"--random-weights", "--no-self-test", "--kv-pages=1", "--device=cuda:all"))
	testutil.Contains(t, r.stderr, "failed while warming up", "CUDA_ERROR_")
	if r.status != exitFailure || strings.Contains(r.stderr, "msg=ready") {
		t.Errorf("it exited with %d:\n%s", r.status, r.stderr)
	}
}

func TestCUDADoctor(t *testing.T) {
	t.Parallel()
	report := mustRun(t, penstock(t, "doctor", "--device=auto")).stdout
	testutil.Contains(t, report, "cpu: ", "cuda:0: penstock simulator", "cuda:1: penstock simulator")
	for _, line := range []string{"self-test    passed in", " GB/s", " TFLOPS"} {
		if strings.Count(report, line) != 2 {
			t.Errorf("want %q for each GPU:\n%s", line, report)
		}
	}
	testutil.Contains(t, mustRun(t, simulated(t, "PTXSIM_DEVICES=0", "doctor", "--device=auto")).stdout, "cuda: ", "finds no device")
	report = wantFailure(t, simulated(t, "PTXSIM_BREAK_KERNEL=embed", "doctor", "--device=auto"), "cuda:0 failed its self-test", "cuda:1 failed its self-test")
	for _, line := range []string{"self-test    FAILED in", "embed", " TFLOPS"} {
		if strings.Count(report, line) < 2 {
			t.Errorf("want %q for each GPU with a wrong kernel:\n%s", line, report)
		}
	}
}

func TestCUDATunesAtTheFirstStart(t *testing.T) {
	t.Parallel()
	home := "HF_HOME=" + t.TempDir()
	generate := func(flags ...string) result {
		return mustRun(t, simulated(t, home, append(flags, fixture.Tiny(t, "llama"), "hi", "--raw",
			"--device=cuda", "--quantize=int4", "--max-context=16", "--max-tokens=3", "--seed=1")...))
	}
	doctor := func() string { return mustRun(t, simulated(t, home, "doctor", "--device=cuda:0")).stdout }
	generate("generate")
	testutil.Contains(t, doctor(), "tuning       none yet")

	first, second := generate("generate", "--tune=auto"), generate("generate", "--tune=auto")
	testutil.Contains(t, first.stderr, "Tuning cuda:0")
	if strings.Contains(second.stderr, "Tuning") || strings.Contains(first.stderr+second.stderr, "dropped") || first.stdout != second.stdout {
		t.Errorf("the first start gave %+v, and the second %+v", first, second)
	}
	testutil.Contains(t, doctor(), " choices in ", " in bf16, SwiGLU", " 8 rows  linear_int4_", " µs")
}

func TestCUDAReleaseBuild(t *testing.T) {
	t.Parallel()
	program := testutil.Build(t, t.TempDir(), "penstock", "-tags=cuda")

	t.Run("has no simulator", func(t *testing.T) {
		for path, want := range map[string]bool{program: false, penstock(t).Path: true} {
			content, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			if got := bytes.Contains(bytes.ToLower(content), []byte("ptxsim")); got != want {
				t.Errorf("%s mentions ptxsim: %v, want %v", path, got, want)
			}
		}
	})
	t.Run("without a driver", func(t *testing.T) {
		for _, path := range []string{"/dev/nvidiactl", "/dev/dxg"} { // the second is WSL's
			if _, err := os.Stat(path); err == nil {
				t.Skipf("this machine has a driver: there is %s", path)
			}
		}
		const library, remedy = "libcuda.so.1", "install NVIDIA driver"
		s := startServing(t, runBy(program, penstock(t, "serve", scripted(t), "--name=tiny", "--device=auto")))
		testutil.Contains(t, s.await("Using the CPU"), library, remedy)
		testutil.Contains(t, s.await("msg=ready"), "device=cpu")
		s.want("POST", "/v1/models/tiny:predict", `{"instances": ["hi"], "parameters": {"temperature": 0}}`, http.StatusOK, `"red fox runs"`)

		wantFailure(t, runBy(program, penstock(t, "serve", scripted(t), "--device=cuda")), library, remedy, "--device cpu")
	})
}

func absolute(t *testing.T, path string) string {
	t.Helper()
	path, err := filepath.Abs(path)
	if err != nil {
		t.Fatal(err)
	}
	return path
}
