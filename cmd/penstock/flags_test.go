package main

import (
	"encoding/json/v2"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestUnknownFlagsGetTheRightHint(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"serve m --port 9000":             "unknown flag --port: use --http-port",
		"serve m --max-model-len=8":       "unknown flag --max-model-len: use --max-context",
		"serve m --served_model_name x":   "unknown flag --served_model_name: use --name",
		"serve m --trust-remote-code":     "unknown flag --trust-remote-code: leave it out, since there is nothing here for it to set",
		"generate m --max-model-len 8":    "unknown flag --max-model-len: use --max-context",
		"generate m --port 9000":          "unknown flag --port",
		"serve m --hots x":                "unknown flag --hots: did you mean --host?",
		"serve m --kv_dtype fp8":          "unknown flag --kv_dtype: did you mean --kv-dtype?",
		"serve m --quant int8":            "unknown flag --quant: did you mean --quantize?",
		"serve m --mode x":                "unknown flag --mode: did you mean --model_name?",
		"serve m --time 1":                "unknown flag --time",
		"serve m -x":                      "unknown flag -x",
		"server m":                        "unexpected argument server: did you mean serve?",
		"serve m --tls-cert= --tls-key=":  "--tls-cert: must name a file; leave it out to serve without TLS",
		"save m":                          "unexpected argument save",
		"serve m --cors-origin=chat.test": `--cors-origin: "chat.test" is not an origin: write one such as https://chat.example.com or http://localhost:3000, with no path, or * alone`,
		"generate m --persona=Kind.":      "generate: --user-name, --persona and --scenario need --bot-name, to say who replies",
	} {
		r := run(t, penstock(t, strings.Fields(args)...))
		if first, _, _ := strings.Cut(r.stderr, "\n"); r.status != exitUsage || first != "penstock: "+want {
			t.Errorf("%s gave %+v, want %q", args, r, want)
		}
	}
}

func TestAVariableMeansOneThing(t *testing.T) {
	t.Parallel()
	// Each of these is described in a command's own words, but sets the same thing in all.
	shared := strings.Fields("api-key best-of conversations device json max-context output-tokens request-timeout seed")
	meanings := map[string]string{}
	for _, command := range newParser().Model.Children {
		for _, flag := range command.Flags {
			for _, variable := range flag.Envs {
				if other, seen := meanings[variable]; seen && other != flag.Help && !slices.Contains(shared, flag.Name) {
					t.Errorf("%s is both %q and %q", variable, other, flag.Help)
				}
				meanings[variable] = flag.Help
			}
		}
	}

	dir, text := scripted(t), testutil.TempFile(t, "file", strings.Repeat("Water runs down the penstock. ", 20))
	eval := func(setting string) string {
		command := penstock(t, "eval", dir, "--text", text)
		command.Env = append(command.Env, setting)
		return mustRun(t, command).stdout
	}
	if got, whole := eval("PENSTOCK_MAX_TOKENS=20"), eval("UNRELATED=1"); got != whole {
		t.Errorf("generate's variable changed\n%s\nto\n%s", whole, got)
	}
	testutil.Contains(t, eval("PENSTOCK_EVAL_MAX_TOKENS=20"), " 20\n")
}

func TestVariablesAreCheckedUnlessAFlagOverridesThem(t *testing.T) {
	t.Parallel()
	for setting, flag := range map[string]string{
		"PENSTOCK_DEVICE=tpu": "--device=cpu", "PENSTOCK_KV_PAGES=-1": "--kv-pages=1", "PENSTOCK_HTTP_PORT=tcp://127.0.0.1:80": "--http-port=0",
	} {
		for extra, want := range map[string]int{"--name=a": exitUsage, flag: exitFailure} {
			command := penstock(t, "serve", "./nowhere", extra)
			command.Env = append(command.Env, setting)
			if r := run(t, command); r.status != want {
				t.Errorf("%s with %s gave %+v", setting, extra, r)
			}
		}
	}
}

func TestRewardLabelChoosesTheScoreOfAClassifierServedAlone(t *testing.T) {
	t.Parallel()
	file, request := testutil.TempFile(t, "file", "reward_label: 1\nmodel: "+fixture.Classifier(t, "llama-2").Dir), testutil.TempFile(t, "file", `{"instances": ["Thank you"]}`)
	score := func(flags ...string) float64 {
		var reply struct {
			Predictions []float64 `json:"predictions"`
		}
		stdout := mustRun(t, penstock(t, append([]string{"generate", "--submission", file, "--request", request}, flags...)...)).stdout
		if err := json.Unmarshal([]byte(stdout), &reply); err != nil {
			t.Fatal(err)
		}
		return reply.Predictions[0]
	}
	second, first := score(), score("--reward-label=0")
	if first == second || !(math.Abs(first+second-1) <= 1e-6) || score("--reward-label=LABEL_0") != first {
		t.Errorf("the two labels' probabilities are %v and %v", first, second)
	}
	wantFailure(t, penstock(t, "generate", "--submission", file, "--request", request, "--reward-label=safe"), "safe", "LABEL_1")
}

func TestDoctorAsJSON(t *testing.T) {
	t.Parallel()
	var report struct {
		Version int            `json:"version"`
		CPU     map[string]any `json:"cpu"`
		GPUs    []any          `json:"gpus"`
	}
	stdout := mustRun(t, penstock(t, "doctor", "--json")).stdout
	err := json.Unmarshal([]byte(stdout), &report)
	if rate, _ := report.CPU["bytes_per_second"].(float64); err != nil || report.Version != 1 || rate <= 0 || report.GPUs == nil {
		t.Errorf("%v in %s", err, stdout)
	}
	testutil.Contains(t, stdout, `"instruction_sets"`, `"key": "portable"`, `"chosen": true`)
	if report.CPU["int8_operations_per_second"] == nil {
		t.Errorf("the chosen set's peaks are missing from %s", stdout)
	}
	stdout = wantFailure(t, penstock(t, "doctor", "--json", "--device=cuda:999"))
	if err := json.Unmarshal([]byte(stdout), &report); err != nil {
		t.Error(err)
	}
	testutil.Contains(t, stdout, `"device": "cuda:999"`, `"self_test_passed": false`, `"error": "`)
}
