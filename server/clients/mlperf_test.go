//go:build clients

package clients_test

import (
	"encoding/binary"
	"encoding/hex"
	"encoding/json/v2"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// The benchmark's runs last 600 s. The Server scenario needs some 460 queries to bound a 99th percentile.
const userConf = `*.*.min_duration = 10000
*.*.min_query_count = 600
llama3_1-8b.Offline.min_query_count = 600
*.Offline.target_qps = 1000
*.Server.target_qps = 30
`

func loadGen(t *testing.T, s server, prompts [][]int32, flags ...string) (process *exec.Cmd, logs string) {
	var dataset []object
	for _, prompt := range prompts {
		dataset = append(dataset, object{"tok_input": prompt})
	}
	logs = t.TempDir()
	process = command(t, tool(t, "mlperf/bin/python"), append([]string{"../../bench/mlperf/run.py", s.URL, "--output", logs,
		"--dataset", writeFile(t, testutil.Must(json.Marshal(dataset))), "--user-conf", writeFile(t, []byte(userConf))}, flags...)...)
	process.Env = append(process.Env, "PENSTOCK_API_KEY="+s.Key, "SSL_CERT_FILE="+s.Cert)
	return process, logs
}

// Each prompt stops a token further into transformers' greedy continuation, so its answer is known.
func TestSlowLoadGenAccuracy(t *testing.T) {
	ref := fixture.ReadReference(t, "tiny-llama")
	var prompts [][]int32
	for end := ref.PromptLength; end+outputTokens <= len(ref.Tokens); end++ {
		prompts = append(prompts, ref.Tokens[:end])
	}
	s := serve(t, fixture.Tiny(t, "llama"), "tiny", true, "--no-prefix-cache", "--kv-pages=256")
	for _, scenario := range []string{"Offline", "Server"} {
		process, logs := loadGen(t, s, prompts, "--scenario", scenario, "--accuracy", "--max-tokens=8")
		testutil.Contains(t, mustRun(t, process), "No errors encountered")
		var answers []struct {
			Index int    `json:"qsl_idx"`
			Data  string `json:"data"`
		}
		fixture.ReadJSON(t, filepath.Join(logs, "mlperf_log_accuracy.json"), &answers)
		testutil.Equal(t, len(answers), len(prompts), scenario+" answers")
		for _, answer := range answers {
			want, err := binary.Append(nil, binary.LittleEndian, ref.Tokens[len(prompts[answer.Index]):][:outputTokens])
			testutil.NoError(t, err)
			testutil.Equal(t, strings.ToLower(answer.Data), hex.EncodeToString(want), scenario+" tokens")
		}
	}
}

// Whether LoadGen calls a run valid depends on the machine's speed, so that is logged and not asserted.
func TestSlowLoadGenPerformance(t *testing.T) {
	var prompts [][]int32
	for tokens, length := fixture.ReadReference(t, "tiny-llama").Tokens, 100; length < 400; length += 3 {
		prompts = append(prompts, slices.Repeat(tokens, 7)[:length])
	}
	dir := longContext(t, "llama")
	for scenario, result := range map[string]string{"Offline": "Tokens per second", "Server": "99.00 percentile first token latency"} {
		t.Run(scenario, func(t *testing.T) {
			s := serve(t, dir, "tiny", false, "--no-prefix-cache", "--kv-pages=8192")
			process, _ := loadGen(t, s, prompts, "--scenario", scenario)
			summary := mustRun(t, process)
			t.Log(summary)
			testutil.Contains(t, summary, "Scenario : "+scenario, result, "Min queries satisfied : Yes", "No errors encountered")
			testutil.Equal(t, s.metric(t, `requests_total\{code="OK"`) >= 600, true, "at least 600 answered")
			testutil.Equal(t, s.metric(t, "cached_tokens_total"), 0, "cached tokens")
			testutil.Equal(t, s.metric(t, "kv_pages_used"), 0, "pages still in use")
		})
	}
}

func TestSlowLoadGenStopsAtAFailure(t *testing.T) {
	s := serve(t, longContext(t, "llama"), "tiny", false, "--kv-pages=4096")
	prompts := [][]int32{fixture.ReadReference(t, "tiny-llama").Tokens}
	for flag, want := range map[string]string{
		"--scenario=Server": "--no-prefix-cache",
		"--model=absent":    "MODEL_NOT_FOUND",
		"--dataset=none":    "--dataset",
		"--benchmark=none":  "--benchmark",
		"--user-conf=none":  "--user-conf",
	} {
		process, _ := loadGen(t, s, prompts, flag)
		wantFailure(t, process, want)
	}
}
