package model

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
)

// window is how many tokens of the prose a real model sees at once.
const window = 512

func TestRealModels(t *testing.T) {
	for name, hubName := range map[string]string{"smollm2": fixture.SmolLM2, "gpt2": fixture.GPT2} {
		t.Run(name, func(t *testing.T) {
			dir, want := fixture.Real(t, hubName), fixture.ReadReference(t, name)
			if revision := filepath.Base(dir); revision != want.Revision {
				t.Fatalf("the fixture gave revision %s, but testdata/make_real.py made the reference from %s", revision, want.Revision)
			}
			if !slices.Equal(encodeProse(t, dir), want.Tokens) {
				t.Error("the prose has other token ids than transformers gives it")
			}
			checkChatPrompt(t, dir, want)

			stored := open(t, "cpu", dir, Options{MaxRows: window})
			const prompt = 340
			scored := want.Tokens[:len(want.Logprobs)+1]
			stored.run(stored.batch(scored[:prompt], 0), stored.model.Forward)
			wantClose(t, "decode", stored.score(scored, prompt, 1), want.Logprobs[prompt:])
			logprobs := scoreWindows(stored, want.Tokens)
			wantClose(t, "prefill", logprobs[:len(want.Logprobs)], want.Logprobs)

			quantized := open(t, "cpu", dir, Options{MaxRows: window, Format: kernels.Int8})
			before, after := perplexity(logprobs), perplexity(scoreWindows(quantized, want.Tokens))
			t.Logf("perplexity %.3f as stored, %.3f in int8: %+.2f%%", before, after, 100*(after/before-1))
			if !(after <= 1.01*before) {
				t.Error("int8 raises perplexity by more than 1%")
			}
		})
	}
}

var realEncoders = []string{"minilm", "distilbert-sst2"}

// realEncoder downloads one of realEncoders, and gives transformers' logits with it.
func realEncoder(t *testing.T, name string) fixture.Classified {
	var c struct {
		fixture.Classified
		Model    string `json:"model"`
		Revision string `json:"revision"`
	}
	fixture.ReadJSON(t, fixture.Testdata(t, "reference", name+".json"), &c)
	c.Dir = fixture.Real(t, c.Model+"@"+c.Revision)
	return c.Classified
}

func TestRealModelEncoders(t *testing.T) {
	for _, name := range realEncoders {
		t.Run(name, func(t *testing.T) {
			want := realEncoder(t, name)
			checkEncoderTexts(t, want)
			wantLogits(t, "as stored", newBackend(t, "cpu"), want, logitTolerance)
			got := openEncoder(newBackend(t, "cpu"), want.Dir, Options{Format: kernels.Int8}).logits(want.Inputs, want.Seconds)
			wantWithin(t, "int8", got, slices.Concat(want.Logits...), 0.1, 0.3)
		})
	}
}

func scoreWindows(s *sequence, tokens []int32) (logprobs []float32) {
	for part := range slices.Chunk(tokens, window) {
		logprobs = append(logprobs, s.prefill(part)...)
	}
	return logprobs
}

func perplexity(logprobs []float32) float64 {
	sum := 0.0
	for _, logprob := range logprobs {
		sum += float64(logprob)
	}
	return math.Exp(-sum / float64(len(logprobs)))
}
