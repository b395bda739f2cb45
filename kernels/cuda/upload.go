//go:build cuda

package cuda

import (
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/host"
)

// These are the structures of step.cuh, which explains them. Its PageCopy and Candidate are those
// of package kernels, and its Mention and Span are those of package host.

type row struct{ token, position, placeholder int32 }

type kvSplit struct{ firstRow, rows, begin, end, pages, earliest, latest, partial int32 }

type rowPartials struct{ first, count int32 }

type sample struct {
	keyLow, keyHigh                                      uint32
	output, token, topK                                  int32
	temperature, topP, minP                              float32
	repetitionPenalty, frequencyPenalty, presencePenalty float32
	firstMention, mentions                               int32
	firstTopLogprob, topLogprobs                         int32
}

// The sizes of step.cuh's structures, and where a Step has its counts of real rows and outputs.
const (
	listBytes, candidateBytes = 8, 8
	stepBytes                 = 8 + 4*listBytes
	planBytes                 = 4 * listBytes
	samplesBytes              = 3 * listBytes
	realRowsAt, realOutputsAt = 0, 4
)

// batchUpload is a batch as the kernels read it: step.cuh's Step.
type batchUpload struct {
	rows    []row
	outputs []int32
	// Only an encoder has these.
	types  []int32
	inputs []host.Span
	encoder
}

// describe pads the batch to a size, with rows that attend to nothing, and outputs of row 0.
func (u *batchUpload) describe(step *host.Step, size bucket) {
	u.rows = u.rows[:0]
	for i, token := range step.Batch.Tokens {
		u.rows = append(u.rows, row{token: token, position: step.Positions[i], placeholder: -1})
	}
	for _, p := range step.Batch.Placeholders {
		u.rows[p.Row].token, u.rows[p.Row].placeholder = 0, p.Sample
	}
	for len(u.rows) < size.rows {
		u.rows = append(u.rows, row{placeholder: -1})
	}
	u.outputs = append(u.outputs[:0], step.Batch.Outputs...)
	for len(u.outputs) < size.outputs {
		u.outputs = append(u.outputs, 0)
	}
	if step.Spec.Encoder {
		u.types, u.inputs = step.Types, u.inputs[:0]
		for _, row := range step.Batch.Outputs {
			u.inputs = append(u.inputs, step.InputOf(row))
		}
	}
}

// planAt is where a cache group's Plan lies in the upload, and slotsAt where its rows' slots do.
// Both depend only on the bucket.
func (u *batchUpload) planAt(cache int) int {
	return stepBytes + len(bytesOf(u.rows)) + cache*(planBytes+4*len(u.rows))
}

func (u *batchUpload) slotsAt(cache int) int { return u.planAt(cache) + planBytes }

// encode lays out the Step, the rows, and each cache group's Plan and slots. The lists follow.
func (u *batchUpload) encode(step *host.Step, caches []cacheGroup) []byte {
	u.start(u.planAt(len(caches)))
	u.putPair(realRowsAt, step.Rows(), step.Outputs())
	u.putLists(stepBytes-4*listBytes, listOf(u.outputs), listOf(step.Batch.Copies), listOf(u.types), listOf(u.inputs))
	copy(u.encoded[stepBytes:], bytesOf(u.rows))
	for i := range caches {
		p, filled := &caches[i].plan, step.Slots[i]
		if step.Spec.Encoder { // whose pages are one slot each
			filled = p.pages
		}
		slots := u.encoded[u.slotsAt(i):u.planAt(i+1)]
		for at := copy(slots, bytesOf(filled)); at < len(slots); at++ {
			slots[at] = 0xff // a slot of -1, for a row that only pads the step
		}
		u.putLists(u.planAt(i), listOf(p.splits[decode]), listOf(p.splits[prefill]), listOf(p.pages), listOf(p.rowPartials))
	}
	return u.encoded
}

// sampleUpload is a step's samples as the kernel reads them: step.cuh's Samples.
type sampleUpload struct {
	firstSamples []int32
	samples      []sample
	mentions     []host.Mention

	results      int   // the Candidates that come back
	highestToken int32 // among those that the samples name
	encoder
}

// describe pads the step with outputs that have no samples.
func (u *sampleUpload) describe(step *host.Step, outputs int) {
	u.firstSamples, u.samples, u.mentions = u.firstSamples[:0], u.samples[:0], u.mentions[:0]
	u.results, u.highestToken = len(step.Samples), 0
	for output := range int32(outputs + 1) {
		u.firstSamples = append(u.firstSamples, int32(len(u.samples)))
		for next := len(u.samples); next < len(step.Samples) && step.Samples[next].Output == output; next++ {
			u.samples = append(u.samples, u.describeSample(step, &step.Samples[next]))
		}
	}
}

func (u *sampleUpload) describeSample(step *host.Step, from *kernels.Sample) sample {
	to := sample{output: from.Output, token: from.Token, firstTopLogprob: int32(u.results), topLogprobs: int32(from.TopLogprobs)}
	u.results += from.TopLogprobs
	s := from.Sampling
	if s == nil {
		expect(from.Token >= 0, "a sample's tokens must be in the vocabulary")
		u.highestToken = max(u.highestToken, from.Token)
		return to
	}
	to.token, to.keyLow, to.keyHigh = -1, uint32(from.Key), uint32(from.Key>>32)
	to.topK, to.topP, to.minP = int32(min(s.TopK, math.MaxInt32)), s.TopP, s.MinP
	if s.Temperature >= kernels.GreedyBelow {
		to.temperature = s.Temperature
	}
	to.repetitionPenalty, to.frequencyPenalty, to.presencePenalty = s.RepetitionPenalty, s.FrequencyPenalty, s.PresencePenalty
	mentions := step.Mentions(from)
	to.firstMention, to.mentions = int32(len(u.mentions)), int32(len(mentions))
	u.mentions = append(u.mentions, mentions...)
	for _, mention := range mentions {
		u.highestToken = max(u.highestToken, mention.Token)
	}
	return to
}

func (u *sampleUpload) encode() []byte {
	u.start(samplesBytes)
	u.putLists(0, listOf(u.firstSamples), listOf(u.samples), listOf(u.mentions))
	return u.encoded
}

// encoder builds an upload: a part of fixed layout, and then the lists that it points to.
type encoder struct{ encoded []byte }

func (e *encoder) start(fixedBytes int) {
	e.encoded = slices.Grow(e.encoded[:0], fixedBytes)[:fixedBytes]
}

func (e *encoder) putPair(at, first, second int) {
	copy(e.encoded[at:], bytesOf([]int32{int32(first), int32(second)}))
}

// putLists appends some lists, and writes their offsets and counts as consecutive Lists.
func (e *encoder) putLists(at int, lists ...list) {
	for i, l := range lists {
		e.putPair(at+i*listBytes, len(e.encoded), l.count)
		e.encoded = append(e.encoded, l.bytes...)
	}
}

type list struct {
	bytes []byte
	count int
}

func listOf[T any](items []T) list { return list{bytesOf(items), len(items)} }
