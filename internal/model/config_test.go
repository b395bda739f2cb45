package model

import (
	"math"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
)

type files = map[string]string

func folder(t *testing.T, contents files) string {
	t.Helper()
	dir := t.TempDir()
	for name, content := range contents {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// configJSON adds fields, each with a leading comma, to a config that has only its type.
func configJSON(architecture, fields string) string {
	return `{"model_type": "` + architecture + `"` + fields + `}`
}

func mustRead(t *testing.T, architecture, fields string) *Config {
	t.Helper()
	return testutil.Must(ReadConfig(folder(t, files{"config.json": configJSON(architecture, fields)})))
}

// The values are those of transformers' configuration classes.
func TestDefaults(t *testing.T) {
	large := func(c Config, window int) Config {
		c.Layers, c.Hidden, c.Heads, c.HeadSize, c.Epsilon = 32, 4096, 32, 128, 1e-6
		layer := Attention{Scale: float32(1 / math.Sqrt(128)), Window: window}
		for i := range 64 {
			layer.Frequencies = append(layer.Frequencies, float32(math.Pow(10000, -float64(i)/64)))
		}
		c.Attention = slices.Repeat([]Attention{layer}, 32)
		return c
	}
	for _, want := range []Config{
		large(Config{Architecture: "llama", Vocabulary: 32000, Context: 2048, Intermediate: 11008, KVHeads: 32, EndTokens: []int32{2}, layout: decoder{}}, 0),
		large(Config{Architecture: "mistral", Vocabulary: 32000, Context: 131072, Intermediate: 14336, KVHeads: 8, EndTokens: []int32{2}, layout: decoder{}}, 4096),
		large(Config{Architecture: "qwen2", Vocabulary: 151936, Context: 32768, Intermediate: 22016, KVHeads: 32, layout: decoder{qkvBias: true}}, 0),
		large(Config{Architecture: "qwen3", Vocabulary: 151936, Context: 32768, Intermediate: 22016, KVHeads: 32, layout: decoder{qkNorm: true}}, 0),
		{
			Architecture: "gpt2", Vocabulary: 50257, Context: 1024, Layers: 12, Hidden: 768, Intermediate: 3072,
			Heads: 12, KVHeads: 12, HeadSize: 64, Epsilon: 1e-5, Attention: slices.Repeat([]Attention{{Scale: 0.125}}, 12),
			TiedHead: true, Conv1D: true, EndTokens: []int32{50256}, layout: gpt2{}, layerNorms: true, preciseHead: true,
		},
	} {
		want.PadToken, want.MayClassify = -1, true
		if got := mustRead(t, want.Architecture, ""); !reflect.DeepEqual(*got, want) {
			t.Errorf("got  %+v\nwant %+v", *got, want)
		}
	}
}

func TestHeads(t *testing.T) {
	for _, test := range []struct {
		architecture, fields string
		kvHeads, headSize    int
	}{
		{"llama", `, "head_dim": 16`, 4, 16},
		{"llama", `, "head_dim": 16.0`, 4, 16},
		{"llama", `, "head_dim": null`, 4, 8},
		{"llama", ``, 4, 8},
		{"mistral", `, "num_key_value_heads": null, "head_dim": null`, 4, 8},
		{"qwen2", `, "num_key_value_heads": 2`, 2, 8},
		{"qwen3", `, "num_key_value_heads": null`, 4, 128},
		{"qwen3", `, "num_key_value_heads": 1, "head_dim": null`, 1, 8},
	} {
		c := mustRead(t, test.architecture, `, "hidden_size": 32, "num_attention_heads": 4`+test.fields)
		if c.KVHeads != test.kvHeads || c.HeadSize != test.headSize {
			t.Errorf("%+v: got %d KV heads of size %d", test, c.KVHeads, c.HeadSize)
		}
	}
}

func TestSettingsThatChangeNothing(t *testing.T) {
	for _, test := range []struct{ architecture, fields string }{
		{"llama", `, "rope_scaling": null, "rope_parameters": null, "quantization_config": null, "architectures": null, "mlp_bias": null`},
		{"llama", `, "rope_scaling": {}, "partial_rotary_factor": 1.0, "pretraining_tp": 2, "hidden_act": "swish", "unheard_of": [1]`},
		{"llama", `, "architectures": ["LLaMAForCausalLM"], "vocab_size": 5, "vocab_size": 32000`},
		{"qwen2", `, "sliding_window": 0, "use_sliding_window": false, "max_window_layers": 0`},
		{"llama", `, "time_step_limit": [0.0, Infinity], "best": -Infinity, "loss": NaN, "limit": {"__float__": "Infinity"}`},
		{"llama", `, "_name_or_path": "/home/ren\udce9", "transformers_weights": "model.safetensors", "configuration_files": []`},
		{"llama", `, "auto_map": {"AutoModelForCausalLM": "modeling_llama.LlamaForCausalLM", "AutoModelForSequenceClassification": "a.B"}`},
		{"gpt2", `, "activation_function": "gelu_python_tanh"`},
		{"gpt2", `, "activation_function": "gelu_accurate"`},
		{"gpt2", `, "n_inner": null, "n_ctx": 77`},
	} {
		if got, want := mustRead(t, test.architecture, test.fields), mustRead(t, test.architecture, ""); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v", test.fields, got)
		}
	}
}

// Llama 3.1's own settings: wavelengths under 2048 stay, those over 8192 stretch eightfold.
func TestLlama3Frequencies(t *testing.T) {
	plain := mustRead(t, "llama", `, "rope_theta": 500000`).Attention[0].Frequencies
	scaled := mustRead(t, "llama", `, "rope_theta": 500000, "rope_scaling": {"rope_type": "llama3", "factor": 8,
		"low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}`).Attention[0].Frequencies
	for i, frequency := range plain {
		kept := min(max((8192*float64(frequency)/(2*math.Pi)-1)/3, 0), 1)
		if want := float64(frequency) * ((1-kept)/8 + kept); !(math.Abs(float64(scaled[i])/want-1) <= 1e-6) {
			t.Errorf("frequency %d is %v, want %v", i, scaled[i], want)
		}
	}
}

// transformers' defaults are gpt-oss-120b, whose YaRN ramp runs from 8.092779 to 17.398025.
func TestGPTOSSDefaults(t *testing.T) {
	c := testutil.Must(ReadConfig(folder(t, files{"config.json": configJSON("gpt_oss", "")})))
	got := []int{c.Layers, c.Hidden, c.Heads, c.KVHeads, c.HeadSize, c.Experts, c.ChosenExperts, c.Attention[0].Window, c.Attention[1].Window, c.Attention[34].Window}
	if want := []int{36, 2880, 64, 8, 64, 128, 4, 128, 0, 128}; !slices.Equal(got, want) || c.Epsilon != 1e-5 || c.layout.(gptOSS).activationLimit != 7 {
		t.Errorf("got %+v", c)
	}
	if want := 1.346574 * 1.346574 / 8; !(math.Abs(float64(c.Attention[0].Scale)/want-1) <= 1e-6) {
		t.Errorf("the scale is %v, want %v", c.Attention[0].Scale, want)
	}
	for i, frequency := range c.Attention[0].Frequencies {
		slowed := min(max((float64(i)-8.092779)/(17.398025-8.092779), 0), 1)
		if want := math.Pow(150000, -float64(i)/32) * (1 - slowed + slowed/32); !(math.Abs(float64(frequency)/want-1) <= 1e-5) {
			t.Errorf("frequency %d is %v, want %v", i, frequency, want)
		}
	}
}

func TestEndTokens(t *testing.T) {
	const bom = "\ufeff"
	for _, test := range []struct {
		config, generation string
		want               []int32
	}{
		{`, "eos_token_id": 2`, `{"eos_token_id": [2, 7]}`, []int32{2, 7}},
		{`, "eos_token_id": [9, 3]`, `{"eos_token_id": 0}`, []int32{0, 3, 9}},
		{`, "eos_token_id": 5`, `{"eos_token_id": null}`, []int32{5}},
		{``, `{"eos_token_id": 7}`, []int32{7}},
		{`, "eos_token_id": null`, `{}`, nil},
		{`, "eos_token_id": [-1, 4, 32000, 4294967297]`, `{}`, []int32{4}},
	} {
		got := testutil.Must(ReadConfig(folder(t, files{
			"config.json": bom + configJSON("llama", test.config), "generation_config.json": bom + test.generation,
		})))

		if !slices.Equal(got.EndTokens, test.want) {
			t.Errorf("%+v: got %v", test, got.EndTokens)
		}
	}
}

func TestLabels(t *testing.T) {
	if c := mustRead(t, "gpt2", `, "id2label": {"0": "a"}`); c.Task != Generate || c.Labels.Names != nil {
		t.Errorf("a generator has task %d, labels %q", c.Task, c.Labels.Names)
	}
	for fields, want := range map[string][]string{
		``:                         {"LABEL_0", "LABEL_1"},
		`, "num_labels": 3`:        {"LABEL_0", "LABEL_1", "LABEL_2"},
		`, "id2label": {"0": "a"}`: {"a"},
		`, "id2label": {"1": "unsafe", "0": "safe"}, "label2id": {"x": 0, "y": 1}`:             {"safe", "unsafe"},
		`, "id2label": {"0": 1, "1": 2.5}`:                                                     {"1", "2.5"},
		`, "id2label": {"0": "a", "1": "b"}, "num_labels": 1`:                                  {"LABEL_0"},
		`, "label2id": {"bad": 2, "good": "0", "fair": 1}`:                                     {"good", "fair", "bad"},
		`, "id2label": {"0": "LABEL_0", "1": "LABEL_1"}, "label2id": {"safe": 0, "unsafe": 1}`: {"safe", "unsafe"},
		`, "id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0, "LABEL_1": 1}`:             {"LABEL_0"},
	} {
		if c := mustRead(t, "gpt2", classifier+fields); c.Task != Classify || !slices.Equal(c.Labels.Names, want) {
			t.Errorf("%s: got task %d, labels %q", fields, c.Task, c.Labels.Names)
		}
	}
}

const classifier = `, "architectures": ["GPT2ForSequenceClassification"]`

func TestClassifierSettings(t *testing.T) {
	type read struct {
		multiLabel, regression bool
		pad                    int32
	}
	for fields, want := range map[string]read{
		`, "problem_type": null, "pad_token_id": null`:                        {pad: -1},
		`, "problem_type": "single_label_classification", "pad_token_id": -1`: {pad: -1},
		`, "problem_type": "multi_label_classification", "pad_token_id": 0`:   {multiLabel: true},
		`, "problem_type": "regression", "pad_token_id": 50256`:               {regression: true, pad: 50256},
		`, "pad_token_id": 50257`:                                             {pad: -1},
	} {
		if c := mustRead(t, "gpt2", classifier+fields); (read{c.Labels.multiLabel, c.Labels.regression, c.PadToken}) != want {
			t.Errorf("%s: got %+v", fields, c)
		}
	}
}

var refusedConfigs = []struct{ architecture, fields, want string }{
	{"gemma2", ``, `model_type is "gemma2", which is not supported; use a model with one of: bert, distilbert, gpt2, gpt_oss, llama, mistral, modernbert, qwen2, qwen3, roberta, xlm-roberta`},
	{"llama", `, "model_type": null`, "model_type is null"},
	{"llama", `, "architectures": ["LlamaForTokenClassification"]`, "LlamaForTokenClassification"},
	{"gpt2", `, "architectures": ["LlamaForSequenceClassification"]`, "(GPT2LMHeadModel) or a reward model (GPT2ForSequenceClassification)"},
	{"gpt2", `, "architectures": ["GPT2ForSequenceClassification"], "num_labels": 0`, "num_labels is 0"},
	{"gpt2", `, "architectures": ["GPT2ForSequenceClassification"], "id2label": {"1": "a", "2": "b"}`, "id2label.0 is missing"},
	{"gpt2", `, "architectures": ["GPT2ForSequenceClassification"], "problem_type": "ranking"`, `problem_type is "ranking"`},
	{"llama", `, "architectures": [3]`, "architectures is [3]"},
	{"llama", `, "quantization_config": {"quant_method": "hqq"}`, `quantization_config.quant_method is "hqq"`},
	{"llama", `, "is_causal": false`, "is_causal"},
	{"llama", `, "per_layer_config": {"0": {"intermediate_size": 8}}`, "per_layer_config"},
	{"llama", `, "attention_chunk_size": 8`, "attention_chunk_size"},
	{"llama", `, "kv_sharing_modes": ["reuse"]`, "kv_sharing_modes"},
	{"llama", `, "configuration_files": ["config.4.0.0.json"]`, "configuration_files"},
	{"llama", `, "transformers_weights": "tuned.safetensors"`, `transformers_weights is "tuned.safetensors"`},
	{"llama", `, "auto_map": {"AutoModelForCausalLM": "org/code--modeling.Other"}`, `auto_map.AutoModelForCausalLM is "org/code--modeling.Other"`},
	{"gpt2", classifier + `, "auto_map": {"AutoModelForSequenceClassification": "modeling.Gated"}`, "modeling.Gated"},
	{"llama", `, "quantization_config": {"load_in_4bit": true}`, "bitsandbytes"},
	{"llama", `, "quantization_config": {"quant_method": "gptq", "adapter": {"name": "lora"}}`, "quantization_config.adapter"},
	{"llama", `, "quantization_config": {"quant_method": "modelopt"}`, `"modelopt"`},
	{"llama", `, "rope_theta": Infinity`, `rope_theta is "Infinity"`},
	{"llama", `, "rms_norm_eps": NaN`, `rms_norm_eps is "NaN"`},
	{"llama", ",\n\"vocab_size\": 5,\n", "config.json:2: not valid JSON: a comma follows"},
	{"llama", `, "hidden_act": "gelu"`, `hidden_act is "gelu"`},
	{"gpt2", `, "activation_function": "gelu"`, `activation_function is "gelu"`},
	{"gpt2", `, "add_cross_attention": true`, "add_cross_attention"},

	{"llama", `, "rope_scaling": {"type": "invented"}`, `rope_scaling.type is "invented"`},
	{"llama", `, "rope_scaling": {"rope_type": "dynamic", "type": "linear", "factor": 2}`, `rope_scaling.rope_type is "dynamic"`},
	{"qwen3", `, "rope_parameters": {"rope_type": "longrope", "factor": 4}`, `rope_parameters.rope_type is "longrope"`},
	{"qwen3", `, "rope_parameters": {"rope_type": "yarn", "rope_theta": 1}`, "with yarn it must be above 1"},
	{"qwen3", `, "rope_parameters": {"rope_type": "yarn", "attention_factor": -1}`, "attention_factor is -1"},
	{"qwen3", `, "rope_parameters": {"full_attention": {"rope_theta": 5}}`, "rope_parameters.full_attention"},
	{"llama", `, "rope_scaling": {"type": "linear"}`, "rope_scaling.factor is missing"},
	{"llama", `, "rope_scaling": {"type": "linear", "factor": 0}`, "rope_scaling.factor is 0"},
	{"llama", `, "rope_scaling": {"type": "llama3", "factor": 8, "low_freq_factor": 4, "high_freq_factor": 1}`, "high_freq_factor"},
	{"llama", `, "rope_scaling": "linear"`, "must be an object"},
	{"llama", `, "rope_theta": -1`, "rope_theta is -1"},
	{"llama", `, "partial_rotary_factor": 0.5`, "partial_rotary_factor 0.5"},
	{"llama", `, "rope_parameters": {"partial_rotary_factor": 0.25}`, "partial_rotary_factor 0.25"},

	{"gpt_oss", `, "num_local_experts": 2`, "num_experts_per_tok (4) is above num_local_experts (2)"},
	{"gpt_oss", `, "num_local_experts": 513`, "from 1 to 512"},
	{"gpt_oss", `, "num_experts_per_tok": 9`, "from 1 to 8"},
	{"gpt_oss", `, "swiglu_alpha": 1`, "swiglu_alpha 1"},
	{"gpt_oss", `, "hidden_size": 2890, "quantization_config": {"quant_method": "mxfp4"}`, "multiples of 32"},
	{"gpt_oss", `, "quantization_config": {"quant_method": "awq"}`, `"awq" is not supported for gpt_oss`},
	{"llama", `, "quantization_config": {"quant_method": "mxfp4"}`, `"mxfp4" is not supported for llama`},

	{"mistral", `, "sliding_window": 0`, "sliding_window is 0"},
	{"qwen2", `, "num_hidden_layers": 2, "layer_types": ["full_attention"]`, "1 entries for 2 layers"},
	{"qwen2", `, "num_hidden_layers": 1, "layer_types": ["linear_attention"]`, "linear_attention"},
	{"qwen2", `, "num_hidden_layers": 1, "layer_types": ["sliding_attention"]`, "use_sliding_window"},

	{"llama", `, "hidden_size": -32`, "hidden_size is -32; it must be a whole number from 1"},
	{"llama", `, "hidden_size": "4096"`, `hidden_size is "4096"`},
	{"llama", `, "hidden_size": 16`, "head_dim"},
	{"llama", `, "num_attention_heads": 0`, "num_attention_heads is 0"},
	{"llama", `, "num_key_value_heads": 5`, "not a multiple of num_key_value_heads (5)"},
	{"llama", `, "head_dim": 7`, "must be even"},
	{"llama", `, "num_hidden_layers": 1e18`, "num_hidden_layers"},
	{"llama", `, "num_hidden_layers": 2.5`, "num_hidden_layers is 2.5"},
	{"llama", `, "vocab_size": 4294967297`, "vocab_size"},
	{"llama", `, "max_position_embeddings": 0`, "max_position_embeddings is 0"},
	{"llama", `, "hidden_size": 200000, "intermediate_size": 200000, "head_dim": 64`, "more than any machine"},
	{"gpt2", `, "n_positions": 2000000000`, "more than any machine"},
	{"gpt2", `, "n_head": 7`, "n_head (7)"},
	{"llama", `, "rms_norm_eps": -1e-5`, "rms_norm_eps"},
	{"llama", `, "tie_word_embeddings": "yes"`, "true or false"},
	{"llama", `, "eos_token_id": "</s>"`, "eos_token_id"},
	{"llama", `, "rope_theta": 1e999`, "rope_theta"},
}

func TestRefusedConfigs(t *testing.T) {
	for _, test := range refusedConfigs {
		_, err := ReadConfig(folder(t, files{"config.json": configJSON(test.architecture, test.fields)}))
		testutil.ErrorContains(t, err, "config.json", test.want)
	}
}

const lfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a21\nsize 269060552\n"

func TestFoldersWithoutAUsableConfig(t *testing.T) {
	good := configJSON("llama", "")
	for _, test := range []struct {
		contents files
		want     []string
	}{
		{files{}, []string{"has no config.json", "hub name"}},
		{files{"adapter_config.json": "{}", "adapter_model.safetensors": ""}, []string{"adapter", "merge"}},
		{files{"adapter_config.json": "{}", "config.json": good, "model.safetensors": ""}, []string{"adapter_config.json", "merge"}},
		{files{"config.json": configJSON("llama", `, "transformers_weights": "model.safetensors.index.json"`), "model.safetensors": ""}, []string{"transformers_weights"}},
		{files{"model-Q4_K_M.gguf": "GGUF"}, []string{"GGUF", "safetensors release"}},
		{files{"params.json": "{}", "consolidated.safetensors": ""}, []string{"params.json", "Hugging Face release"}},
		{files{"config.json": lfsPointer}, []string{"Git LFS pointer", "git lfs pull"}},
		{files{"config.json": ""}, []string{"config.json:1", "cut short", "download it again"}},
		{files{"config.json": "[]"}, []string{"not a JSON object"}},
		{files{"config.json": "null"}, []string{"model_type is missing"}},
		{files{"config.json": `{"num_experts": 32}`}, []string{"model_type is missing", "Hugging Face release", "original/"}},
		{files{"config.json": good, "generation_config.json": "{"}, []string{"generation_config.json:1", "cut short"}},
		{files{"config.json": good, "generation_config.json": `{"eos_token_id": [true]}`}, []string{"generation_config.json", "eos_token_id"}},
	} {
		_, err := ReadConfig(folder(t, test.contents))
		testutil.ErrorContains(t, err, test.want...)
	}
	_, err := ReadConfig(filepath.Join(fixture.Tiny(t, "llama"), "config.json"))
	testutil.ErrorContains(t, err, "is not a folder")
}

func FuzzConfig(f *testing.F) {
	for _, name := range slices.Concat(fixture.TinyNames(), fixture.EncoderNames()) {
		data := testutil.Must(os.ReadFile(fixture.Testdata(f, "tiny", name, "config.json")))
		f.Add(data)
	}
	for _, test := range refusedConfigs {
		f.Add([]byte(configJSON(test.architecture, test.fields)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, err := checkpoint.ParseSettings("config.json", data)
		if err != nil {
			return
		}
		c, err := newConfig(s, s)
		if err != nil {
			return
		}
		if min(c.Vocabulary, c.Context, c.Layers, c.Hidden, c.Intermediate, c.Heads, c.KVHeads, c.HeadSize) < 1 ||
			c.Heads%c.KVHeads != 0 || len(c.Attention) != c.Layers ||
			c.layout.names().positions == "" && 2*len(c.Attention[0].Frequencies) != c.HeadSize {
			t.Fatalf("accepted inconsistent sizes: %+v", c)
		}
		for _, number := range append(c.Attention[0].Frequencies, c.Epsilon, c.Attention[0].Scale) {
			if !(number > 0 && number <= math.MaxFloat32) {
				t.Fatalf("accepted %v in %+v", number, c)
			}
		}
	})
}
