package main

import (
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
)

const submissionFile = "submission.json"

// writeRewardModel fills a folder with a classifier that has a tied Llama model's layers and a random head, and with a
// submission that ranks by it.
func writeRewardModel(dir, model string) error {
	model, err := filepath.Abs(model)
	if err != nil {
		return err
	}
	text, err := os.ReadFile(filepath.Join(model, "config.json"))
	if err != nil {
		return err
	}
	var config map[string]any
	if err := json.Unmarshal(text, &config); err != nil {
		return err
	}
	config["architectures"], config["num_labels"] = []string{"LlamaForSequenceClassification"}, 1
	if text, err = json.Marshal(config); err != nil {
		return err
	}
	width, _ := config["hidden_size"].(float64) // the server refuses a config without it

	write := func(name string, data []byte) error { return os.WriteFile(filepath.Join(dir, name), data, 0o666) }
	link := func(name, target string) error {
		return os.Symlink(filepath.Join(model, target), filepath.Join(dir, name))
	}
	return errors.Join(
		write("config.json", text),
		write(submissionFile, []byte(`{"reward_model": ".", "reward_quantize": "int8", "reward_max_input_tokens": 512}`)),
		// The index need name only one tensor of each shard.
		write("model.safetensors.index.json", []byte(`{"weight_map": {"model.norm.weight": "layers.safetensors", "score.weight": "head.safetensors"}}`)),
		write("head.safetensors", randomHead(int(width))),
		link("layers.safetensors", "model.safetensors"),
		link("tokenizer.json", "tokenizer.json"),
		link("tokenizer_config.json", "tokenizer_config.json"),
	)
}

// randomHead is a safetensors file that holds score.weight, the same in every run.
func randomHead(width int) []byte {
	header := fmt.Sprintf(`%-128s`, fmt.Sprintf(`{"score.weight": {"dtype": "F32", "shape": [1, %d], "data_offsets": [0, %d]}}`, width, 4*width))
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	random := rand.New(rand.NewPCG(1, 0))
	for range width {
		file = binary.LittleEndian.AppendUint32(file, math.Float32bits(float32(0.02*random.NormFloat64())))
	}
	return file
}
