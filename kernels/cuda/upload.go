//go:build cuda

package cuda

import (
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/host"
)

// These are the structures of step.cuh, which explains them. Its PageCopy and Candidate are those
// of package kernels, and its Mention is that of package host.

type row struct{ token, position, slot, carried int32 }

type output struct{ row, firstSample int32 }

type piece struct{ firstRow, rows, begin, end, pages, earliest, latest, part int32 }

type parts struct{ first, count int32 }

type sample struct {
	keyLow, keyHigh                                      uint32
	output, token, topK                                  int32
	temperature, topP, minP                              float32
	repetitionPenalty, frequencyPenalty, presencePenalty float32
	carriedRow, firstMention, mentions                   int32
	firstTopLogprob, topLogprobs                         int32
}

const candidateBytes = 8

// description is a batch as the kernels read it, but for the plans of its attention.
type description struct {
	rows     []row
	outputs  []output
	samples  []sample
	mentions []host.Mention

	results      int   // candidates that the samples give
	highestToken int32 // that they name
	encoded      []byte
}

// describeRows pads the step with rows that store nothing and attend to nothing.
func (d *description) describeRows(step *host.Step, rows int) {
	d.rows = d.rows[:0]
	for i, token := range step.Batch.Tokens {
		d.rows = append(d.rows, row{token: token, position: step.Positions[i], slot: step.Slots[i], carried: -1})
	}
	for _, carry := range step.Batch.Placeholders {
		d.rows[carry.Row].token, d.rows[carry.Row].carried = 0, carry.Sample
	}
	for len(d.rows) < rows {
		d.rows = append(d.rows, row{slot: -1, carried: -1})
	}
}

// describeSamples pads the step with outputs that have none.
func (d *description) describeSamples(step *host.Step, outputs int) {
	batch := step.Batch
	d.outputs, d.samples, d.mentions, d.results, d.highestToken = d.outputs[:0], d.samples[:0], d.mentions[:0], len(batch.Samples), 0
	for i := range outputs + 1 {
		listed := output{firstSample: int32(len(d.samples))}
		if i < len(batch.Outputs) {
			listed.row = batch.Outputs[i]
		}
		d.outputs = append(d.outputs, listed)
		for next := len(d.samples); next < len(batch.Samples) && int(batch.Samples[next].Output) == i; next++ {
			d.samples = append(d.samples, d.describeSample(step, &batch.Samples[next]))
		}
	}
}

func (d *description) describeSample(step *host.Step, from *kernels.Sample) sample {
	to := sample{output: from.Output, token: from.Token, firstTopLogprob: int32(d.results), topLogprobs: int32(from.TopLogprobs)}
	d.results += from.TopLogprobs
	s := from.Sampling
	if s == nil {
		expect(from.Token >= 0, "a sample's tokens must be in the vocabulary")
		d.highestToken = max(d.highestToken, from.Token)
		return to
	}
	to.token, to.keyLow, to.keyHigh = -1, uint32(from.Key), uint32(from.Key>>32)
	to.topK, to.topP, to.minP = int32(min(s.TopK, math.MaxInt32)), s.TopP, s.MinP
	if s.Temperature >= kernels.GreedyBelow {
		to.temperature = s.Temperature
	}
	to.repetitionPenalty, to.frequencyPenalty, to.presencePenalty = s.RepetitionPenalty, s.FrequencyPenalty, s.PresencePenalty
	mentions := step.Mentions(from)
	to.carriedRow, to.firstMention, to.mentions = step.PenalisedCarry(from), int32(len(d.mentions)), int32(len(mentions))
	d.mentions = append(d.mentions, mentions...)
	for _, mention := range mentions {
		d.highestToken = max(d.highestToken, mention.Token)
	}
	return to
}

// The sizes of a Step and a Plan, and where the former has its counts of real rows and outputs.
const (
	stepBytes, planBytes      = 8 + 4*8, 4 * 8
	realRowsAt, realOutputsAt = 0, 4
)

// planAt is where a plan lies in the encoded step, which depends only on its bucket.
func (d *description) planAt(index int) int {
	return stepBytes + len(bytesOf(d.rows)) + index*planBytes
}

// encode lays out step.cuh's Step, the rows and the Plans, and then the lists that those point to.
func (d *description) encode(batch *kernels.Batch, plans []*planner) []byte {
	size := d.planAt(len(plans))
	d.encoded = slices.Grow(d.encoded[:0], size)[:size]
	put := func(at, first, second int) { copy(d.encoded[at:], bytesOf([]int32{int32(first), int32(second)})) }
	putLists := func(at int, lists ...list) {
		for i, l := range lists {
			put(at+8*i, len(d.encoded), l.count)
			d.encoded = append(d.encoded, l.bytes...)
		}
	}
	put(realRowsAt, len(batch.Tokens), len(batch.Outputs))
	putLists(8, listOf(d.outputs), listOf(batch.Copies), listOf(d.samples), listOf(d.mentions))
	copy(d.encoded[stepBytes:], bytesOf(d.rows))
	for i, p := range plans {
		putLists(d.planAt(i), listOf(p.pieces[decode]), listOf(p.pieces[prefill]), listOf(p.pages), listOf(p.rowParts))
	}
	return d.encoded
}

type list struct {
	bytes []byte
	count int
}

func listOf[T any](items []T) list { return list{bytesOf(items), len(items)} }
