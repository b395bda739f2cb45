//go:build clients

package clients_test

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// TestSlowAIPerf has the flags and lengths of Dynamo's gpt-oss-120b recipe, and a hundredth of its
// counts, which two cores can serve. Its 252 workers and 32 record processors become one of each.
func TestSlowAIPerf(t *testing.T) {
	const (
		concurrency, requests, warmup, entries = 36, 360, 36, 128
		input, output                          = 128, 1000
		model                                  = "gpt-oss-mxfp4"
	)
	artifacts := t.TempDir()
	s := serve(t, longContext(t, model), "org/tiny", false, "--no-prefix-cache", "--kv-pages=4096")
	args := strings.Fields(fmt.Sprintf(`profile --endpoint-type chat --endpoint /v1/chat/completions --streaming
		--synthetic-input-tokens-mean %[1]d --synthetic-input-tokens-stddev 0 --output-tokens-mean %[2]d --output-tokens-stddev 0
		--extra-inputs max_tokens:%[2]d --extra-inputs min_tokens:%[2]d --extra-inputs ignore_eos:true
		--extra-inputs {"nvext":{"ignore_eos":true}} --extra-inputs repetition_penalty:1.0
		--concurrency %[3]d --request-count %[4]d --warmup-request-count %[5]d --num-dataset-entries %[6]d --random-seed 100
		--workers-max 1 --record-processors 1 --ui simple`, input, output, concurrency, requests, warmup, entries))
	args = append(args, "--extra-inputs", "temperature: 0.0", "-H", "Authorization: Bearer NOT USED", "-H", "Accept: text/event-stream",
		"--model", s.Model, "--tokenizer", fixture.Tiny(t, model), "--url", s.URL, "--artifact-dir", artifacts,
		"--no-gpu-telemetry", "--no-server-metrics") // or it looks for exporters on other ports
	aiperf := command(t, tool(t, "aiperf/bin/aiperf"), args...)
	aiperf.Dir = artifacts
	// HF_HUB_OFFLINE would make it refuse a local tokenizer; with this endpoint it cannot reach the hub either.
	aiperf.Env = append(aiperf.Env, "AIPERF_HTTP_CONNECTION_LIMIT=252", "HF_HUB_DISABLE_TELEMETRY=1", "HF_ENDPOINT="+s.URL)
	mustRun(t, aiperf)

	type statistic struct {
		Avg float64 `json:"avg"`
	}
	var export struct {
		Requests   statistic `json:"request_count"`
		Errors     []any     `json:"error_summary"`
		Input      statistic `json:"input_sequence_length"`
		FirstToken statistic `json:"time_to_first_token"`
		InterToken statistic `json:"inter_token_latency"`
		Output     statistic `json:"output_sequence_length"`
		Rate       statistic `json:"request_throughput"`
	}
	fixture.ReadJSON(t, filepath.Join(artifacts, "profile_export_aiperf.json"), &export)
	t.Logf("%+v", export)
	testutil.Equal(t, export.Requests.Avg, requests, "requests that AIPerf measured")
	testutil.Equal(t, len(export.Errors), 0, "kinds of error")
	testutil.Equal(t, export.FirstToken.Avg > 0 && export.InterToken.Avg > 0, true, "it saw tokens arrive one after another")
	// AIPerf counts by tokenizing the text again, and a random model's text is often not UTF-8.
	testutil.Equal(t, s.metric(t, "generated_tokens_total"), (warmup+requests)*output, "generated tokens")
	testutil.Equal(t, s.metric(t, `requests_total\{code="OK"`), warmup+requests, "answered")
	testutil.Equal(t, s.metric(t, "kv_pages_used"), 0, "pages still in use")
}

// longContext gives a tiny model with room for a benchmark's lengths.
func longContext(t *testing.T, name string) string {
	dir := fixture.Copy(t, fixture.Tiny(t, name))
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(config object) { config["max_position_embeddings"] = 2048 })
	return dir
}

// metric gives the value of the first series that matches a pattern.
func (s server) metric(t *testing.T, pattern string) float64 {
	t.Helper()
	match := regexp.MustCompile(`(?m)^penstock_` + pattern + `.* (\S+)$`).FindSubmatch(s.call(t, http.MethodGet, "/metrics", nil))
	if match == nil {
		t.Fatalf("there is no metric %s", pattern)
	}
	value, err := strconv.ParseFloat(string(match[1]), 64)
	testutil.NoError(t, err)
	return value
}
