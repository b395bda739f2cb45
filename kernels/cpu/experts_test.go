package cpu

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// moeRig has experts, and random inputs and scores for them.
type moeRig struct {
	experts         kernels.Experts
	out, in, scores kernels.Buffer
	runner          kernels.Runner
	batch           *kernels.Batch
}

func newMoERig(backend kernels.Backend, spec kernels.ExpertsSpec, rows int) *moeRig {
	random := rand.New(rand.NewPCG(3, 4))
	buffer := func(width int) kernels.Buffer {
		b := testutil.Must(backend.NewBuffer(kernels.BufferSpec{Rows: rows, Width: width}))
		for i := range rows * width {
			Row(b, i/width)[i%width] = float32(random.NormFloat64())
		}
		return b
	}
	m := &moeRig{experts: testutil.Must(backend.LoadExperts(spec)), out: buffer(spec.Up.Cols), in: buffer(spec.Up.Cols), scores: buffer(spec.Count)}
	m.runner, m.batch = plainStep(backend, rows)
	return m
}

// moe works in batches of the given height.
func (m *moeRig) moe(height int) []float32 {
	return testutil.Must(kernels.RunStep(m.runner, m.batch, func(ops kernels.Ops) {
		for from := 0; from < m.in.Rows; from += height {
			to := min(from+height, m.in.Rows)
			ops.MoE(m.out.Slice(from, to), m.in.Slice(from, to), m.scores.Slice(from, to), m.experts)
		}
		ops.Export(m.out)
	}, nil, nil)).Values
}

func TestMoEDoesNotDependOnBatchingOrThreads(t *testing.T) {
	const rows = 41
	for _, set := range instructionSets() {
		for _, w := range []weightType{mx4, bf16} {
			spec := w.experts(5, 3, 672, 96)
			want := newMoERig(open(t, set, 1), spec, rows).moe(1)
			for _, height := range []int{3, 7, 14, rows} {
				if !slices.Equal(newMoERig(open(t, set, 3), spec, rows).moe(height), want) {
					t.Errorf("%s, %v: batches of %d differ from single rows", nameOf(set), w, height)
				}
			}
		}
	}
}

// The biases alone make every activation the same, so that it rounds to 127 or -127.
func TestExtremeMXFP4DoesNotOverflow(t *testing.T) {
	const width, gate = 64, 32
	for _, set := range instructionSets() {
		backend := open(t, set, 1)
		for _, c := range []struct {
			scale, codes byte
			up, weight   float64
		}{
			{127, 0x77, 1, 6}, {127, 0x77, -3, 6}, {127, 0xff, 1, -6}, {127, 0xff, -3, -6}, {127, 0x88, 1, 0},
			{0, 0x77, 1, 0}, {2, 0x77, 0x1p20 - 1, 6 * 0x1p-125}, {kernels.MaxMXScale, 0x77, 0x1p-20 - 1, 6 * 0x1p125},
		} {
			spec := mx4.experts(1, 1, width, width)
			spec.Limit, spec.GateBias, spec.UpBias = 0x1p20, slices.Repeat([]float32{gate}, width), slices.Repeat([]float32{float32(c.up)}, width)
			spec.Down = constant(spec.Down, append([]byte{c.scale, c.scale, 0, 0}, slices.Repeat([]byte{c.codes}, width/2)...)).Parts[0]
			m := newMoERig(backend, spec, 1)
			clear(Row(m.in, 0))
			if got, want := float64(m.moe(1)[0]), width*gate*(c.up+1)*c.weight; !(math.Abs(got-want) <= 1e-6*math.Abs(want)) {
				t.Errorf("%s, %+v: got %g, want %g", nameOf(set), c, got, want)
			}
		}
	}
}

func TestMXFP4StaysPacked(t *testing.T) {
	const hidden, inner = 2880, 2880
	for _, set := range instructionSets() {
		experts := testutil.Must(open(t, set, 2).LoadExperts(mx4.experts(1, 1, hidden, inner)))
		if bits := float64(8*experts.Bytes()) / (3 * hidden * inner); bits > 4.28 {
			t.Errorf("%s: %.3f bits a weight", nameOf(set), bits)
		}
	}
}

func TestMoEDoesNotAllocate(t *testing.T) {
	m := newMoERig(open(t, instructionSets()[0], 2), mx4.experts(5, 3, 64, 32), 7)
	testutil.Must(0, m.runner.Forward(m.batch, func(ops kernels.Ops) {
		if n := testing.AllocsPerRun(10, func() { ops.MoE(m.out, m.in, m.scores, m.experts) }); n > 0 {
			t.Errorf("%g allocations", n)
		}
	}))
}

func TestOnlyChosenExpertsAreReported(t *testing.T) {
	const count, chosen, hidden, inner, rows = 8, 2, 64, 32, 3
	var got Operation
	backend := testutil.Must(New(Options{Threads: 1, OnOperation: func(op Operation) { got = op }}))
	defer func() { testutil.Must(0, backend.Close()) }()
	m := newMoERig(backend, mx4.experts(count, chosen, hidden, inner), rows)
	for i := range rows {
		Row(m.scores, i)[i], Row(m.scores, i)[i+1] = 9, 9
	}
	m.moe(rows)
	if want := (Operation{Name: "experts", Time: got.Time, Bytes: float64(m.experts.Bytes() / count * (rows + 1)), Operations: 2 * rows * chosen * 3 * hidden * inner}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAnExpertThatCannotBeReadIsAnError(t *testing.T) {
	spec, broken := mx4.experts(4, 1, 64, 32), errors.New("broken")
	spec.Down.Read = func([]byte, int) error { return broken }
	if _, err := open(t, instructionSets()[0], 2).LoadExperts(spec); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
}
