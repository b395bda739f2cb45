package checkpoint

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func TestExpertsReadAlikeInEitherLayoutAndAnyStrips(t *testing.T) {
	const name, count, rows, cols = "model.layers.1.mlp.experts.gate_up_proj", 8, 32, 64
	stored := make([]float32, count*cols*2*rows)
	fixture.EditTensors(t, filepath.Join(fixture.Copy(t, fixture.Tiny(t, "gpt-oss")), singleFile), func(all map[string]fixture.Tensor) {
		floats.Decode(stored, all[name].Data, kernels.BF16)
	})
	for _, model := range []string{"gpt-oss", fixture.TinyMXFP4} {
		weights, err := Open(fixture.Tiny(t, model))
		testutil.NoError(t, err)
		parts, err := weights.Experts(Quantization{Method: mxfp4}, name, count, rows, cols, 2)
		testutil.NoError(t, err)
		for part, tensor := range parts {
			for first, strip := 0, 0; first < count*rows; first += strip {
				strip = min(5, rows-first%rows)
				data, got, want := make([]byte, strip*tensor.RowBytes()), make([]float32, strip*cols), make([]float32, strip*cols)
				testutil.NoError(t, tensor.Read(data, first))
				floats.DecodeRows(got, data, tensor)
				for i := range want {
					want[i] = stored[((first/rows*cols+i%cols)*rows+first%rows+i/cols)*2+part]
				}
				if !slices.Equal(got, want) {
					t.Fatalf("%s, part %d, from row %d:\n got %v\nwant %v", model, part, first, got, want)
				}
			}
		}
		testutil.NoError(t, weights.Close())
	}
}
