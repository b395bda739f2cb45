package scheduler

import (
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kvcache"
)

// Step is one pass through the model: the batch that a runner takes, and whose rows those are.
type Step struct {
	// Batch is valid until the next plan.
	kernels.Batch
	// Started are the groups that have never run before.
	Started []*Group
	// Runs has an entry for each of the batch's branches, in order.
	Runs []Run
	// Samples are ordered by Output.
	Samples []Sample

	// These are the memory behind the batch's groups.
	branches []kernels.Branch
	tables   []kernels.PageTable
	// releases are page tables to release at this step's commit: it is the last that uses them.
	releases [][]int32
}

// Run says which sequence one of a batch's branches continues.
type Run struct {
	Group    *Group
	sequence *sequence
	end      int // the position after its last row
}

// Sample says what one output's logits are for: a branch's next token or, if PromptLogprob is set,
// the logprob of the prompt's next token.
type Sample struct {
	Group  *Group
	Output int32 // index into the batch's Outputs

	PromptLogprob bool
	Token         int32 // the prompt's next

	Branch int
	Index  int // counts the tokens that the branch generates before this one
}

// reset empties the step but keeps its memory, without keeping ended groups alive.
func (s *Step) reset() {
	s.Batch = kernels.Batch{
		Copies: s.Copies[:0], Tokens: s.Tokens[:0], Placeholders: s.Placeholders[:0], Groups: s.Groups[:0], Outputs: s.Outputs[:0],
	}
	s.Started, s.Runs, s.Samples = emptied(s.Started), emptied(s.Runs), emptied(s.Samples)
	s.branches, s.tables, s.releases = emptied(s.branches), emptied(s.tables), emptied(s.releases)
}

func emptied[T any](items []T) []T {
	clear(items)
	return items[:0]
}

// add appends a run and its branch to the step. The runs of one group must be added together.
func (s *Step) add(run Run, branch kernels.Branch, sharedPages int) {
	if len(s.Runs) == 0 || s.Runs[len(s.Runs)-1].Group != run.Group {
		s.Groups = append(s.Groups, kernels.Group{SharedPages: sharedPages})
	}
	group := &s.Groups[len(s.Groups)-1]
	first := len(s.branches) - len(group.Branches)
	s.Runs, s.branches = append(s.Runs, run), append(s.branches, branch)
	group.Branches = s.branches[first:]
}

// tablesOf lists a sequence's pages as its table in each cache group.
func (s *Step) tablesOf(q *sequence, cacheGroups int) []kernels.PageTable {
	for range cacheGroups {
		s.tables = append(s.tables, q.pages)
	}
	return s.tables[len(s.tables)-cacheGroups:]
}

// addCopy has a page copied in each cache group.
func (s *Step) addCopy(c kvcache.Copy, cacheGroups int) {
	for cache := range int32(cacheGroups) {
		s.Copies = append(s.Copies, kernels.PageCopy{Cache: cache, From: c.From, To: c.To})
	}
}

func (s *Step) lastRow() int { return len(s.Tokens) - 1 }

// output asks for a row's logits, and returns its index among the outputs. Rows must come in order.
func (s *Step) output(row int) int32 {
	if last := len(s.Outputs) - 1; last < 0 || s.Outputs[last] != int32(row) {
		s.Outputs = append(s.Outputs, int32(row))
	}
	return int32(len(s.Outputs) - 1)
}
