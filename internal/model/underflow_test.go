package model

import (
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// tinyGPT2KV divides the first layer's keys and values by 2²⁴, and makes up for it in its queries and output.
func tinyGPT2KV(all tensors) {
	for name, factors := range map[string][]float32{
		"c_attn.weight": {0x1p24, 0x1p-24, 0x1p-24}, "c_attn.bias": {0x1p24, 0x1p-24, 0x1p-24}, "c_proj.weight": {0x1p24},
	} {
		tensor := all["transformer.h.0.attn."+name]
		values, width := make([]float32, len(tensor.Data)/4), tensor.Shape[len(tensor.Shape)-1]
		floats.Decode(values, tensor.Data, kernels.F32)
		for i := range values {
			values[i] *= factors[i%width*len(factors)/width]
		}
		floats.Encode(tensor.Data, values, kernels.F32)
	}
}

func TestKeysAndValuesBelowF16KeepTheirDigits(t *testing.T) {
	dirs := map[string]string{"gpt2": withTensors(t, "gpt2", tinyGPT2KV)}
	for _, name := range []string{"llama", "qwen3", "gpt-oss"} {
		dirs[name] = fixture.Rescaled(t, name, 0x1p-24)
	}
	for name, dir := range dirs {
		want := fixture.ReadReference(t, "tiny-"+name)
		for _, backend := range []string{"ref", "cpu"} {
			wantClose(t, backend+"/"+name, openTiny(t, backend, dir).prefill(want.Tokens), want.Logprobs)
		}
	}
}

func TestOrdinaryKeysAndValuesAreNotScaled(t *testing.T) {
	for _, name := range fixture.TinyNames() {
		m := testutil.Must(Load(newBackend(t, "ref"), fixture.Tiny(t, name), Options{MaxRows: 1}))
		if slices.ContainsFunc(m.layers, func(l layer) bool { return l.attention.F16KeyScale != 0 || l.attention.F16ValueScale != 0 }) {
			t.Errorf("%s has scales for an F16 cache", name)
		}
	}
}
