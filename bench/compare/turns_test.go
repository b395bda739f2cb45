package main

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/kernels/cpu"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

func TestTheRewardModelLoadsAsAClassifier(t *testing.T) {
	dir := t.TempDir()
	if err := writeRewardModel(dir, "../../testdata/tiny/llama3"); err != nil {
		t.Fatal(err)
	}
	backend, err := cpu.New(cpu.Options{Threads: 1})
	if err != nil {
		t.Fatal(err)
	}
	defer backend.Close()
	e, err := engine.Open(backend, dir, engine.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	if labels := e.Info().Labels; len(labels.Names) != 1 {
		t.Errorf("it has the labels %+v", labels)
	}
}

// fakeLlamaServer keeps the prompts that it is sent. At call N, each of its 7 completions reports N computed tokens.
func fakeLlamaServer(t *testing.T, generated int) (url string, prompts chan string) {
	prompts = make(chan string, 100)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var request map[string]any
		if err := json.UnmarshalRead(r.Body, &request); err != nil {
			t.Error(err)
		}
		prompts <- fmt.Sprint(request["prompt"])
		one := fmt.Sprintf(`{"timings": {"prompt_n": %d, "predicted_n": %d}}`, len(prompts), generated)
		fmt.Fprintf(w, "[%s]", strings.Join(slices.Repeat([]string{one}, 7), ","))
	}))
	t.Cleanup(server.Close)
	return server.URL, prompts
}

func TestReplaySendsOurInputsAndCountsTheTimedTurns(t *testing.T) {
	turn := &penstockv1.Prediction{ModelInput: new("hi")}
	for _, bestFirst := range "abcdefg" {
		turn.Candidates = append(turn.Candidates, &penstockv1.Candidate{RewardInput: new(string(bestFirst))})
	}
	conversation := slices.Repeat([]*penstockv1.Prediction{turn}, untimedTurns+2)
	generator, prompts := fakeLlamaServer(t, 70)
	scorer, inputs := fakeLlamaServer(t, 1)
	took, err := replay(t.Context(), tokenizer.Bytes(), conversation, generator, scorer)
	if want := (1 + 7) * (5 + 6) / 2.0; err != nil || took.promptTokens != want {
		t.Fatalf("got %+v, %v; want %v tokens", took, err, want)
	}
	if prompt, scored := <-prompts, <-inputs; prompt != "[104 105]" || scored != "[[103] [102] [101] [100] [99] [98] [97]]" {
		t.Errorf("the generator got %s, and the scorer %s", prompt, scored)
	}

	hasty, _ := fakeLlamaServer(t, 69)
	if _, err := replay(t.Context(), tokenizer.Bytes(), conversation, hasty, scorer); err == nil || !strings.Contains(err.Error(), "of 70 tokens") {
		t.Errorf("short samples gave %v", err)
	}
}
