package model

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestValueHeadsMatchTransformers(t *testing.T) {
	wrapped := renamed(strings.NewReplacer("model.", "pretrained_model.model.", "lm_head.", "pretrained_model.lm_head."))
	for _, test := range []struct {
		title, name string
		edit        func(tensors)
	}{
		{"as TRL saves it", "llama", func(tensors) {}},
		{"as the wrapper names it", "llama", wrapped},
		{"without the generator's head", "llama", func(all tensors) { delete(all, headName) }},
		{"tied", "llama3", func(tensors) {}},
		{"tied under the head's name", "llama3", renamed(strings.NewReplacer("model.embed_tokens.", "lm_head."))},
		{"GPT-2", "gpt2", func(tensors) {}},
	} {
		c := fixture.ValueHead(t, test.name)
		s := openTiny(t, "cpu", editTensors(t, c.Dir, test.edit))
		var got []float32
		for _, input := range c.Inputs {
			batch := s.batch(input, 0)
			batch.Outputs = []int32{int32(len(input) - 1)}
			got = append(got, s.logits(batch)...)
		}
		wantWithin(t, test.title, got, slices.Concat(c.Logits...), logitTolerance, logitTolerance)
	}
}

func TestOnlyTheWeightsShowAValueHead(t *testing.T) {
	// Its value is read at the last token, which is often both the end token and the pad token.
	dir := editConfig(t, fixture.ValueHead(t, "llama").Dir, map[string]any{"pad_token_id": 2})
	if c := testutil.Must(ReadConfig(dir)); c.Task != Classify || len(c.Labels.Names) != 1 || c.PadToken != -1 {
		t.Errorf("with its weights, the model is %+v", c)
	}
	testutil.NoError(t, os.Remove(filepath.Join(dir, "model.safetensors")))
	if c := testutil.Must(ReadConfig(dir)); c.Task != Generate || !c.MayClassify {
		t.Errorf("without them, it is %+v", c)
	}
	if testutil.Must(ReadConfig(fixture.Tiny(t, "llama"))).MayClassify {
		t.Error("a generator whose weights have been seen may still classify")
	}
}
