// Package floor calculates how long a request would take on a processor that always ran at its peaks.
package floor

import (
	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/checkpoint"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
)

// Model is a shape with a gated MLP, in a quantized format. A multiply-add counts as two operations.
type Model struct {
	*checkpoint.Config
	Format kernels.Format
}

// Seconds is prefill's arithmetic at its peaks, and then a step for each output token that reads
// the weights and the prompt's KV once, however many samples there are.
func (m Model) Seconds(w bench.Workload, peak cpu.Peak) float64 {
	in := float64(w.InputTokens)
	products := 2 * in * float64(m.Layers*m.layerWeights())
	attention := 2 * in * in * float64(m.Layers*m.Heads*m.HeadSize) // of the causal half
	keysAndValues := in * float64(m.Layers*2*m.KVHeads*m.HeadSize*2)
	return products/ProductPeak(m.Format, peak) + attention/peak.Float + float64(w.OutputTokens)*(m.StepBytes()+keysAndValues)/peak.Bytes
}

// StepBytes is the weights that a decode step reads. The head always has 8 bits.
func (m Model) StepBytes() float64 {
	bits := 8.0
	if m.Format == kernels.Int4 {
		bits = 4.25 // with the scales
	}
	return float64(m.Layers*m.layerWeights())*bits/8 + float64(m.Vocabulary*m.Hidden)
}

// PrefillProducts is the operations that a prompt's matrix products can't do without. Of the last
// layer only the keys and values are needed, so an engine that skips the rest gets no credit for it.
func (m Model) PrefillProducts(tokens int) float64 {
	return 2 * float64(tokens) * float64((m.Layers-1)*m.layerWeights()+2*m.KVHeads*m.HeadSize*m.Hidden)
}

func (m Model) layerWeights() int {
	return m.Hidden * (2*(m.Heads+m.KVHeads)*m.HeadSize + 3*m.Intermediate)
}

// ProductPeak is the operations a second that bound a format's matrix products.
func ProductPeak(format kernels.Format, peak cpu.Peak) float64 {
	switch format {
	case kernels.Int8:
		return peak.Int8
	case kernels.Int4:
		return peak.Int4
	}
	return peak.Float
}
