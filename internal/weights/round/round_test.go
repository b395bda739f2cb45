package round

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/kernels"
)

var (
	floatTypes = []kernels.DType{kernels.F32, kernels.F16, kernels.BF16}
	formats    = []kernels.Format{kernels.Int8, kernels.FP8, kernels.Int4}
)

func normal(count int, seed uint64) []float32 {
	random, values := rand.New(rand.NewPCG(seed, 0)), make([]float32, count)
	for i := range values {
		values[i] = float32(random.NormFloat64())
	}
	return values
}

func tensor(values []float32, cols int, dtype kernels.DType) kernels.Tensor {
	data := make([]byte, len(values)*dtype.Size())
	floats.Encode(data, values, dtype)
	return kernels.Tensor{DType: dtype, Rows: len(values) / cols, Cols: cols, Read: func(dst []byte, first int) error {
		copy(dst, data[first*cols*dtype.Size():])
		return nil
	}}
}

// read takes uneven strips, into memory that holds something else.
func read(t *testing.T, from kernels.Tensor) (data []byte, values []float32) {
	t.Helper()
	const stripRows = 37
	data, values = slices.Repeat([]byte{0xa5}, from.Rows*from.RowBytes()), make([]float32, from.Rows*from.Cols)
	for first := 0; first < from.Rows; first += stripRows {
		if err := from.Read(data[first*from.RowBytes():min(first+stripRows, from.Rows)*from.RowBytes()], first); err != nil {
			t.Fatal(err)
		}
	}
	floats.DecodeRows(values, data, from)
	return data, values
}

func squaredError(got, want []float32) (sum float64) {
	for i := range got {
		sum += math.Pow(float64(got[i])-float64(want[i]), 2)
	}
	return sum
}

func TestBytesAreTheNearestCodes(t *testing.T) {
	const cols = 1001
	values := normal(40*cols, 1)
	for i := range values {
		values[i] *= float32(math.Exp2(-float64(i % 20))) // down to the subnormals of F16 and E4M3
	}
	for _, dtype := range floatTypes {
		for format, top := range map[kernels.Format]float32{kernels.Int8: 127, kernels.FP8: floats.MaxF8} {
			source := tensor(values, cols, dtype)
			out := Nearest(source, format)
			_, weights := read(t, source)
			data, _ := read(t, out)
			for r := range out.Rows {
				row, in, scale := data[r*out.RowBytes():][:out.RowBytes()], weights[r*cols:][:cols], []float32{0}
				floats.Decode(scale, row, kernels.F32)
				if used := max(slices.Max(in), -slices.Min(in)) / scale[0] / top; !(used <= 1) || used < 0.99 || row[0]|row[1] != 0 {
					t.Fatalf("%v to %v: the scale %v is not in BF16, or uses %v of the range", dtype, format, scale[0], used)
				}
				for i, x := range in {
					x *= 1 / scale[0]
					if code := row[4+i]; format == kernels.FP8 && code != floats.ToF8(x) ||
						format == kernels.Int8 && !(math.Abs(float64(float32(int8(code))-x)) <= 0.5) {
						t.Fatalf("%v to %v: %v became the code %#x", dtype, format, x, code)
					}
				}
			}
		}
	}
}

func TestClippingBeatsTheWholeRange(t *testing.T) {
	for cols, group := range map[int]int{96: 32, 576: 64, 256: 128} {
		values := normal(50*cols, 2)
		out := Nearest(tensor(values, cols, kernels.F32), kernels.Int4)
		var unclipped []float32
		for weights := range slices.Chunk(values, group) {
			scale := float64(slices.Max(weights)-slices.Min(weights)) / 15
			zero := math.Round(-float64(slices.Min(weights)) / scale)
			for _, x := range weights {
				unclipped = append(unclipped, float32(scale*(min(max(math.Round(float64(x)/scale)+zero, 0), 15)-zero)))
			}
		}
		_, got := read(t, out)
		if ratio := squaredError(got, values) / squaredError(unclipped, values); out.Group != group || !(ratio <= 0.93) {
			t.Errorf("%d columns: groups of %d, with %.3f of the error without clipping", cols, out.Group, ratio)
		}
	}
	if out := Nearest(tensor(normal(50, 2), 50, kernels.F32), kernels.Int4); out.DType != kernels.I8 {
		t.Errorf("a width that no group divides is held in %v", out.DType)
	}
}

// rounders gives every way to round 64 columns.
func rounders(t *testing.T) map[string]func(kernels.Tensor) kernels.Tensor {
	all := map[string]func(kernels.Tensor) kernels.Tensor{
		"feedback": feedback(t, normal(200*64, 3), 64).Round, "feedback from no input": feedback(t, make([]float32, 64), 64).Round,
	}
	for _, format := range formats {
		all[format.String()] = func(t kernels.Tensor) kernels.Tensor { return Nearest(t, format) }
	}
	return all
}

func TestExtremeRowsStayFiniteAndClose(t *testing.T) {
	for name, round := range rounders(t) {
		for _, size := range []float32{0, 1e-42, 1e-12, 1e30} {
			for _, offset := range []float32{0, 5, -5} {
				values := normal(64, 4)
				for i := range values {
					values[i] = (values[i] + offset) * size
				}
				_, got := read(t, round(tensor(values, 64, kernels.F32)))
				if e := squaredError(got, values); !(e <= 0.02*squaredError(make([]float32, 64), values)+1e-60) {
					t.Errorf("%s: a row of size %v around %v has a squared error of %v", name, size, offset, e)
				}
			}
		}
	}
}

