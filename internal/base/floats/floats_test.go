package floats

import (
	"bytes"
	"math"
	"testing"

	"github.com/penstock-llm/penstock/kernels"
)

func TestEverySixteenBitNumberSurvivesARoundTrip(t *testing.T) {
	for _, dtype := range []kernels.DType{kernels.F16, kernels.BF16} {
		for bits := range 1 << 16 {
			stored, again, value := []byte{byte(bits), byte(bits >> 8)}, make([]byte, 2), make([]float32, 1)
			Decode(value, stored, dtype)
			Encode(again, value, dtype)
			if math.IsNaN(float64(value[0])) {
				if Decode(value, again, dtype); !math.IsNaN(float64(value[0])) {
					t.Fatalf("%v %#x: NaN became %v", dtype, bits, value[0])
				}
			} else if !bytes.Equal(stored, again) {
				t.Fatalf("%v %#x came back as %x", dtype, bits, again)
			}
		}
	}
}

func TestRounding(t *testing.T) {
	for _, c := range []struct {
		dtype    kernels.DType
		in, want float32
	}{
		{kernels.F32, 0.1, 0.1},
		{kernels.F16, 1 + 0x1p-11, 1},
		{kernels.F16, 1 + 3*0x1p-11, 1 + 0x1p-9},
		{kernels.F16, -0x1.8p-25, -0x1p-24},
		{kernels.F16, 65519, MaxF16},
		{kernels.F16, 65520, float32(math.Inf(1))},
		{kernels.BF16, 1 + 0x1p-8, 1},
		{kernels.BF16, 1 + 3*0x1p-8, 1 + 0x1p-6},
	} {
		stored, got := make([]byte, 4), make([]float32, 1)
		Encode(stored, []float32{c.in}, c.dtype)
		if Decode(got, stored, c.dtype); got[0] != c.want {
			t.Errorf("%v rounds %v to %v, want %v", c.dtype, c.in, got[0], c.want)
		}
	}
}
