package checkpoint

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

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
// Which layers are, and to what, is left for their tensors to show.
type Quantization struct {
	Method string
	// Format is the narrowest that any layer is held in.
	Format kernels.Format

	groups     []int // the numbers of columns that may share a scale, if not the whole row
	symmetric  bool  // some 4-bit layers may lack zero points
	zeroOffset byte  // to add to a stored zero point
}

// addQuantizeConfig stands in for quantization_config with the file that early GPTQ models have.
func addQuantizeConfig(model *settings, dir string) error {
	file, err := readSettings(filepath.Join(dir, "quantize_config.json"))
	if errors.Is(err, fs.ErrNotExist) || model.given("quantization_config") || model.empty() {
		return nil
	}
	if err != nil || file.empty() {
		return err
	}
	if !file.given("quant_method") {
		file.values["quant_method"] = gptq
	}
	model.values["quantization_config"] = file.values
	return nil
}

func readQuantization(model *settings) (q Quantization) {
	s := model.object("quantization_config")
	if s.empty() {
		s = model.object("compression_config") // as llm-compressor's first releases called it
	}
	if s.empty() {
		return q
	}
	if s.given("weight_block_size") {
		refuse(s, "weight_block_size", "block-scaled FP8")
	}
	for _, key := range []string{"load_in_4bit", "load_in_8bit"} {
		if s.flag(key, false) {
			refuse(s, key, "bitsandbytes")
		}
	}
	if s.given("adapter") { // GPTQModel's, which makes up for the rounding
		refuse(s, "adapter", "an adapter")
	}
	switch q.Method = s.choice("quant_method", "", CompressedTensors, awq, gptq, mxfp4); q.Method {
	case mxfp4:
		q.Format = kernels.MXFP4
	case CompressedTensors:
		q.readCompressedTensors(s)
	case awq:
		q.readGroups(s)
		s.choice("version", "gemm", "gemm", "GEMM")
		s.choice("format", "gemm", "gemm", "GEMM")
		if !s.flag("zero_point", true) {
			refuse(s, "zero_point", "AWQ without zero points")
		}
	case gptq:
		q.readGroups(s)
		if s.choice("checkpoint_format", s.choice("format", "gptq", "gptq", "gptq_v2"), "gptq", "gptq_v2") == "gptq" {
			q.zeroOffset = 1
		}
		if s.flag("desc_act", false) && !s.flag("static_groups", false) && len(q.groups) > 0 {
			refuse(s, "desc_act", "act-order without static groups")
		}
	}
	return q
}

func refuse(s *settings, key, feature string) {
	s.failf("%s is %s, and %s is not supported; %s", s.path(key), s.show(key), feature, requantize)
}

// readGroups reads what AWQ and GPTQ have in common.
func (q *Quantization) readGroups(s *settings) {
	q.Format = kernels.Int4
	read := func(s *settings, usualGroup int) {
		if s.size("bits", 4, 32) != 4 {
			refuse(s, "bits", q.Method+" in other than 4 bits")
		}
		q.addGroup(s, usualGroup)
	}
	read(s, 128)
	// GPTQModel can give some layers settings of their own.
	overrides := s.object("dynamic")
	for _, layers := range overrides.keys() {
		if _, isObject := overrides.values[layers].(map[string]any); isObject {
			read(overrides.object(layers), wholeRow)
		}
	}
}

// wholeRow is the group_size of layers that have one scale for each output.
const wholeRow = -1

func (q *Quantization) addGroup(s *settings, fallback int) {
	group := s.integer("group_size", fallback, wholeRow, maxWidth)
	if group == wholeRow {
		return
	}
	if group == 0 || group%32 != 0 {
		refuse(s, "group_size", "a group that is not a multiple of 32")
	}
	q.groups = append(q.groups, group)
}

func (q *Quantization) readCompressedTensors(s *settings) {
	if sparsity := s.object("sparsity_config"); sparsity.given("format") && sparsity.values["format"] != "dense" {
		refuse(sparsity, "format", "sparse storage")
	}
	if !s.object("transform_config").empty() {
		refuse(s, "transform_config", "rotating activations")
	}
	schemes := s.object("config_groups")
	for _, name := range schemes.keys() {
		scheme := schemes.object(name)
		weights := scheme.object("weights")
		if weights.empty() {
			continue
		}
		format := q.readScheme(weights)
		q.Format = max(q.Format, format)
		if !scheme.given("format") {
			scheme = s
		}
		layouts := []string{"pack-quantized", "mixed-precision", "int-quantized", "float-quantized", "naive-quantized"}
		if format == kernels.Int4 {
			layouts = layouts[:2]
		}
		scheme.choice("format", "", layouts...)
	}
}

// readScheme gives the format for one kind of layer. How it quantizes activations doesn't matter,
// since the backends scale them as they go.
func (q *Quantization) readScheme(s *settings) kernels.Format {
	float, bits := s.choice("type", "int", "int", "float") == "float", s.size("num_bits", 8, 32)
	if bits != 8 && (float || bits != 4) {
		refuse(s, "num_bits", "a type other than int4, int8 and FP8")
	}
	if s.given("block_structure") || s.values["strategy"] == "block" {
		refuse(s, "block_structure", "block-scaled FP8 or int8")
	}
	if order := s.values["actorder"]; order == true || order == "group" || order == "dynamic" {
		refuse(s, "actorder", "act-order with a g_idx")
	}
	s.choice("strategy", "channel", "tensor", "channel", "group")
	switch symmetric := s.flag("symmetric", true); {
	case bits == 4:
		q.addGroup(s, wholeRow)
		q.symmetric = q.symmetric || symmetric
		return kernels.Int4
	case s.integer("group_size", wholeRow, wholeRow, maxWidth) != wholeRow:
		refuse(s, "group_size", "8-bit quantization in groups")
	case !symmetric:
		refuse(s, "symmetric", "8-bit quantization with zero points")
	case float:
		return kernels.FP8
	}
	return kernels.Int8
}

// groupFor finds the columns that share a scale, from the number of scales in a row. The last
// group may be short.
func (q Quantization) groupFor(cols, scales int) (group int, found bool) {
	sizes := append(slices.Clip(q.groups), cols)
	i := slices.IndexFunc(sizes, func(group int) bool { return ceilDiv(cols, group) == scales })
	return sizes[max(i, 0)], i >= 0
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
