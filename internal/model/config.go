package model

import (
	"errors"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
)

// The supported architectures, as config.json's model_type spells them.
const (
	Llama   = "llama"
	Mistral = "mistral"
	Qwen2   = "qwen2"
	Qwen3   = "qwen3"
	GPT2    = "gpt2"
	GPTOSS  = "gpt_oss"
)

// Config describes a model in terms that are the same for every architecture.
type Config struct {
	Architecture string
	Task         Task

	Vocabulary   int // rows of the embedding, which may be more than the tokenizer has ids
	Context      int
	Layers       int
	Hidden       int // width of the residual stream
	Intermediate int // width inside the MLP, or each expert
	Heads        int
	KVHeads      int
	HeadSize     int

	// Each token goes through ChosenExperts of a layer's Experts. Both are zero if it has one MLP.
	Experts, ChosenExperts int
	ActivationLimit        float32 // see [kernels.ExpertsSpec]

	Epsilon float32 // of every norm
	// Frequencies holds RoPE's HeadSize/2 angles per position. It is nil for learned positions.
	Frequencies []float32
	// Attention has an entry for each layer.
	Attention []Attention

	// Labels counts a sequence classifier's logits. It is zero for a model that generates text.
	Labels int
	// LabelNames has an entry for each logit: LABEL_0 and so on, where config.json names none.
	LabelNames []string
	// Logits become probabilities by a softmax, unless each has a sigmoid of its own (MultiLabel) or
	// is a value as it stands (Regression).
	MultiLabel, Regression bool
	// A classifier reads its input at the last token that is not PadToken, which is -1 if there is none.
	PadToken int32

	TiedHead   bool // the output head is the embedding
	QKVBias    bool
	OutputBias bool // on attention's output projection
	MLPBias    bool
	QKNorm     bool // queries and keys are normalised before rotation
	Sinks      bool // each head has a logit of its own in attention's softmax

	Quantization checkpoint.Quantization

	// EndTokens are the ids that config.json or generation_config.json say end a reply.
	EndTokens []int32
}

// Attention holds the settings that may differ between layers.
type Attention struct {
	Scale  float32 // of a query's dot product with a key
	Window int     // positions that a query sees, its own included; zero is all
}

// ReadConfig reads the folder's config.json and, if there is one, generation_config.json.
func ReadConfig(dir string) (*Config, error) {
	s, generation, err := checkpoint.ReadSettings(dir)
	if err != nil {
		return nil, err
	}
	return newConfig(s, generation)
}

func newConfig(model, generation *checkpoint.Settings) (*Config, error) {
	if model.Absent("model_type") {
		model.Failf("model_type is missing, so this is not transformers' format; use the Hugging Face release of the model, not its original/ folder")
	}
	name := model.Choice("model_type", "", Llama, Mistral, Qwen2, Qwen3, GPT2, GPTOSS)
	if err := model.Err(); err != nil {
		return nil, err
	}
	family := defaultsOf(name)
	refuseUnsupported(model)
	c := &Config{Architecture: name, Quantization: checkpoint.ReadQuantization(model)}
	if name == GPT2 {
		c.readGPT2(model, family)
	} else {
		c.readLlamaFamily(model, family)
	}
	c.readTask(model, family)
	if method := c.Quantization.Method; method != "" && (c.Quantization.Format == kernels.MXFP4) != (c.Experts > 0) {
		model.Failf("quant_method %q is not supported for %s; use another release of the model, or the unquantized one", method, name)
	}
	if weights := c.weights(); weights > maxWeights {
		model.Failf("its sizes make a model of %.1e weights, more than any machine can serve; correct them", weights)
	}
	c.readEndTokens(model, generation, family)
	if err := errors.Join(model.Err(), generation.Err()); err != nil {
		return nil, err
	}
	return c, nil
}

// weights estimates how many numbers the model holds.
func (c *Config) weights() float64 {
	rows := c.Vocabulary + c.Layers*(2*(c.Heads+c.KVHeads)*c.HeadSize+3*c.Intermediate*max(c.Experts, 1))
	if c.Frequencies == nil {
		rows += c.Context
	}
	return float64(rows) * float64(c.Hidden)
}

func (c *Config) readEndTokens(model, generation *checkpoint.Settings, family defaults) {
	const key = "eos_token_id"
	ids := append(model.Integers(key), generation.Integers(key)...)
	if len(ids) == 0 && model.Absent(key) {
		ids = family.endTokens
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		// An id outside the vocabulary is never generated. Some configs use -1 for none.
		if id >= 0 && id < c.Vocabulary {
			c.EndTokens = append(c.EndTokens, int32(id))
		}
	}
}

// Bounds far above any real model's. They keep arithmetic on sizes from overflowing.
const (
	maxVocabulary = 1 << 22
	maxLabels     = 1 << 12
	maxPositions  = math.MaxInt32
	maxLayers     = 1 << 10
	maxWidth      = 1 << 18
	maxHeads      = 1 << 10
	maxHeadSize   = 1 << 10
	maxWeights    = 1e12
)
