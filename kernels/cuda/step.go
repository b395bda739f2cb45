//go:build cuda

package cuda

import (
	"encoding/binary"
	"math"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/internal/host"
)

// These are the structures of step.cuh, which explains them. Its PageCopy and Candidate are those
// of package kernels, and its Mention is that of package host.

type row struct{ token, position, slot, carried, firstPart, parts int32 }

type output struct{ row, firstDraw int32 }

type piece struct{ firstRow, rows, begin, end, pages, earliest, latest, part int32 }

type draw struct {
	keyLow, keyHigh                                      uint32
	output, token, topK                                  int32
	temperature, topP, minP                              float32
	repetitionPenalty, frequencyPenalty, presencePenalty float32
	carriedRow, firstMention, mentions                   int32
	firstAlternative, alternatives                       int32
}

const candidateBytes = 8

// description is a batch as the kernels read it, but for the attention planner's part.
type description struct {
	rows     []row
	outputs  []output
	draws    []draw
	mentions []host.Mention

	results      int   // candidates that the draws give
	highestToken int32 // that they name
	encoded      []byte
}

// describeRows pads the step with rows that store nothing and attend to nothing.
func (d *description) describeRows(step *host.Step, rows int) {
	d.rows = d.rows[:0]
	for i, token := range step.Batch.Tokens {
		d.rows = append(d.rows, row{token: token, position: step.Positions[i], slot: step.Slots[i], carried: -1})
	}
	for _, carry := range step.Batch.Carries {
		d.rows[carry.Row].token, d.rows[carry.Row].carried = 0, carry.Draw
	}
	for len(d.rows) < rows {
		d.rows = append(d.rows, row{slot: -1, carried: -1})
	}
}

// describeDraws pads the step with outputs that have none.
func (d *description) describeDraws(step *host.Step, outputs int) {
	batch := step.Batch
	d.outputs, d.draws, d.mentions, d.results, d.highestToken = d.outputs[:0], d.draws[:0], d.mentions[:0], len(batch.Draws), 0
	for i := range outputs + 1 {
		listed := output{firstDraw: int32(len(d.draws))}
		if i < len(batch.Outputs) {
			listed.row = batch.Outputs[i]
		}
		d.outputs = append(d.outputs, listed)
		for next := len(d.draws); next < len(batch.Draws) && int(batch.Draws[next].Output) == i; next++ {
			d.draws = append(d.draws, d.describeDraw(step, &batch.Draws[next]))
		}
	}
}

func (d *description) describeDraw(step *host.Step, from *kernels.Draw) draw {
	to := draw{output: from.Output, token: from.Token, firstAlternative: int32(d.results), alternatives: int32(from.Alternatives)}
	d.results += from.Alternatives
	s := from.Sampling
	if s == nil {
		expect(from.Token >= 0, "a draw's tokens must be in the vocabulary")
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

// encode lays out step.cuh's Step: the places of the lists, the rows, and the lists.
func (d *description) encode(copies []kernels.PageCopy, plan *planner) []byte {
	lists := [...]list{
		listOf(d.outputs), listOf(copies), listOf(plan.pieces[decode]), listOf(plan.pieces[prefill]),
		listOf(plan.pages), listOf(d.draws), listOf(d.mentions),
	}
	encoded, offset := d.encoded[:0], 8*len(lists)+len(bytesOf(d.rows))
	for _, l := range lists {
		encoded = binary.LittleEndian.AppendUint32(binary.LittleEndian.AppendUint32(encoded, uint32(offset)), uint32(l.count))
		offset += len(l.bytes)
	}
	encoded = append(encoded, bytesOf(d.rows)...)
	for _, l := range lists {
		encoded = append(encoded, l.bytes...)
	}
	d.encoded = encoded
	return encoded
}

type list struct {
	bytes []byte
	count int
}

func listOf[T any](items []T) list { return list{bytesOf(items), len(items)} }
