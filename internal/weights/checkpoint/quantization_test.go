package checkpoint

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json/v2"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func TestUnsupportedSchemesAreRefusedByName(t *testing.T) {
	compressed := func(format, weights string) string {
		return `"compressed-tensors", "format": "` + format + `", "config_groups": {"g": {"weights": {` + weights + `}}}`
	}
	for config, want := range map[string]string{
		`"bitsandbytes"`:                          `quant_method is "bitsandbytes"`,
		`"fp8", "weight_block_size": [128, 128]`:  "block-scaled FP8",
		`"awq", "version": "gemv"`:                `version is "gemv"`,
		`"awq", "zero_point": false`:              "zero_point is false",
		`"gptq", "bits": 8`:                       "bits is 8",
		`"gptq", "desc_act": true`:                "act-order",
		`"gptq", "checkpoint_format": "marlin"`:   `checkpoint_format is "marlin"`,
		`"gptq", "group_size": 16`:                "group_size is 16",
		`"gptq", "dynamic": {"+:x": {"bits": 8}}`: "dynamic.+:x.bits is 8",
		`"gptq", "group_size": 0`:                 "group_size is 0",

		`"compressed-tensors", "sparsity_config": {"format": "sparse-24-bitmask"}`: "sparse",
		`"compressed-tensors", "transform_config": {"config_groups": {}}`:          "transform_config",

		compressed("float-quantized", `"type": "float", "strategy": "block", "block_structure": [128, 128]`): "block-scaled FP8",
		compressed("pack-quantized", `"num_bits": 4, "group_size": 128, "actorder": "group"`):                "act-order",
		compressed("nvfp4-pack-quantized", `"num_bits": 4, "type": "float"`):                                 "num_bits is 4",
		compressed("pack-quantized", `"num_bits": 3`):                                                        "num_bits is 3",
		compressed("pack-quantized", `"num_bits": 8, "strategy": "group", "group_size": 128`):                "8-bit quantization in groups",
		compressed("int-quantized", `"symmetric": false`):                                                    "zero points",
		compressed("marlin-24", `"num_bits": 4`):                                                             `format is "marlin-24"`,
		compressed("dense", `"num_bits": 8`):                                                                 `format is "dense"`,
	} {
		s, err := ParseSettings("config.json", []byte(`{"quantization_config": {"quant_method": `+config+`}}`))
		if err != nil {
			t.Fatal(err)
		}
		if ReadQuantization(s); s.Err() == nil || !strings.Contains(s.Err().Error(), want) {
			t.Errorf("%s gave %v, want %q", config, s.Err(), want)
		}
	}
}

const downProjection = "model.layers.0.mlp.down_proj"

// editLayer copies a quantized fixture, and edits its quantization_config and the tensors of its
// down projection, which go by the end of their names.
func editLayer(t *testing.T, name string, edit func(config map[string]any, layer map[string]fixture.Tensor)) string {
	t.Helper()
	dir := fixture.Copy(t, fixture.Testdata(t, "quantized", name))
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(config map[string]any) {
		fixture.EditTensors(t, filepath.Join(dir, singleFile), func(all map[string]fixture.Tensor) {
			layer := map[string]fixture.Tensor{}
			for name, tensor := range all {
				if part, found := strings.CutPrefix(name, downProjection+"."); found {
					layer[part] = tensor
					delete(all, name)
				}
			}
			edit(config["quantization_config"].(map[string]any), layer)
			for part, tensor := range layer {
				all[downProjection+"."+part] = tensor
			}
		})
	})
	return dir
}

// readLayer reads the down projection some rows at a time.
func readLayer(t *testing.T, dir string, step int) ([]byte, error) {
	t.Helper()
	config, _, configErr := ReadSettings(dir)
	w, err := Open(dir)
	if err := cmp.Or(configErr, err); err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	q, rows, cols := ReadQuantization(config), config.Size("hidden_size", 0, math.MaxInt32), config.Size("intermediate_size", 0, math.MaxInt32)
	testutil.NoError(t, config.Err())
	tensor, found, err := w.Codes(q, downProjection, rows, cols)
	if !found {
		t.Fatalf("%s has no codes", dir)
	}
	if err != nil {
		return nil, err
	}
	size := tensor.RowBytes()
	data := slices.Repeat([]byte{byte(step)}, tensor.Rows*size)
	for first := 0; first < tensor.Rows && err == nil; first += step {
		err = tensor.Read(data[first*size:min(first+step, tensor.Rows)*size], first)
	}
	return data, err
}

func wantSameLayer(t *testing.T, a, b string, step int) []byte {
	t.Helper()
	x, errX := readLayer(t, a, step)
	y, errY := readLayer(t, b, 1000)
	if err := cmp.Or(errX, errY); err != nil || !bytes.Equal(x, y) {
		t.Fatalf("%s in strips of %d differs from %s: %v", a, step, b, err)
	}
	return x
}

