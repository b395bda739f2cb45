package floats

import (
	"math"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/kernels"
)

func TestF8RoundsToNearestEven(t *testing.T) {
	if FromF8(1) != 0x1p-9 || FromF8(0x38) != 1 || FromF8(0xfe) != -MaxF8 || !math.IsNaN(float64(FromF8(ToF8(float32(math.NaN()))))) {
		t.Error("the codes don't mean what E4M3 says")
	}
	for code := range uint8(0x7e) {
		low, high := FromF8(code), FromF8(code+1)
		middle := (low + high) / 2
		for x, want := range map[float32]uint8{
			low: code, math.Nextafter32(middle, low): code, middle: code + code%2, math.Nextafter32(middle, high): code + 1,
		} {
			if ToF8(x) != want || ToF8(-x) != want|0x80 {
				t.Errorf("±%v became %#x and %#x, want %#x", x, ToF8(x), ToF8(-x), want)
			}
		}
	}
	if ToF8(470) != 0x7e || ToF8(float32(math.Inf(-1))) != 0xfe {
		t.Error("large numbers must saturate")
	}
}

func TestRowsOfCodes(t *testing.T) {
	const two, three = "\x00\x00\x00\x40", "\x00\x00\x40\x40"
	for row, c := range map[string]struct {
		tensor kernels.Tensor
		want   []float32
	}{
		two + "\x01\x80\x7f\x00":                       {kernels.Tensor{DType: kernels.I8, Cols: 3}, []float32{2, -256, 254}},
		two + "\x38\xfe\x00\x00":                       {kernels.Tensor{DType: kernels.F8, Cols: 2}, []float32{2, -896}},
		two + three + three + two + "\xf0\x21\x00\x00": {kernels.Tensor{DType: kernels.U4, Cols: 4, Group: 2}, []float32{-6, 24, -3, 0}},
	} {
		got := make([]float32, 2*c.tensor.Cols)
		if DecodeRows(got, []byte(row+row), c.tensor); !slices.Equal(got, slices.Repeat(c.want, 2)) {
			t.Errorf("%v gave %v, want %v twice", c.tensor.DType, got, c.want)
		}
	}
}
