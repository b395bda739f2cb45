//go:build cuda && sim && slow

package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cuda"
	"github.com/penstock-llm/penstock/server"
)

type object = map[string]any

// caller posts a body to a server, and decodes the reply.
type caller func(path string, body object, reply any)

// serveHere serves in the test's own process, where the simulator's counters can be read.
func serveHere(t *testing.T, args ...string) caller {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	parsed, err := newParser().Parse(append([]string{"serve"}, args...))
	check(err)
	c := parsed.Selected().Target.Addr().Interface().(*serveCommand)
	_, options, err := c.settle(io.Discard)
	check(err)
	srv := server.New(server.Options{Names: []string{"real"}, ClientTimeout: c.ClientTimeout})
	check(srv.Open(t.Context(), options))
	var listeners [2]net.Listener
	for i := range listeners {
		listeners[i], err = openPort(c.Host, 0, "port")
		check(err)
	}
	served := make(chan error)
	go func() { served <- srv.Serve(listeners[0], listeners[1]) }()
	t.Cleanup(func() { check(errors.Join(srv.Shutdown(context.Background()), <-served)) })

	return func(path string, body object, reply any) {
		t.Helper()
		request, err := json.Marshal(body)
		check(err)
		response, err := http.Post("http://"+listeners[0].Addr().String()+path, "application/json", bytes.NewReader(request))
		check(err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		if check(err); response.StatusCode != http.StatusOK {
			t.Fatalf("%s gave %d: %s", path, response.StatusCode, text)
		}
		check(json.Unmarshal(text, reply))
	}
}

// realRewardModel is SmolLM2 with a head made of two rows of its own, so that a score is a difference of two logprobs.
func realRewardModel(t *testing.T) string {
	const endOfTurn, newline = 2, 198
	source, dir := fixture.Real(t, fixture.SmolLM2), t.TempDir()
	for _, name := range []string{"config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"} {
		content, err := os.ReadFile(filepath.Join(source, name)) // through the cache's links
		if err = cmp.Or(err, os.WriteFile(filepath.Join(dir, name), content, 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(config object) {
		config["architectures"], config["num_labels"] = []string{"LlamaForSequenceClassification"}, 1
	})
	fixture.EditTensors(t, filepath.Join(dir, "model.safetensors"), func(tensors map[string]fixture.Tensor) {
		table := tensors["model.embed_tokens.weight"]
		row := func(token int) []float32 {
			values := make([]float32, table.Shape[1])
			floats.Decode(values, table.Data[token*len(values)*kernels.BF16.Size():], kernels.BF16)
			return values
		}
		head := row(endOfTurn)
		for i, x := range row(newline) {
			head[i] -= x
		}
		tensors["score.weight"] = fixture.NewTensor(kernels.F32, head, 1, len(head))
	})
	return dir
}

type ranked struct {
	Predictions []struct {
		Text       string `json:"text"`
		ModelInput string `json:"model_input"`
		Candidates []struct {
			Text   string  `json:"text"`
			Reward float64 `json:"reward"`
		} `json:"candidates"`
	} `json:"predictions"`
}

type completed struct {
	Choices []struct {
		TokenIDs []int `json:"token_ids"`
		Logprobs struct {
			Tokens []float64 `json:"token_logprobs"`
		} `json:"logprobs"`
	} `json:"choices"`
}

// The CPU and the GPU round activations to 8 bits, each in its own way. With the emulation in internal/quantize
// for the GPU, that parts logprobs of prose by 0.12 in the mean, and these rewards by 0.28. The limits are
// about twice that, since there are few samples. Rounding the weights to 4 bits moves them by 0.61 and 1.02.
const logprobLimit, rewardLimit = 0.25, 0.6

func TestSlowBestOfSevenInInt4WithInt8Activations(t *testing.T) {
	const bestOf, replyTokens, predict = 7, 4, "/v1/models/real:predict"
	generator, reward := fixture.Real(t, fixture.SmolLM2), realRewardModel(t)
	common := []string{"--quantize=int4", "--kv-pages=64", "--page-size=8", "--max-batch-tokens=128", "--stall-timeout=0", "--tune=off"}
	t.Cleanup(cuda.Simulate(cuda.SimConfig{Capability: 89}))
	gpu := serveHere(t, append(common, generator, "--device=cuda", "--activations=int8", "--reward-model="+reward, "--reward-quantize=int4")...)
	cuda.TakeSimStats(0) // the self-test ran every kernel

	conversation := object{"bot_name": "Ada", "chat_history": []object{
		{"sender": "Ada", "message": "Have you walked far?"}, {"sender": "user", "message": "Twenty miles, and I'm so tired."},
	}}
	var answer ranked
	gpu(predict, object{"instances": []object{conversation}, "parameters": object{
		"best_of": bestOf, "max_output_tokens": replyTokens, "top_k": 80, "min_p": 0.05, "seed": 1, "details": true,
	}}, &answer)
	best := answer.Predictions[0]
	t.Logf("%q: %v", best.ModelInput, best.Candidates)
	var replies []string
	var rewards []float64
	for _, c := range best.Candidates {
		replies, rewards = append(replies, c.Text), append(rewards, c.Reward)
	}
	if len(replies) != bestOf || best.Text != replies[0] || rewards[0] != slices.Max(rewards) || rewards[0] == slices.Min(rewards) {
		t.Fatalf("%q is not the best of %d", best.Text, bestOf)
	}
	wantIntegerProducts(t, cuda.TakeSimStats(0))

	var scored ranked
	var cpuRewards []float64
	conversation["candidates"] = replies
	serveHere(t, append(common, reward, "--device=cpu", "--threads=1")...)(predict, object{"instances": []object{conversation}}, &scored)
	for _, c := range scored.Predictions[0].Candidates {
		cpuRewards = append(cpuRewards, c.Reward)
	}
	wantNear(t, "rewards", rewards, cpuRewards, rewardLimit)

	// The predict route has no logprobs, so the GPU samples again, and the CPU scores those tokens.
	var prompt struct {
		Tokens []int `json:"tokens"`
	}
	var sampled completed
	gpu("/tokenize", object{"prompt": best.ModelInput}, &prompt)
	gpu("/v1/completions", object{
		"prompt": prompt.Tokens, "n": bestOf, "max_tokens": replyTokens, "top_k": 80, "min_p": 0.05, "seed": 1, "logprobs": 0, "return_token_ids": true,
	}, &sampled)
	cpu := serveHere(t, append(common, generator, "--device=cpu", "--threads=1")...)
	var logprobs, cpuLogprobs []float64
	for _, choice := range sampled.Choices {
		var echoed completed
		cpu("/v1/completions", object{"prompt": slices.Concat(prompt.Tokens, choice.TokenIDs), "max_tokens": 0, "echo": true, "logprobs": 0}, &echoed)
		logprobs = append(logprobs, choice.Logprobs.Tokens...)
		cpuLogprobs = append(cpuLogprobs, echoed.Choices[0].Logprobs.Tokens[len(prompt.Tokens):]...)
	}
	wantNear(t, "logprobs", logprobs, cpuLogprobs, logprobLimit)
}

// wantIntegerProducts allows BF16 only for the heads, which are not in 4 bits.
func wantIntegerProducts(t *testing.T, stats cuda.SimStats) {
	t.Helper()
	var instructions int64
	for name, kernel := range stats.Kernels {
		if strings.HasPrefix(name, "linear_w4a8") {
			instructions += kernel.TensorInstructions
		} else if strings.Contains(name, "int4") {
			t.Errorf("%s widened 4-bit weights to BF16", name)
		}
	}
	if t.Logf("%d of %d tensor instructions were on integers", instructions, stats.Total().TensorInstructions); instructions == 0 {
		t.Error("no product ran on integers")
	}
}

func wantNear(t *testing.T, what string, gpu, cpu []float64, limit float64) {
	t.Helper()
	if len(gpu) != len(cpu) || len(gpu) == 0 {
		t.Fatalf("the GPU gave %d %s, and the CPU %d", len(gpu), what, len(cpu))
	}
	mean := 0.0
	for i := range gpu {
		mean += math.Abs(gpu[i]-cpu[i]) / float64(len(gpu))
	}
	if t.Logf("%s differ by %.3f in the mean:\nGPU %.2f\nCPU %.2f", what, mean, gpu, cpu); !(mean < limit) {
		t.Errorf("the %s differ by more than %v", what, limit)
	}
}
