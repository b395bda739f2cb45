package serving

import (
	"strings"

	"github.com/penstock-llm/penstock/internal/engine"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const (
	// candidateBytes is a candidate without its texts and its scores.
	candidateBytes = 256
	// scoresBytes is a map of scores, for each eight that it has.
	scoresBytes = 272
)

// Candidates gathers one prompt's candidates, for a reply with details.
type Candidates struct {
	list []*gathered // by choice; nil for a fallback
}

type gathered struct {
	penstockv1.Candidate
	text strings.Builder
}

// Add takes any of the prompt's deltas, and gives the bytes that it keeps.
func (c *Candidates) Add(d *engine.Delta) (kept int) {
	if d.Finish == engine.FinishFiltered {
		return 0
	}
	for len(c.list) <= d.Choice {
		c.list = append(c.list, nil)
	}
	if c.list[d.Choice] == nil {
		c.list[d.Choice], kept = &gathered{}, candidateBytes
	}
	g := c.list[d.Choice]
	kept -= g.text.Cap()
	g.text.WriteString(d.Text)
	g.Text, g.FinishReason = g.text.String(), string(d.Finish)
	g.OutputTokens += int32(d.Generated())
	if r := d.Reward; r != nil {
		g.Reward, g.Rewards, g.PartlyRead, g.Vetoed = Sum(r), Scores(r), IfTrue(r.Partial), IfTrue(r.Vetoed)
		if r.Input != "" {
			g.RewardInput = &r.Input
		}
		kept += len(r.Input) + scoresBytes*((len(r.Scores)+7)/8)
	}
	return kept + g.text.Cap()
}

// List has the choices that return, in their order, then the other candidates from the best, then the vetoed.
func (c *Candidates) List() (list []*penstockv1.Candidate) {
	for _, g := range c.list {
		if g != nil {
			list = append(list, &g.Candidate)
		}
	}
	return list
}

// Sum is the weighted sum of a reward's scores, or nil. As a copy, it keeps no reward's input alive.
func Sum(r *engine.Reward) *float64 {
	if r == nil || r.Unweighed {
		return nil
	}
	return new(r.Score)
}

// Scores has each scorer's score by its name, or is nil.
func Scores(r *engine.Reward) map[string]float64 {
	if r == nil || len(r.Scores) == 0 {
		return nil
	}
	scores := make(map[string]float64, len(r.Scores))
	for _, s := range r.Scores {
		scores[s.Name] = s.Score
	}
	return scores
}

// IfTrue gives a mark, which is left out of a reply unless it is true.
func IfTrue(mark bool) *bool {
	if !mark {
		return nil
	}
	return &mark
}