func TestAnyStripOfCodesCanBeRead(t *testing.T) {
	for _, name := range []string{"awq", "gptq", "w4a16-asymmetric", "w4a16-channel", "w8a16-channel", "fp8-static"} {
		for _, step := range []int{1, 13} {
			dir := fixture.Testdata(t, "quantized", name)
			wantSameLayer(t, dir, dir, step)
		}
	}
}

func TestGPTQZeroPointsInBothFormats(t *testing.T) {
	withZeros := func(format string, word uint32) string {
		return editLayer(t, "gptq", func(config map[string]any, layer map[string]fixture.Tensor) {
			config["checkpoint_format"] = format
			binary.LittleEndian.PutUint32(layer["qzeros"].Data, word)
			clear(layer["qzeros"].Data[4:])
			for i := 4; format == "gptq_v2" && i < len(layer["qzeros"].Data); i++ {
				layer["qzeros"].Data[i] = 0x11
			}
		})
	}
	rows := wantSameLayer(t, withZeros("gptq", 0xe7654f1f), withZeros("gptq_v2", 0xf8765020), 64)
	if zero := math.Float32frombits(binary.LittleEndian.Uint32(rows[4:])); zero != 0 {
		t.Errorf("a stored 15 became the zero point %v", zero)
	}
}

func TestSymmetricGPTQIsReadWhicheverFormatItClaims(t *testing.T) {
	withZeros := func(format string, pair byte) string {
		return editLayer(t, "gptq", func(config map[string]any, layer map[string]fixture.Tensor) {
			config["checkpoint_format"], config["sym"] = format, true
			copy(layer["qzeros"].Data, bytes.Repeat([]byte{pair}, len(layer["qzeros"].Data)))
		})
	}
	wantSameLayer(t, withZeros("gptq", 0x77), withZeros("gptq_v2", 0x88), 64)
	wantSameLayer(t, withZeros("gptq", 0x88), withZeros("gptq_v2", 0x88), 64)
}

func TestEarlyCompressedTensorsUsesAnotherKey(t *testing.T) {
	original := fixture.Testdata(t, "quantized", "w4a16")
	dir := fixture.Copy(t, original)
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(config map[string]any) {
		config["compression_config"] = config["quantization_config"]
		delete(config, "quantization_config")
	})
	wantSameLayer(t, dir, original, 64)
}

func TestGPTQModelMayGiveSomeLayersOtherGroups(t *testing.T) {
	dir := editLayer(t, "gptq", func(config map[string]any, _ map[string]fixture.Tensor) {
		config["group_size"] = 32
		config["dynamic"] = map[string]any{"+:.*down_proj": map[string]any{"group_size": 128}, "-:.*up_proj": false}
	})
	wantSameLayer(t, dir, fixture.Testdata(t, "quantized", "gptq"), 64)
}

func TestEarlyGPTQKeepsItsSettingsApart(t *testing.T) {
	original := fixture.Testdata(t, "quantized", "gptq")
	dir := fixture.Copy(t, original)
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(config map[string]any) { delete(config, "quantization_config") })
	data, err := json.Marshal(map[string]any{"bits": 4, "group_size": 128, "desc_act": false})
	if err := cmp.Or(err, os.WriteFile(filepath.Join(dir, "quantize_config.json"), data, 0o644)); err != nil {
		t.Fatal(err)
	}
	wantSameLayer(t, dir, original, 64)
}

func TestDamagedLayersAreRefusedByName(t *testing.T) {
	type layer = map[string]fixture.Tensor
	for _, test := range []struct {
		fixture, want string
		edit          func(map[string]any, layer)
	}{
		{"gptq", "g_idx scatters the groups", func(_ map[string]any, l layer) { l["g_idx"].Data[0] = 1 }},
		{"gptq", "qzeros is missing", func(_ map[string]any, l layer) { delete(l, "qzeros") }},
		{"awq", "scales has 2 scales for 128 columns", func(c map[string]any, _ layer) { c["group_size"] = 32 }},
		{"awq", "qweight has shape", func(_ map[string]any, l layer) { slices.Reverse(l["qweight"].Shape) }},
		{"awq", ".scales holds a NaN, infinite", func(_ map[string]any, l layer) { copy(l["scales"].Data[10:], []byte{0, 0x7c}) }},
		{"fp8-dynamic", ".weight holds NaN", func(_ map[string]any, l layer) { l["weight"].Data[99] = 0xff }},
		{"w4a16-asymmetric", "weight_zero_point is missing", func(_ map[string]any, l layer) { delete(l, "weight_zero_point") }},
		{"w8a8", `weight has type "F8_E5M2"`, func(_ map[string]any, l layer) {
			l["weight"] = fixture.Tensor{DType: "F8_E5M2", Shape: l["weight"].Shape, Data: l["weight"].Data}
		}},
		{"w8a8", "weight_scale has shape [64 2]", func(_ map[string]any, l layer) {
			l["weight_scale"] = fixture.NewTensor(kernels.F32, make([]float32, 128), 64, 2)
		}},
	} {
		_, err := readLayer(t, editLayer(t, test.fixture, test.edit), 64)
		if err == nil || !strings.Contains(err.Error(), downProjection) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", test.fixture, err, test.want)
		}
	}
}
