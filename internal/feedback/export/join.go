package export

import (
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/feedback/record"
)

// join takes the calls that the index names, in any order.
type join struct {
	*index
	form   form
	report *Report
}

// side is what a duel needs of a call.
type side struct {
	source uint64 // for pairs, a hash of its input; for votes, of its arm
	reply  span   // in the spool; [noReply] if it was vetoed
}

func (j *join) take(c *record.Call) error {
	position := j.reply(c.ID, c.Input)
	r := &j.replies[position]
	if r.seen {
		j.report.CopiedCalls++
		return nil
	}
	if r.seen = true; r.hasChoice {
		if err := j.note(j.choose(c, int(r.chosen))); err != nil {
			return err
		}
	}
	if r.firstDuel == noDuel {
		return nil
	}
	err := j.form.hold(c, &r.side)
	for next := r.firstDuel; next != noDuel && err == nil; {
		d := j.duels[next]
		if next = d.next[d.sideOf(position)]; j.complete(d) {
			err = j.note(j.form.duel(c, &j.replies[d.replies[d.winner]].side, &j.replies[d.replies[1-d.winner]].side, d.tie))
		}
	}
	return err
}

func (j *join) note(why Reason, err error) error {
	if why == "" {
		j.report.Used++
	} else {
		j.report.Unused[why]++
	}
	return err
}

func (j *join) choose(c *record.Call, chosen int) (Reason, error) {
	switch {
	case chosen < 0 || chosen >= len(c.Candidates):
		return OutOfRange, nil
	case c.Candidates[chosen].Vetoed:
		return ChoseVetoed, nil
	}
	shown := shownOf(c, chosen)
	if !hadDetails(c) && shown[len(shown)-1] >= c.Returned {
		j.report.Presumed++
	}
	var others []int
	texts := []string{replyText(c, chosen)}
	for _, i := range shown {
		if text := replyText(c, i); !slices.Contains(texts, text) {
			others, texts = append(others, i), append(texts, text)
		}
	}
	if len(others) > 0 {
		j.report.compare(c, chosen, shown)
	}
	return j.form.choice(c, chosen, others)
}

func hadDetails(c *record.Call) bool { return c.Parameters["details"] == true }

// shownOf lists the candidates that a user chose among. That is all of them, unless the reply's own choices explain it.
func shownOf(c *record.Call, chosen int) (shown []int) {
	all := hadDetails(c) || c.Returned == 1 || chosen >= c.Returned
	for i, candidate := range c.Candidates {
		if !candidate.Vetoed && (all || i < c.Returned) {
			shown = append(shown, i)
		}
	}
	return shown
}

// replyText is a candidate as a reward model reads it, which in a chat is trimmed.
func replyText(c *record.Call, candidate int) string {
	text := c.ReplyStart + c.Candidates[candidate].Text
	if c.Text == nil {
		return strings.TrimSpace(text)
	}
	return text
}

// finish counts the feedback whose calls never came.
func (j *join) finish() {
	j.report.Repeated = j.repeated
	for _, r := range j.replies {
		if r.hasChoice && !r.seen {
			j.report.Unused[UnknownID]++
		}
	}
	for _, d := range j.duels {
		if !j.complete(d) {
			j.report.Unused[UnknownID]++
		}
	}
}