func TestWeightsThatAreNotFiniteAreRefused(t *testing.T) {
	for _, dtype := range floatTypes {
		for _, bad := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
			values := normal(100*64, 5)
			values[len(values)-2] = float32(bad)
			source := tensor(values, 64, dtype)
			for name, round := range rounders(t) {
				out := round(source)
				if err := out.Read(make([]byte, out.Rows*out.RowBytes()), 0); !errors.Is(err, ErrNotFinite) {
					t.Errorf("%s of %v in %v gave %v", name, bad, dtype, err)
				}
			}
		}
	}
}

func feedback(t *testing.T, inputs []float32, width int) *Feedback {
	t.Helper()
	h := NewHessian(width, 2)
	for some := range slices.Chunk(inputs, 150*width) {
		h.Add(some)
	}
	f, err := h.Factor()
	if err != nil {
		t.Fatal(err)
	}
	return f
}

// times multiplies each row of a with each row of b.
func times(a, b []float32, width int) (matmuls []float32) {
	for x := range slices.Chunk(a, width) {
		for y := range slices.Chunk(b, width) {
			var sum float32
			for i := range x {
				sum += x[i] * y[i]
			}
			matmuls = append(matmuls, sum)
		}
	}
	return matmuls
}

func TestFeedbackLowersTheErrorOnUnseenInputs(t *testing.T) {
	const width, causes, seen = 160, 24, 1500
	// As in real models, the inputs are correlated, a few are huge, and one may be dead.
	inputs, noise := times(normal((seen+100)*causes, 6), normal(width*causes, 7), causes), normal((seen+100)*width, 8)
	for i := range inputs {
		inputs[i] = (inputs[i] + noise[i]) * sizeOf(i%width)
	}
	weights, unseen := normal(45*width, 9), inputs[seen*width:]
	source, want := tensor(weights, width, kernels.F32), times(unseen, weights, width)
	_, plain := read(t, Nearest(source, kernels.Int4))
	_, fed := read(t, feedback(t, inputs[:seen*width], width).Round(source))
	ratio := squaredError(times(unseen, fed, width), want) / squaredError(times(unseen, plain, width), want)
	if t.Logf("the ratio of errors is %.3f", ratio); !(ratio < 0.25) {
		t.Error("feedback gained too little")
	}
}

func sizeOf(column int) float32 {
	switch column {
	case 3:
		return 0
	case 70:
		return 10
	}
	return 1
}

func TestInputsThatAreNotFiniteAreRefused(t *testing.T) {
	h, inputs := NewHessian(32, 1), normal(32, 10)
	inputs[5] = float32(math.NaN())
	h.Add(inputs)
	if _, err := h.Factor(); err == nil {
		t.Error("a NaN input was accepted")
	}
}

func BenchmarkNearest(b *testing.B) {
	const rows, cols = 32, 4096
	for _, format := range formats {
		b.Run(format.String(), func(b *testing.B) {
			out := Nearest(tensor(normal(rows*cols, 11), cols, kernels.BF16), format)
			dst := make([]byte, rows*out.RowBytes())
			for b.Loop() {
				if err := out.Read(dst, 0); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows*cols), "ns/weight")
		})
	}
}

func BenchmarkHessian(b *testing.B) {
	for _, width := range []int{1536, 4096} {
		b.Run(fmt.Sprint(width), func(b *testing.B) {
			h, inputs := NewHessian(width, 1), normal(512*width, 12)
			for b.Loop() {
				h.Add(inputs)
			}
			b.ReportMetric(float64(b.N*len(inputs)*width)/float64(b.Elapsed().Nanoseconds()), "GFLOPS")
		})
	}
}

func TestMXFP4TakesTheNearestCodesAndClipsNothing(t *testing.T) {
	const cols = 3 * kernels.MXBlock
	values := normal(40*cols, 1)
	for i := range values {
		values[i] *= float32(math.Ldexp(1, i/kernels.MXBlock-60))
	}
	clear(values[:kernels.MXBlock])
	out := MXFP4(tensor(values, cols, kernels.F32))
	data, got := read(t, out)
	for i, want := range values {
		scale := math.Ldexp(1, int(data[i/cols*out.RowBytes()+i%cols/kernels.MXBlock])-127)
		for code := range uint8(16) {
			if other := scale * float64(floats.FromF4(code)); !(math.Abs(other-float64(want)) >= math.Abs(float64(got[i])-float64(want))) {
				t.Fatalf("%v became %v, but %v is nearer", want, got[i], other)
			}
		}
		block := values[i-i%kernels.MXBlock:][:kernels.MXBlock]
		if largest := float64(max(slices.Max(block), -slices.Min(block))); !(largest <= 6*scale) || largest > 0 && largest <= 3*scale {
			t.Fatalf("a block that reaches %v has the scale %v", largest, scale)
		}
	}
	if _, again := read(t, MXFP4(tensor(got, cols, kernels.F32))); !slices.Equal(again, got) {
		t.Error("rounding again changes the weights")
	}
}
