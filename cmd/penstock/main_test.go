package main

import (
	"bytes"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const exitFailure, exitUsage = 1, 2

// runAsCommand makes the test binary be the command, so that the race detector watches it too.
const runAsCommand = "RUN_AS_PENSTOCK"

func TestMain(m *testing.M) {
	if os.Getenv(runAsCommand) != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

// penstock prepares a process that sees none of the user's settings, and has no hub to ask.
func penstock(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	command := exec.CommandContext(t.Context(), self, args...)
	command.Dir = t.TempDir()
	command.Env = []string{runAsCommand + "=1", "GORACE=atexit_sleep_ms=0", "HF_HOME=" + command.Dir, "HF_HUB_OFFLINE=1", "AWS_EC2_METADATA_DISABLED=true",
		"PENSTOCK_DEVICE=cpu", "PENSTOCK_THREADS=1", "PENSTOCK_HTTP_PORT=0", "PENSTOCK_GRPC_PORT=0"}
	return command
}

type result struct {
	stdout, stderr string
	status         int
}

func run(t *testing.T, command *exec.Cmd) result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	command.Stdout, command.Stderr = &stdout, &stderr
	if err := command.Run(); command.ProcessState == nil {
		t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), command.ProcessState.ExitCode()}
}

func mustRun(t *testing.T, command *exec.Cmd) result {
	t.Helper()
	r := run(t, command)
	if r.status != 0 {
		t.Fatalf("%v exited with %d:\n%s", command.Args[1:], r.status, r.stderr)
	}
	return r
}

// wantFailure gives the results that the command printed before it failed.
func wantFailure(t *testing.T, command *exec.Cmd, message ...string) (stdout string) {
	t.Helper()
	r := run(t, command)
	if r.status != exitFailure || strings.Contains(r.stderr, "goroutine") {
		t.Errorf("%v exited with %d:\n%s", command.Args[1:], r.status, r.stderr)
	}
	testutil.Contains(t, r.stderr, message...)
	return r.stdout
}

func TestVersionAndHelp(t *testing.T) {
	testutil.Contains(t, mustRun(t, penstock(t, "--version")).stdout, "penstock "+version)
	help := penstock(t)
	help.Env = append(help.Env, "PENSTOCK_VERSION=1.2.3")
	testutil.Contains(t, mustRun(t, help).stdout, "serve", "generate", "eval", "doctor", "profile")
}

func TestEveryFlagHasAVariableAndIsDocumented(t *testing.T) {
	var manual []byte
	for _, page := range []string{"configuration", "profiling", "feedback"} {
		text, err := os.ReadFile("../../docs/" + page + ".md")
		if err != nil {
			t.Fatal(err)
		}
		manual = append(manual, text...)
	}
	for _, command := range newParser().Model.Children {
		for _, flag := range command.Flags {
			if flag.Hidden {
				continue
			}
			want := "PENSTOCK_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
			own := strings.Replace(want, "_", "_"+strings.ToUpper(command.Name)+"_", 1)
			if len(flag.Envs) != 1 || flag.Envs[0] != want && (flag.Envs[0] != own || !bytes.Contains(manual, []byte(own))) {
				t.Errorf("%s --%s reads %v, want %s", command.Name, flag.Name, flag.Envs, want)
			}
			if !bytes.Contains(manual, []byte("`--"+flag.Name)) {
				t.Errorf("the manual lacks %s --%s", command.Name, flag.Name)
			}
		}
	}
}

