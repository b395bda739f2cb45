package model

import (
	"errors"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
)

// Config describes a model in terms that are the same for every family.
type Config struct {
	Architecture string // config.json's model_type
	Task         Task
	// MayClassify says that the task is Generate only as far as config.json shows. The weights could not
	// be read, and may have a value head.
	MayClassify bool
	// Encoder says that attention goes both ways, so that an input is read whole and leaves no KV pages.
	// Its output row is its first.
	Encoder bool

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

	Epsilon float32 // of every norm
	// Attention has an entry for each layer.
	Attention []Attention

	Labels Labels // empty unless the task is Classify
	// A classifier's input ends at the last token that is not PadToken, which is -1 if there is none.
	PadToken int32

	TiedHead bool // the output head is the embedding
	// Conv1D says that unquantized linear layers are stored transposed, with a row for each input.
	Conv1D bool

	Quantization checkpoint.Quantization

	// EndTokens are the ids that config.json or generation_config.json say end a reply.
	EndTokens []int32

	layout      layout
	layerNorms  bool // norms subtract the mean and have a bias, unlike RMS norms
	noNormBias  bool // but these layer norms have none
	valueHead   bool // the classifier's head is TRL's
	preciseHead bool // the head loses too much if it is rounded

	firstPosition int // the row of the table of positions that an input starts at
	tokenTypes    int // rows in the table of them, if there is one
	pooling       pooling
}

// Attention holds the settings that may differ between layers.
type Attention struct {
	Scale  float32 // of a query's dot product with a key
	Window int     // positions that a query sees, its own included; zero is all
	// Frequencies holds RoPE's HeadSize/2 angles per position, or nil for no rotation. Layers may share one list.
	Frequencies []float32
}

// ReadConfig reads the folder's config.json and, if there is one, generation_config.json. It also looks
// at the names of a generator's tensors, for a value head.
func ReadConfig(dir string) (*Config, error) {
	s, generation, err := checkpoint.ReadSettings(dir)
	if err != nil {
		return nil, err
	}
	c, err := newConfig(s, generation)
	if err != nil {
		return nil, err
	}
	c.findValueHead(dir)
	return c, nil
}

func newConfig(s, generation *checkpoint.Settings) (*Config, error) {
	f, err := readFamily(s)
	if err != nil {
		return nil, err
	}
	refuseUnsupported(s)
	c := &Config{Architecture: f.modelType, Quantization: checkpoint.ReadQuantization(s)}
	c.layout = f.read(c, s)
	if s.Flag("is_causal", !c.Encoder) == c.Encoder && s.Given("is_causal") {
		s.Failf("is_causal %v is not supported for %s; use a model without it", c.Encoder, f.modelType)
	}
	c.readTask(s, f)
	// MXFP4 is only for experts, and is the only quantized layout that experts are read from.
	if q := c.Quantization; q.Method != "" && (q.Format == kernels.MXFP4) != (c.Experts > 0) {
		s.Failf("quant_method %q is not supported for %s; use another release of the model, or the unquantized one", q.Method, f.modelType)
	}
	if weights := c.weights(); weights > maxWeights {
		s.Failf("its sizes make a model of %.1e weights, more than any machine can serve; correct them", weights)
	}
	c.readEndTokens(s, generation, f.endTokens)
	if err := errors.Join(s.Err(), generation.Err()); err != nil {
		return nil, err
	}
	return c, nil
}

// refuseUnsupported fails on the settings that change the arithmetic of any family.
func refuseUnsupported(s *checkpoint.Settings) {
	if !s.Object("per_layer_config").Empty() {
		s.Failf("per_layer_config is not supported; use a model whose layers are all alike")
	}
	// transformers' cache obeys these whatever the family.
	for _, key := range []string{"attention_chunk_size", "kv_sharing_modes"} {
		if s.Given(key) {
			s.Failf("%s is not supported; use a model without it", key)
		}
	}
}

// aliasedSize reads a size that a family spells in its own way. transformers lets the usual spelling override that.
func aliasedSize(s *checkpoint.Settings, key, usual string, fallback, limit int) int {
	return s.Size(usual, s.Size(key, fallback, limit), limit)
}

// tanhGELUs are transformers' names for [kernels.GELU].
var tanhGELUs = []string{"gelu_new", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_fast", "gelu_accurate"}

// usualScale is the attention scale of most families.
func (c *Config) usualScale() float32 { return float32(1 / math.Sqrt(float64(c.HeadSize))) }

// weights estimates how many numbers the model holds.
func (c *Config) weights() float64 {
	rows := c.Vocabulary + c.Layers*(2*(c.Heads+c.KVHeads)*c.HeadSize+3*c.Intermediate*max(c.Experts, 1))
	if c.layout.names().positions != "" {
		rows += c.Context
	}
	return float64(rows) * float64(c.Hidden)
}

func (c *Config) readEndTokens(s, generation *checkpoint.Settings, ifAbsent []int) {
	const key = "eos_token_id"
	ids := append(s.Integers(key), generation.Integers(key)...)
	if len(ids) == 0 && s.Absent(key) {
		ids = slices.Clone(ifAbsent)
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
