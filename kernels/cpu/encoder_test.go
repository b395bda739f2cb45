package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

func encoderStep(backend kernels.Backend, layer kernels.LayerSpec, lengths ...int) (kernels.Runner, *kernels.Batch) {
	batch := &kernels.Batch{}
	for _, length := range lengths {
		batch.Groups = append(batch.Groups, kernels.Group{Branches: []kernels.Branch{{Rows: length}}})
		batch.Outputs = append(batch.Outputs, int32(len(batch.Tokens)))
		batch.Tokens = append(batch.Tokens, make([]int32, length)...)
	}
	return testutil.Must(backend.NewRunner(kernels.RunnerSpec{Layers: []kernels.LayerSpec{layer}, MaxRows: len(batch.Tokens), Encoder: true})), batch
}

// encoderInput is rows of queries, keys and values.
func encoderInput(layer kernels.LayerSpec, rows int) [][]float32 {
	random, input := rand.New(rand.NewPCG(uint64(rows), 1)), make([][]float32, rows)
	for i := range input {
		for range 3 * layer.Heads * layer.HeadSize {
			input[i] = append(input[i], float32(random.NormFloat64()))
		}
	}
	return input
}

// attendInputs gives the rows of one step's attention.
func attendInputs(b kernels.Backend, layer kernels.LayerSpec, inputs ...[][]float32) [][]float32 {
	return attendInputsAs(b, layer, kernels.Attention{Scale: 0.2}, inputs...)
}

func attendInputsAs(b kernels.Backend, layer kernels.LayerSpec, attention kernels.Attention, inputs ...[][]float32) [][]float32 {
	var lengths []int
	for _, input := range inputs {
		lengths = append(lengths, len(input))
	}
	r, batch := encoderStep(b, layer, lengths...)
	qkv := testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: len(batch.Tokens), Width: 3 * layer.Heads * layer.HeadSize}))
	out := testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: qkv.Rows, Width: qkv.Width / 3}))
	for i, row := range slices.Concat(inputs...) {
		copy(Row(qkv, i), row)
	}
	return slices.Collect(slices.Chunk(testutil.Must(kernels.RunStep(r, batch, func(ops kernels.Ops) {
		ops.RotateStore(qkv, attention)
		ops.Attend(out, qkv, attention)
		ops.Export(out)
	}, nil, nil)).Values, out.Width))
}

func TestAnEncodersInputDoesNotDependOnBatchingOrThreads(t *testing.T) {
	for _, set := range instructionSets() {
		for size, window := range map[int]int{8: 0, 16: 300, 26: 7, 32: 0, 64: 65} {
			t.Run(fmt.Sprintf("%s/size %d", nameOf(set), size), func(t *testing.T) {
				layer := kernels.LayerSpec{Heads: 2, KVHeads: 2, HeadSize: size, Window: window, Frequencies: slices.Repeat([]float32{0.1}, size/2)}
				alone := open(t, set, 1)
				var inputs [][][]float32
				var want [][]float32
				for _, rows := range []int{5, 257, 1, 31, 530, 128} {
					input := encoderInput(layer, rows)
					inputs, want = append(inputs, input), append(want, attendInputs(alone, layer, input)...)
				}
				if !slices.EqualFunc(attendInputs(open(t, set, 3), layer, inputs...), want, slices.Equal) {
					t.Error("the inputs differ together")
				}
			})
		}
	}
}

func TestAnEncoderCanAttendForItsOutputsAlone(t *testing.T) {
	layer := kernels.LayerSpec{Heads: 2, KVHeads: 2, HeadSize: 32}
	inputs := [][][]float32{encoderInput(layer, 300), encoderInput(layer, 1), encoderInput(layer, 40)}
	for _, set := range instructionSets() {
		b := open(t, set, 2)
		want := attendInputs(b, layer, inputs...)
		for i, row := range want {
			if i != 0 && i != 300 && i != 301 {
				clear(row)
			}
		}
		if !slices.EqualFunc(attendInputsAs(b, layer, kernels.Attention{Scale: 0.2, OnlyOutputs: true}, inputs...), want, slices.Equal) {
			t.Errorf("%s: an output differs, or another row was computed", nameOf(set))
		}
	}
}

func TestAnEncodersNaNReachesOnlyTheRowsThatSeeIt(t *testing.T) {
	const size, window, rows, neighbour = 26, 4, 150, 9
	layer := kernels.LayerSpec{Heads: 1, KVHeads: 1, HeadSize: size, Window: window}
	for _, set := range instructionSets() {
		b, other := open(t, set, 2), encoderInput(layer, neighbour)
		for part, reach := range []int{0, window - 1, window - 1} { // a query, a key and a value
			for _, spoilt := range []int{0, 127, rows - 1} {
				input := encoderInput(layer, rows)
				input[spoilt][part*size+size-1] = float32(math.NaN())
				for i, row := range attendInputs(b, layer, other, input, other) {
					position := i - neighbour
					want := position >= max(spoilt-reach, 0) && position <= min(spoilt+reach, rows-1)
					if got := slices.ContainsFunc(row, func(x float32) bool { return x != x }); got != want {
						t.Errorf("%s: with a NaN in part %d of row %d, row %d has one: %t", nameOf(set), part, spoilt, position, got)
					}
				}
			}
		}
	}
}

// Equal numbers make the largest sums that their units allow, and a mean that is known.
func TestAnEncodersSumsFitAtTheExtremes(t *testing.T) {
	for _, set := range instructionSets() {
		b := open(t, set, 2)
		for _, c := range []struct{ size, rows int }{{2, 8192}, {256, 300}} {
			layer := kernels.LayerSpec{Heads: 1, KVHeads: 1, HeadSize: c.size}
			input := slices.Repeat([][]float32{slices.Repeat([]float32{1e6}, 3*c.size)}, c.rows)
			input[1] = slices.Concat(input[0][:c.size], make([]float32, 2*c.size)) // which wins if the others' scores wrap
			got := slices.Concat(attendInputs(b, layer, input)...)
			if least, most := slices.Min(got), slices.Max(got); !(least > 0.999e6 && most < 1.001e6) {
				t.Errorf("%s, %+v: the means are from %g to %g", nameOf(set), c, least, most)
			}
		}
	}
}
