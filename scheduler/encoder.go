package scheduler

import "github.com/penstock-llm/penstock/kernels"

// placeInputs adds an encoder's next inputs, in order. An input can't be cut, so the last may exceed
// the lane's quota. One that finds the step too full waits until its lane goes first.
func (p *planner) placeInputs(g *Group) {
	for ; g.turn < len(g.branches) && p.room() > 0; g.turn++ {
		input, firstRow := &g.branches[g.turn], len(p.next.Tokens)
		branch := kernels.Branch{Rows: input.gap()}
		if firstRow > 0 && firstRow+branch.Rows > p.config.StepTokens {
			return
		}
		if g.request.Seconds != nil {
			branch.Second = g.request.Seconds[g.turn]
		}
		p.addRows(g, input, branch)
		p.sample(g, g.turn, firstRow)
		p.totals.PrefillTokens += int64(branch.Rows)
	}
}

// leastServed gives the index of the active caller that is furthest behind, of those that have rows to
// run. Quotas can't divide a step that holds only an input or two, so the order must.
func (p *planner) leastServed() (least int) {
	for i, c := range p.active {
		if best := p.active[least]; c.rows > 0 && (best.rows == 0 || c.served < best.served) {
			least = i
		}
	}
	return least
}
