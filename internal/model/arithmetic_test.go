package model

import (
	"errors"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// recording notes the arithmetic of each matrix that it loads.
type recording struct {
	kernels.Backend
	loaded map[kernels.Arithmetic]int
}

func (r recording) LoadMatrix(spec kernels.MatrixSpec) (kernels.Matrix, error) {
	r.loaded[spec.Arithmetic]++
	return r.Backend.LoadMatrix(spec)
}

func TestUnusableArithmeticIsRefusedBeforeLoading(t *testing.T) {
	llama := fixture.Tiny(t, "llama")
	for _, c := range []struct {
		dir             string
		o               Options
		weights, usable string
	}{
		{llama, Options{Arithmetic: kernels.InInt8}, "unquantized", "auto"},
		{llama, Options{Arithmetic: kernels.InFP8, Format: kernels.Int8}, "int8", "auto or int8"},
		{llama, Options{Arithmetic: kernels.InInt8, Format: kernels.FP8}, "fp8", "auto or fp8"},
		{llama, Options{Arithmetic: kernels.InFP8, Format: kernels.Int4, RandomWeights: true}, "int4", "auto or int8"},
		{fixture.Testdata(t, "quantized", "awq"), Options{Arithmetic: kernels.InFP8}, "int4", "auto or int8"},
		{fixture.Tiny(t, fixture.TinyMXFP4), Options{Arithmetic: kernels.InInt8}, "mxfp4", "auto"},
		{fixture.Testdata(t, "quantized", "mixed"), Options{Arithmetic: kernels.InInt8}, "unquantized and fp8", "auto or fp8"},
	} {
		backend := recording{ref.New(), map[kernels.Arithmetic]int{}}
		c.o.MaxRows = 8
		_, err := Load(backend, c.dir, c.o)
		testutil.ErrorContains(t, err, "--activations "+c.o.Arithmetic.String(), c.weights+" weights on ref")
		if !errors.Is(err, ErrArithmetic) || !strings.HasSuffix(err.Error(), "; use "+c.usable) || len(backend.loaded) > 0 {
			t.Errorf("%+v: got %v after loading %v; want it to offer %s", c.o, err, backend.loaded, c.usable)
		}
	}
}

func TestArithmeticReachesOnlyTheLayers(t *testing.T) {
	dir, tokens := fixture.Tiny(t, "llama"), fixture.ReadReference(t, "tiny-llama").Tokens
	for format, arithmetic := range map[kernels.Format]kernels.Arithmetic{kernels.Int8: kernels.InInt8, kernels.FP8: kernels.InFP8, kernels.Int4: kernels.InInt8} {
		backend := recording{ref.New(), map[kernels.Arithmetic]int{}}
		m := testutil.Must(Load(backend, dir, Options{Format: format, Arithmetic: arithmetic, MaxRows: 64}))
		if products, tables := 4*len(m.layers), 2; backend.loaded[arithmetic] != products || backend.loaded[kernels.Auto] != tables {
			t.Errorf("%v: the matrices asked for %v", format, backend.loaded)
		}
		unrounded := open(t, "ref", dir, Options{Format: format, MaxRows: 64}).prefill(tokens)
		if meanDifference(t, newSequence(t, backend, m).prefill(tokens), unrounded) == 0 {
			t.Errorf("%v in %v rounded nothing", format, arithmetic)
		}
	}
}
