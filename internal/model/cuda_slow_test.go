//go:build cuda && slow

package model

import (
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestSlowRealModelsOnCUDA(t *testing.T) {
	for name, hubName := range map[string]string{"smollm2": fixture.SmolLM2, "gpt2": fixture.GPT2} {
		t.Run(name, func(t *testing.T) {
			const prompt, decoded = 128, 8
			want, s := fixture.ReadReference(t, name), openOnGPU(t, fixture.Real(t, hubName), Options{MaxRows: prompt + decoded})
			got := append(s.prefill(want.Tokens[:prompt+1]), s.score(want.Tokens[:prompt+decoded+1], prompt, 1)...)
			wantCloseInBF16(t, "prefill, then decode", got, want.Logprobs[:len(got)])
		})
	}
}

func TestSlowRealEncodersOnCUDA(t *testing.T) {
	for _, name := range realEncoders {
		t.Run(name, func(t *testing.T) { wantLogits(t, name, testutil.Must(gpu()), realEncoder(t, name), 0.04) })
	}
}