func TestFailuresExplainThemselves(t *testing.T) {
	llama, gpt2 := fixture.Tiny(t, "llama"), fixture.Tiny(t, "gpt2")
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{"serve"}, exitUsage, "<model>"},
		{[]string{"serve", llama, "--quantise=int8"}, exitUsage, "--quantize"},
		{[]string{"serve", llama, "--quantize=int3"}, exitUsage, "int8"},
		{[]string{"serve", llama, "--activations=int9"}, exitUsage, `no activations "int9"; use auto, bf16, int8 or fp8`},
		{[]string{"serve", llama, "--no-self-test"}, exitUsage, "only with --random-weights"},
		{[]string{"serve", llama, "--kv-pages=-1"}, exitUsage, "--kv-pages: must not be negative"},
		{[]string{"serve", llama, "--drain-timeout=-1s"}, exitUsage, "--drain-timeout: must not be negative"},
		{[]string{"serve", llama, "--queue-timeout=-1s"}, exitUsage, "--queue-timeout: must not be negative"},
		{[]string{"serve", llama, "--host="}, exitUsage, "--host: must not be empty"},
		{[]string{"serve", llama, "--name=a, "}, exitUsage, "--name: must not be empty"},
		{[]string{"serve", llama, "--http-port=70000"}, exitUsage, "--http-port"},
		{[]string{"serve", llama, "--device=tpu"}, exitUsage, `no device "tpu"`},
		{[]string{"serve", llama, "--device=cuda:-1"}, exitUsage, `no device "cuda:-1"`},
		{[]string{"serve", llama, "--device=cuda:1,0,1"}, exitUsage, "names a GPU twice"},
		{[]string{"doctor", "--device=cuda:0,"}, exitUsage, "such as cuda:0,1"},
		{[]string{"serve", "./nowhere"}, exitFailure, `there is no folder "./nowhere"`},
		{[]string{"serve", "gs://bucket/model"}, exitFailure, "not supported"},
		{[]string{"serve", t.TempDir()}, exitFailure, "config.json"},
		{[]string{"download", "org/name"}, exitFailure, "HF_HUB_OFFLINE"},
		{[]string{"generate", llama, "hi", "--min-p=1.5"}, exitFailure, "--min-p "},
		{[]string{"generate", llama, "hi", "--temperature=NaN"}, exitFailure, "--temperature "},
		{[]string{"generate", llama, "hi", "--max-tokens=-1"}, exitFailure, "--max-tokens "},
		{[]string{"generate", llama, strings.Repeat("zq", 100)}, exitFailure, "64"},
		{[]string{"generate", llama, "hi", "--raw", "--system=x"}, exitUsage, "--raw and --system"},
		{[]string{"generate", gpt2, "hi", "--system=x"}, exitFailure, "needs a chat template"},
		{[]string{"eval", llama}, exitUsage, "--text"},
		{[]string{"eval", llama, "--text=absent.txt"}, exitFailure, "absent.txt"},
		{[]string{"eval", llama, "--text", testutil.TempFile(t, "file", "caf\xe9")}, exitFailure, "not UTF-8"},
		{[]string{"eval", llama, "--text=x", "--against-quantize=int8"}, exitUsage, "needs --against"},
		{[]string{"profile", "localhost"}, exitFailure, "not an HTTP URL"},
		{[]string{"profile", "localhost", "--summary=absent/summary.json"}, exitFailure, "cannot write the summary"},
	} {
		r := run(t, penstock(t, c.args...))
		if r.status != c.status || r.stdout != "" || !strings.Contains(r.stderr, c.want) || strings.Contains(r.stderr, "goroutine") {
			t.Errorf("%q: want status %d and %q, got %+v", c.args, c.status, c.want, r)
		}
	}
}

func TestTheCPUTakesOnlyAutoActivations(t *testing.T) {
	llama := fixture.Tiny(t, "llama")
	for _, args := range [][]string{{"serve", llama}, {"generate", llama, "hi"}, {"eval", llama, "--text", fixture.Testdata(t, "prose.txt")}} {
		wantFailure(t, penstock(t, append(args, "--quantize=int8", "--activations=int8")...),
			"--activations int8 can't be used with int8 weights on cpu", "; use auto\n")
	}
	withVariable := func(value string, flags ...string) *exec.Cmd {
		command := penstock(t, append([]string{"generate", llama, "hi", "--max-tokens=1"}, flags...)...)
		command.Env = append(command.Env, "PENSTOCK_ACTIVATIONS="+value)
		return command
	}
	wantFailure(t, withVariable("fp8"), "--activations fp8 can't be used with unquantized weights")
	mustRun(t, withVariable("fp8", "--activations=auto"))
	r := run(t, withVariable("f8"))
	testutil.Contains(t, r.stderr, "PENSTOCK_ACTIVATIONS", "use auto, bf16, int8 or fp8")
	if r.status != exitUsage {
		t.Errorf("a misspelt variable exited with %d", r.status)
	}
}

func TestDownloadPrintsTheFolder(t *testing.T) {
	dir := fixture.Tiny(t, "llama")
	if got := mustRun(t, penstock(t, "download", dir)).stdout; got != dir+"\n" {
		t.Errorf("got %q", got)
	}
}

func TestEval(t *testing.T) {
	dir, text := fixture.Tiny(t, "llama"), testutil.TempFile(t, "file", strings.Repeat("Water runs down the penstock. ", 20))
	alone := mustRun(t, penstock(t, "eval", dir, "--text", text, "--max-tokens=100", "--window=40"))
	testutil.Contains(t, alone.stdout, "tokens      100\n", "window      40\n", "perplexity")
	testutil.Contains(t, alone.stderr, "scored 100 of 100 tokens")

	const identical = "KL divergence         0.000000\ntop-token agreement   100.00%\n"
	compare := []string{"eval", dir, "--text", text, "--quantize=int8", "--against", dir}
	if got := mustRun(t, penstock(t, compare...)).stdout; strings.Contains(got, identical) {
		t.Errorf("int8 changed nothing:\n%s", got)
	}
	testutil.Contains(t, mustRun(t, penstock(t, append(compare, "--against-quantize=int8")...)).stdout, identical, "+0.00%")
}
