package export

import (
	"hash/maphash"

	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/feedback/votes"
)

// voteForm writes a vote for each duel between two arms. A vetoed reply counts, since the user judged its fallback.
type voteForm struct {
	output
	arms map[uint64]string // names, by hash
}

func (voteForm) choice(*record.Call, int, []int) (Reason, error) { return WithinReply, nil }

func (f voteForm) hold(c *record.Call, s *side) error {
	name := c.String() // of its arm
	s.source = maphash.String(sourceSeed, name)
	f.arms[s.source] = name
	return nil
}

// duel puts the arms in the order of their names, so that a side says nothing of the outcome.
func (f voteForm) duel(_ *record.Call, winner, loser *side, tie bool) (Reason, error) {
	if winner.source == loser.source {
		return SameArm, nil
	}
	vote := votes.Vote{A: f.arms[winner.source], B: f.arms[loser.source], Winner: votes.A}
	if vote.B < vote.A {
		vote = votes.Vote{A: vote.B, B: vote.A, Winner: votes.B}
	}
	if tie {
		vote.Winner = votes.Tie
	}
	return "", f.write(vote)
}
