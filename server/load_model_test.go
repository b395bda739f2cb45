package server

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// modelShape is the tiny Llama with a third layer, and by default a vocabulary of 1024 and a context of 2048.
type modelShape struct {
	vocabulary, context int
	llama3              bool   // has Llama 3's tokenizer
	split               string // a pattern that the tokenizer splits on
	template            string
}

func (m modelShape) write(b *testing.B) string {
	dir, vocabulary := tinyWithContext(b, cmp.Or(m.context, 2048)), cmp.Or(m.vocabulary, 1024)
	in := func(name string) string { return filepath.Join(dir, name) }
	fixture.EditJSON(b, in("config.json"), func(config obj) { config["num_hidden_layers"], config["vocab_size"] = 3, vocabulary })
	fixture.EditTensors(b, in("model.safetensors"), func(tensors map[string]fixture.Tensor) {
		for name, tensor := range maps.Clone(tensors) {
			tensors[strings.Replace(name, "layers.1.", "layers.2.", 1)] = tensor
		}
		for _, name := range []string{"model.embed_tokens.weight", "lm_head.weight"} {
			t := tensors[name]
			t.Data, t.Shape[0] = bytes.Repeat(t.Data, vocabulary/t.Shape[0]), vocabulary
			tensors[name] = t
		}
	})
	fixture.EditJSON(b, in("tokenizer_config.json"), func(config obj) { config["chat_template"] = cmp.Or(m.template, config["chat_template"].(string)) })
	if m.llama3 {
		testutil.WriteFile(b, in("tokenizer.json"), llama3Tokenizer(b))
		return dir
	}
	fixture.EditJSON(b, in("tokenizer.json"), func(file obj) {
		for ids := file["model"].(obj)["vocab"].(obj); len(ids) < vocabulary; {
			ids[fmt.Sprint("w", len(ids))] = len(ids)
		}
		if m.split != "" {
			split := obj{"type": "Split", "pattern": obj{"Regex": m.split}, "behavior": "Isolated"}
			file["pre_tokenizer"] = obj{"type": "Sequence", "pretokenizers": []any{split, file["pre_tokenizer"]}}
		}
	})
	return dir
}

func llama3Tokenizer(b *testing.B) string {
	data := os.Getenv("PENSTOCK_TEST_DATA")
	if data == "" {
		b.Skip("needs Llama 3's tokenizer: set PENSTOCK_TEST_DATA to the folder that holds tokenizers/")
	}
	zipped := testutil.ReadFile(b, filepath.Join(data, "tokenizers", "llama3.json.gz"))
	return string(testutil.Must(io.ReadAll(testutil.Must(gzip.NewReader(strings.NewReader(zipped))))))
}

// formattingJudge is a reward model without a chat template, so that it reads the formatter's text.
func formattingJudge(b *testing.B) string {
	dir := fixture.Classifier(b, "llama-1").Dir
	fixture.EditJSON(b, filepath.Join(dir, "config.json"), func(config obj) { config["max_position_embeddings"] = 2048 })
	fixture.EditJSON(b, filepath.Join(dir, "tokenizer_config.json"), func(config obj) { delete(config, "chat_template") })
	return dir
}
