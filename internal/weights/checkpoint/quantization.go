package checkpoint

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/penstock-llm/penstock/kernels"
)

// The supported layouts of quantized weights, as quant_method spells them.
const (
	CompressedTensors = "compressed-tensors"
	awq               = "awq"
	gptq              = "gptq"
	mxfp4             = "mxfp4"
)

const requantize = "use another release of the model, or make one from the unquantized model with `penstock quantize`"

// Quantization says how a checkpoint's layers are quantized. It is zero if they are not.
// Each layer's own tensors show whether it is quantized, and in what format.
type Quantization struct {
	Method string
	// Format is the narrowest that any layer is held in.
	Format kernels.Format

	groups     []int // the numbers of columns that may share a scale, if not the whole row
	symmetric  bool  // some 4-bit layers may lack zero points
	zeroOffset byte  // to add to a stored zero point
}

// addQuantizeConfig fills in a missing quantization_config from quantize_config.json, which early GPTQ models have.
func addQuantizeConfig(config *Settings, dir string) error {
	file, err := readSettingsFile(filepath.Join(dir, "quantize_config.json"))
	if errors.Is(err, fs.ErrNotExist) || config.Given("quantization_config") || config.Empty() {
		return nil
	}
	if err != nil || file.Empty() {
		return err
	}
	if !file.Given("quant_method") {
		file.values["quant_method"] = gptq
	}
	config.values["quantization_config"] = file.values
	return nil
}

// ReadQuantization reads config.json's quantization_config, and refuses a layout that [Weights] can't read.
func ReadQuantization(config *Settings) (q Quantization) {
	s := config.Object("quantization_config")
	if s.Empty() {
		s = config.Object("compression_config") // as llm-compressor's first releases called it
	}
	if s.Empty() {
		return q
	}
	if s.Given("weight_block_size") {
		refuse(s, "weight_block_size", "block-scaled FP8")
	}
	for _, key := range []string{"load_in_4bit", "load_in_8bit"} {
		if s.Flag(key, false) {
			refuse(s, key, "bitsandbytes")
		}
	}
	if s.Given("adapter") { // GPTQModel's low-rank correction of the rounding error
		refuse(s, "adapter", "an adapter")
	}
	switch q.Method = s.Choice("quant_method", "", CompressedTensors, awq, gptq, mxfp4); q.Method {
	case mxfp4:
		q.Format = kernels.MXFP4
	case CompressedTensors:
		q.readCompressedTensors(s)
	case awq:
		q.readGroups(s)
		s.Choice("version", "gemm", "gemm", "GEMM")
		s.Choice("format", "gemm", "gemm", "GEMM")
		if !s.Flag("zero_point", true) {
			refuse(s, "zero_point", "AWQ without zero points")
		}
	case gptq:
		q.readGroups(s)
		if s.Choice("checkpoint_format", s.Choice("format", "gptq", "gptq", "gptq_v2"), "gptq", "gptq_v2") == "gptq" {
			q.zeroOffset = 1
		}
		if s.Flag("desc_act", false) && !s.Flag("static_groups", false) && len(q.groups) > 0 {
			refuse(s, "desc_act", "act-order without static groups")
		}
	}
	return q
}

func refuse(s *Settings, key, feature string) {
	s.Failf("%s is %s, and %s is not supported; %s", s.Path(key), s.show(key), feature, requantize)
}

// readGroups reads what AWQ and GPTQ have in common.
func (q *Quantization) readGroups(s *Settings) {
	q.Format = kernels.Int4
	read := func(s *Settings, usualGroup int) {
		if s.Size("bits", 4, 32) != 4 {
			refuse(s, "bits", q.Method+" in other than 4 bits")
		}
		q.addGroup(s, usualGroup)
	}
	read(s, 128)
	// GPTQModel can give some layers settings of their own.
	overrides := s.Object("dynamic")
	for _, layers := range overrides.Keys() {
		if overrides.isObject(layers) {
			read(overrides.Object(layers), wholeRow)
		}
	}
}

const (
	wholeRow = -1 // the group_size of layers that have one scale for each output
	maxGroup = 1 << 18
)

func (q *Quantization) addGroup(s *Settings, fallback int) {
	group := s.Integer("group_size", fallback, wholeRow, maxGroup)
	if group == wholeRow {
		return
	}
	if group == 0 || group%32 != 0 {
		refuse(s, "group_size", "a group that is not a multiple of 32")
	}
	q.groups = append(q.groups, group)
}

func (q *Quantization) readCompressedTensors(s *Settings) {
	if sparsity := s.Object("sparsity_config"); sparsity.Given("format") && sparsity.values["format"] != "dense" {
		refuse(sparsity, "format", "sparse storage")
	}
	if !s.Object("transform_config").Empty() {
		refuse(s, "transform_config", "rotating activations")
	}
	schemes := s.Object("config_groups")
	for _, name := range schemes.Keys() {
		scheme := schemes.Object(name)
		weights := scheme.Object("weights")
		if weights.Empty() {
			continue
		}
		format := q.readScheme(weights)
		q.Format = max(q.Format, format)
		if !scheme.Given("format") {
			scheme = s
		}
		layouts := []string{"pack-quantized", "mixed-precision", "int-quantized", "float-quantized", "naive-quantized"}
		if format == kernels.Int4 {
			layouts = layouts[:2]
		}
		scheme.Choice("format", "", layouts...)
	}
}

// readScheme gives the format for one kind of layer. How it quantizes activations doesn't matter,
// since the backends scale them as they go.
func (q *Quantization) readScheme(s *Settings) kernels.Format {
	float, bits := s.Choice("type", "int", "int", "float") == "float", s.Size("num_bits", 8, 32)
	if bits != 8 && (float || bits != 4) {
		refuse(s, "num_bits", "a type other than int4, int8 and FP8")
	}
	if s.Given("block_structure") || s.values["strategy"] == "block" {
		refuse(s, "block_structure", "block-scaled FP8 or int8")
	}
	if order := s.values["actorder"]; order == true || order == "group" || order == "dynamic" {
		refuse(s, "actorder", "act-order with a g_idx")
	}
	s.Choice("strategy", "channel", "tensor", "channel", "group")
	switch symmetric := s.Flag("symmetric", true); {
	case bits == 4:
		q.addGroup(s, wholeRow)
		q.symmetric = q.symmetric || symmetric
		return kernels.Int4
	case s.Integer("group_size", wholeRow, wholeRow, maxGroup) != wholeRow:
		refuse(s, "group_size", "8-bit quantization in groups")
	case !symmetric:
		refuse(s, "symmetric", "8-bit quantization with zero points")
	case float:
		return kernels.FP8
	}
	return kernels.Int8
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
