// Package floor calculates how long a request would take on a processor that always ran at its peaks.
package floor

import (
	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
)

// Model is a shape with gated MLPs, and its head in 8 bits. Its layers are in Format, but for any
// experts, which are in MXFP4. A multiply-add counts as two operations.
type Model struct {
	*model.Config
	Format kernels.Format
}

// Seconds is the time of prefill's arithmetic at the peak rates, plus a step for each output token. A step reads the
// weights and the prompt's KV once, however many samples there are.
func (m Model) Seconds(w bench.Workload, peak cpu.Peak) float64 {
	in, keysAndValues := float64(w.InputTokens), 0.0
	seconds := 2 * in * float64(m.Layers) * (float64(m.denseWeights())/MatmulPeak(m.Format, peak) +
		float64(m.ChosenExperts*m.mlpWeights())/MatmulPeak(kernels.MXFP4, peak))
	for _, layer := range m.Attention {
		seen := in
		if layer.Window > 0 {
			seen = min(in, float64(layer.Window))
		}
		pairs := seen * (in - seen/2)
		seconds += 4 * pairs * float64(m.Heads*m.HeadSize) / AttentionPeak(peak)
		keysAndValues += seen * float64(2*m.KVHeads*m.HeadSize*2)
	}
	return seconds + float64(w.OutputTokens)*(m.StepBytes()+keysAndValues)/peak.Bytes
}

// StepBytes is the weights that a decode step of one row reads.
func (m Model) StepBytes() float64 {
	layer := bytesOf(m.denseWeights(), m.Format) + bytesOf(m.ChosenExperts*m.mlpWeights(), kernels.MXFP4)
	return float64(m.Layers)*layer + bytesOf(m.Vocabulary*m.Hidden, kernels.Int8)
}

// PrefillMatmuls is the operations that a prompt's matmuls can't do without. Of the last
// layer only the keys and values are needed, so an engine that skips the rest gets no credit for it.
func (m Model) PrefillMatmuls(tokens int) float64 {
	layer := m.denseWeights() + m.ChosenExperts*m.mlpWeights()
	return 2 * float64(tokens) * float64((m.Layers-1)*layer+2*m.KVHeads*m.HeadSize*m.Hidden)
}

// denseWeights counts the weights of a layer that every token is multiplied by.
func (m Model) denseWeights() int {
	attention := m.Hidden * 2 * (m.Heads + m.KVHeads) * m.HeadSize
	if m.Experts > 0 {
		return attention + m.Hidden*m.Experts
	}
	return attention + m.mlpWeights()
}

func (m Model) mlpWeights() int { return 3 * m.Hidden * m.Intermediate }

// bytesOf counts the scales of 4-bit weights too.
func bytesOf(weights int, format kernels.Format) float64 {
	bits := [...]float64{kernels.AsStored: 16, kernels.Int8: 8, kernels.FP8: 8, kernels.Int4: 4.25, kernels.MXFP4: 4.25}
	return float64(weights) * bits[format] / 8
}

// MatmulPeak is the operations a second that bound a format's matmuls.
func MatmulPeak(format kernels.Format, peak cpu.Peak) float64 {
	if format == kernels.Int8 || format == kernels.Int4 || format == kernels.MXFP4 {
		return peak.Int8
	}
	return peak.Float
}

// AttentionPeak is that of 16-bit numbers, which multiply half as fast as bytes.
func AttentionPeak(peak cpu.Peak) float64 { return max(peak.Int8/2, peak.Float) }
