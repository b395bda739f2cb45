// Package export joins a record's feedback to its calls, and writes pairs to train a reward model on, or votes.
//
// The feedback is read first, into an index that holds no text (index.go). The calls then stream past it (join.go): a
// choice among candidates is written at once, and a duel between two replies when the second of them arrives. A form
// (pairs.go, votes.go) turns either into lines, and the report says what became of each piece of feedback.
package export

import (
	"bufio"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"

	"github.com/penstock-llm/penstock/internal/feedback/record"
)

// What an export can be.
const (
	Pairs = "pairs"
	Votes = "votes"
)

// Options say what to export.
type Options struct {
	Record string // a folder, or s3://bucket/prefix
	As     string // [Pairs] or [Votes]
	// Scorer, if set, writes the pairs as the text that it would be served.
	Scorer *Scorer
}

// form writes one kind of export. Its methods give the reason if they write nothing.
type form interface {
	// choice takes a call, the candidate that the user chose, and the others that were shown and differ from it.
	choice(c *record.Call, chosen int, others []int) (Reason, error)
	// hold keeps what duel will need of a call that has passed.
	hold(c *record.Call, s *side) error
	// duel takes the later of the two calls.
	duel(c *record.Call, winner, loser *side, tie bool) (Reason, error)
}

// Run writes JSONL to w. The same record always gives the same bytes.
func Run(ctx context.Context, w io.Writer, o Options) (*Report, error) {
	files, err := record.List(ctx, o.Record)
	if err != nil {
		return nil, err
	}
	j := &join{index: newIndex(), report: &Report{As: o.As, Ignored: files.Ignored, Unused: map[Reason]int{}, Agreement: map[string]*Agreement{}}}
	if j.report.Feedback, err = files.Choices(ctx, j.add); err != nil {
		return nil, err
	}
	buffer := bufio.NewWriterSize(w, 256<<10)
	out := output{jsontext.NewEncoder(buffer), j.report}
	if j.form = (voteForm{out, map[uint64]string{}}); o.As == Pairs {
		pairs := &pairForm{output: out}
		defer pairs.replies.close()
		if pairs.style, err = chooseStyle(ctx, files, j.index, o.Scorer, j.report); err != nil {
			return nil, err
		}
		j.form = pairs
	}
	if j.report.Calls, err = files.Calls(ctx, j.has, j.take); err != nil {
		return nil, err
	}
	j.finish()
	return j.report, buffer.Flush()
}

type output struct {
	lines  *jsontext.Encoder
	report *Report
}

func (o output) write(line any) error {
	o.report.Written++
	return json.MarshalEncode(o.lines, line)
}
