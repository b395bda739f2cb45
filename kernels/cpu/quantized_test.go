package cpu

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// multiply gives the matmul of each row of inputs, in batches of the given height.
func multiply(backend kernels.Backend, inputs, weights kernels.MatrixSpec, height int) []float32 {
	rows := inputs.Rows()
	table, matrix := testutil.Must(backend.LoadMatrix(inputs)), testutil.Must(backend.LoadMatrix(weights))
	in := testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: inputs.Parts[0].Cols}))
	out := testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: weights.Rows(), Precise: true}))
	runner, batch := plainStep(backend, rows)
	for i := range batch.Tokens {
		batch.Tokens[i] = int32(i)
	}
	return testutil.Must(kernels.RunStep(runner, batch, func(ops kernels.Ops) {
		ops.Embed(in, table, nil, nil)
		for from := 0; from < rows; from += height {
			to := min(from+height, rows)
			ops.Linear(out.Slice(from, to), in.Slice(from, to), matrix)
		}
		ops.Export(out)
	}, nil, nil)).Values
}

// edgeHeights lie on either side of each limit of a tile.
var edgeHeights = []int{3, 5, 7, 8, 9, 14, 15, 16, 17, 32, 33, 70}

// raggedWidth is the least from the given one that the weights allow.
func (w weightType) raggedWidth(least int) int { return roundUp(least, max(w.group, 1)) }

// With AMX, single rows of integers are multiplied by AVX-512's kernels, so this also holds it to their bits.
func TestMatmulsDoNotDependOnBatchingOrThreads(t *testing.T) {
	const rows, outputs = 70, 75
	for _, set := range instructionSets() {
		one, three := open(t, set, 1), open(t, set, 3)
		for _, w := range weightTypes {
			for _, width := range []int{w.raggedWidth(21), w.raggedWidth(1331)} {
				inputs, weights := f32.random(rows, width), w.random(outputs, width)
				for _, weights.Arithmetic = range append(one.Device().Arithmetics[weights.Format], kernels.Auto) {
					want := multiply(one, inputs, weights, 1)
					for _, height := range edgeHeights {
						if !slices.Equal(multiply(three, inputs, weights, height), want) {
							t.Errorf("%s, %v in %v, %d inputs: batches of %d differ from single rows", nameOf(set), w, weights.Arithmetic, width, height)
						}
					}
				}
			}
		}
	}
}

// The first shape has too many tiles for one band of AMX's, and the second too many bytes for anyone's.
func TestBandsChangeNothing(t *testing.T) {
	for _, set := range instructionSets() {
		backend := open(t, set, 3)
		for _, w := range []weightType{bf16, {dtype: kernels.I8}} {
			for _, c := range []struct{ rows, width int }{{1200, 64}, {260, 4100}} {
				inputs, weights := f32.random(c.rows, c.width), w.random(20, c.width)
				if !slices.Equal(multiply(backend, inputs, weights, c.rows), multiply(backend, inputs, weights, 4)) {
					t.Errorf("%s, %v, %+v: one batch differs from many", nameOf(set), w, c)
				}
			}
		}
	}
}

// Only a lone row and a large matrix take that path, so the conformance suite seldom does.
func TestQuartersEqualWholePanels(t *testing.T) {
	const width, outputs = 1152, 500
	for _, set := range instructionSets() {
		if !set.quarters {
			continue
		}
		b := open(t, set, 1).(*backend)
		for _, w := range append(weightTypes, weightType{dtype: kernels.F16}, f32) {
			inputs, weights := bf16.random(2, width), w.random(outputs, width)
			if !b.suitsQuarters(new(b.layOut(weights))) || !slices.Equal(multiply(b, inputs, weights, 1), multiply(b, inputs, weights, 2)) {
				t.Errorf("%s, %v: quarters are not used, or differ", nameOf(set), w)
			}
		}
		spec := mx4.experts(2, 1, 1024, 512)
		if m := newMoERig(b, spec, 6); !b.suitsQuarters(&m.experts.(*experts).down[0]) || !slices.Equal(slices.Clone(m.moe(1)), m.moe(6)) {
			t.Errorf("%s, experts: quarters are not used, or differ", nameOf(set))
		}
	}
}

// constant is a matrix whose rows are all this one.
func constant(t kernels.Tensor, row []byte) kernels.MatrixSpec {
	t.Read = func(dst []byte, _ int) error {
		copy(dst, slices.Repeat(row, len(dst)/len(row)))
		return nil
	}
	return kernels.MatrixSpec{Parts: []kernels.Tensor{t}, Format: t.DType.Format()}
}

