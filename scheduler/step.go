package scheduler

import "github.com/penstock-llm/penstock/kvcache"

// Step is one pass through the model, as plain data. Each token to compute is a row.
type Step struct {
	// Started are the groups that left the queue for this step, and had never run before.
	Started []*Group

	// Copies happen before any row is computed.
	Copies       []kvcache.Copy
	Tokens       []int32
	Placeholders []Placeholder
	// Runs cover the rows in order. Those of one group are adjacent.
	Runs []Run
	// Outputs are the rows that need logits, ascending.
	Outputs []int32
	// Samples are ordered by Output.
	Samples []Sample

	// releases are tables that were given up while this step, the last to use them, was in flight.
	releases [][]int32
}

// Placeholder makes a row's token the one that a sample of the previous step, not yet committed, picks.
type Placeholder struct{ Row, Sample int32 }

// Run is consecutive rows that continue one sequence.
type Run struct {
	Group    *Group
	Position int // of its first row
	Rows     int
	// Pages holds the sequence through its last row. It is valid until the next plan.
	Pages []int32
	// SharedPages counts the leading pages that all the group's runs in the step have in common.
	SharedPages int

	sequence *sequence
}

// Sample takes one token from one output's logits: it picks a branch's next token or, if PromptLogprob is
// set, gives the probability of the prompt's next token.
type Sample struct {
	Group  *Group
	Output int32 // index into the step's Outputs

	PromptLogprob bool
	Token         int32 // to score

	Branch int
	// Index counts the branch's tokens before this one. Generated lists them, but for a carried one.
	Index     int
	Generated []int32
}

// reset empties the step but keeps its memory, without keeping ended groups alive.
func (s *Step) reset() {
	s.Started, s.Runs, s.Samples, s.releases = emptied(s.Started), emptied(s.Runs), emptied(s.Samples), emptied(s.releases)
	s.Copies, s.Tokens, s.Placeholders, s.Outputs = s.Copies[:0], s.Tokens[:0], s.Placeholders[:0], s.Outputs[:0]
}

func emptied[T any](items []T) []T {
	clear(items)
	return items[:0]
}

// output asks for the logits of a row that is not before any asked for so far.
func (s *Step) output(row int) int32 {
	if last := len(s.Outputs) - 1; last < 0 || s.Outputs[last] != int32(row) {
		s.Outputs = append(s.Outputs, int32(row))
	}
	return int32(len(s.Outputs) - 1)
}
