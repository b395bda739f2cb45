//go:build cuda && slow

package cuda

import (
	"math"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/conformance"
)

var mostWeightsToPrefill = math.MaxInt

func TestSlowRealWidths(t *testing.T) {
	b := openUntested(t)
	runChecks(t, b, b, conformance.Wide(b.Device(), mostWeightsToPrefill))
}

func TestSlowMatmulBeyond32BitIndices(t *testing.T) {
	b := openUntested(t)
	m, value := tallMatrix(t, b, kernels.AsStored)
	const chosen = 1234 // the one input that is not zero
	table := tableOf(b, 1, m.cols, func(_, col int) float32 { return float32(1 - min(col^chosen, 1)) })
	in := testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: 1, Width: m.cols}))
	out := testutil.Must(b.NewBuffer(kernels.BufferSpec{Rows: 1, Width: m.rows, Precise: true}))
	values := step(plainRunner(b), plainBatch(0), func(ops kernels.Ops) {
		ops.Embed(in, table, nil, nil)
		ops.Linear(out, in, m)
		ops.Export(out)
	}).Values
	for row := range m.rows {
		if values[row] != value(row, chosen) {
			t.Fatalf("output %d is %v, want %v", row, values[row], value(row, chosen))
		}
	}
}