// Some instruction sets add in 16 bits, which random numbers never come near to filling.
func TestExtremeCodesDoNotOverflow(t *testing.T) {
	const width = 128
	encode := func(values ...float32) []byte {
		bytes := make([]byte, 4*len(values))
		floats.Encode(bytes, values, kernels.F32)
		return bytes
	}
	for _, set := range instructionSets() {
		backend := open(t, set, 1)
		for _, c := range []struct {
			dtype  kernels.DType
			scales []float32
			codes  byte
			weight float32
		}{
			{kernels.I8, []float32{1}, 0x7f, 127}, {kernels.I8, []float32{1}, 0x80, -128},
			{kernels.U4, []float32{1, 0}, 0xff, 15}, {kernels.U4, []float32{1, 16}, 0x00, -16},
		} {
			row := append(encode(c.scales...), slices.Repeat([]byte{c.codes}, width*c.dtype.Bits()/8)...)
			weights := constant(kernels.Tensor{DType: c.dtype, Rows: 1, Cols: width, Group: width}, row)
			patterns := [][]float32{{127, 127}, {127, -127}}
			if c.dtype == kernels.I8 && backend.Device().ShortSums { // the largest that it holds exactly
				patterns = [][]float32{
					{127, 0, 64, 63, 0, 124, 62, 62, 0, 0, 0, 0, 0, 0, 0, 0},
					{64, 63, 31, 31, 21, 21, 31, 31, 21, 21, 31, 31, 20, 20, 32, 33},
				}
			}
			for _, pattern := range patterns {
				for _, sign := range []float32{1, -1} {
					values, want := slices.Repeat(pattern, width/len(pattern)), float32(0)
					for i := range values {
						values[i] *= sign
						want += c.weight * values[i]
					}
					inputs := constant(kernels.Tensor{DType: kernels.F32, Rows: 1, Cols: width}, encode(values...))
					if got := multiply(backend, inputs, weights, 1)[0]; got != want {
						t.Errorf("%s, %v: weights of %g and inputs of %g × %g give %g, want %g", nameOf(set), c.dtype, c.weight, sign, pattern, got, want)
					}
				}
			}
		}
	}
}

// Inputs of one sign, some of which round up, before the largest weights. An overflow would be off by the whole sum.
func TestRoundingUpDoesNotOverflow(t *testing.T) {
	const rows, width = 4000, 16
	random, values := rand.New(rand.NewPCG(1, 2)), make([]float32, rows*width)
	for i := range values {
		row := i / width
		values[i] = float32(math.Pow(random.Float64(), float64(row%8)/2)) * float32(1-row/8%2*2)
	}
	inputs := kernels.Tensor{DType: kernels.F32, Rows: rows, Cols: width, Read: func(dst []byte, first int) error {
		floats.Encode(dst, values[first*width:][:len(dst)/4], kernels.F32)
		return nil
	}}
	for _, set := range instructionSets() {
		for _, weight := range []int8{127, -128} {
			row := append(binary.LittleEndian.AppendUint32(nil, math.Float32bits(1)), slices.Repeat([]byte{byte(weight)}, width)...)
			weights := constant(kernels.Tensor{DType: kernels.I8, Rows: 1, Cols: width}, row)
			for i, got := range multiply(open(t, set, 1), kernels.MatrixSpec{Parts: []kernels.Tensor{inputs}}, weights, rows) {
				var want float64
				for _, x := range values[i*width:][:width] {
					want += float64(weight) * float64(x)
				}
				// Each input may be off by half a step, and no step is above 1/127 of their total.
				if !(math.Abs(float64(got)-want) <= math.Abs(want)*width/2/127) {
					t.Fatalf("%s: weights of %d and inputs of %g give %g, want %g", nameOf(set), weight, values[i*width:][:width], got, want)
				}
			}
		}
	}
}

// The identity matrix reads the weights back. Each group has one scale, and codes that are one above its zero point.
func TestGroupScalesSurvive(t *testing.T) {
	const group = 32
	scales := []float32{floats.FromF16(0x0011), 0x1.fep-21, -0x1.ffcp-7, 0, 0x1.404p3, -0x1.fep3}
	width := group * len(scales)
	row := kernels.Tensor{DType: kernels.U4, Rows: 1, Cols: width, Group: group}
	identity := kernels.Tensor{DType: kernels.F32, Rows: width, Cols: width, Read: func(dst []byte, first int) error {
		values := make([]float32, width*width)
		for i := range width {
			values[i*width+i] = 1
		}
		floats.Encode(dst, values[first*width:][:len(dst)/4], kernels.F32)
		return nil
	}}
	row.Read = func(dst []byte, _ int) error {
		for i, scale := range scales {
			floats.Encode(dst[8*i:], []float32{scale, 8}, kernels.F32)
		}
		copy(dst[row.ScaleBytes():], slices.Repeat([]byte{0x99}, width/2))
		return nil
	}
	inputs, weights := kernels.MatrixSpec{Parts: []kernels.Tensor{identity}}, kernels.MatrixSpec{Parts: []kernels.Tensor{row}, Format: kernels.Int4}
	for _, set := range instructionSets() {
		for i, got := range multiply(open(t, set, 1), inputs, weights, width) {
			if want := float64(scales[i/group]); !(math.Abs(float64(got)-want) <= 1e-6*math.Abs(want)) {
				t.Fatalf("%s: a scale of %g became %g", nameOf(set), want, got)
			}
		}
	}
}

func TestCodesStaySmallInMemory(t *testing.T) {
	const rows, cols = 128, 2048
	for _, set := range instructionSets() {
		b := open(t, set, 1)
		for _, w := range weightTypes {
			limit := float64(w.dtype.Bits()) + 0.05
			if w.group > 0 {
				limit += 24 / float64(w.group)
			}
			if bits := float64(8*testutil.Must(b.LoadMatrix(w.random(rows, cols))).Bytes()) / (rows * cols); bits > limit {
				t.Errorf("%s: %v takes %.2f bits a weight", nameOf(set), w, bits)
			}
		}
		for _, fp8 := range []bool{false, true} {
			spec := kernels.RunnerSpec{Layers: slices.Repeat([]kernels.LayerSpec{{Heads: 1, KVHeads: 1, HeadSize: 64}}, 3), PageSize: 32, Pages: 5, MaxRows: 1, FP8Cache: fp8}
			if got, want := len(testutil.Must(b.NewRunner(spec)).(*runner).caches[0].pages), spec.Pages*int(b.Device().PageBytes(spec)); got != want {
				t.Errorf("%s, FP8 %t: the cache takes %d bytes, want %d", nameOf(set), fp8, got, want)
			}
		}
	}
}
