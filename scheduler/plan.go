package scheduler

import (
	"slices"

	"github.com/penstock-llm/penstock/kernels"
)

// tableTokens is how much output a branch's page table has room for, so that plans need not grow it.
const tableTokens = 4096

// planner builds one step.
type planner struct {
	*Scheduler
	next  *Step
	total usage
	// passed has the pages of the groups that have passed the stalled one, by the class of their MaxTokens.
	passed  [classes]int
	prompts int // placed so far

	// These are what is left of the quota of the lane that is being placed. decodes counts the rows
	// held back for branches, not yet placed, that need just one.
	sequences, rows, decodes int
}

// Plan returns the next step, or nil if nothing can run until a step is committed or a group added.
// Its cost grows with the running groups, never with the queue. The step's memory is reused by a
// plan after its commit.
func (s *Scheduler) Plan() *Step {
	for s.InFlight() == 0 || s.InFlight() < len(s.steps) && !s.draining && s.missing == 0 {
		s.draining = false
		p := planner{Scheduler: s, next: s.step(s.planned + 1)}
		p.next.reset()
		p.survey()
		p.relieve()
		p.admit()
		p.setQuotas()
		p.placeLanes()
		if len(p.next.Runs) > 0 {
			s.tick(len(p.next.Tokens), s.config.Encoder && len(p.next.Tokens) < p.total.rows)
			s.planned++
			return p.next
		}
		if s.missing == 0 {
			break
		}
	}
	return nil
}

// placeLanes starts from another caller and lane in each step, since the first may take all of its prompts.
func (p *planner) placeLanes() {
	first := p.planned
	if p.config.Encoder {
		first = p.leastServed()
	}
	for i := range p.active {
		c := p.active[(first+i)%len(p.active)]
		if i == 0 {
			c.firstLane++
		}
		before := len(p.next.Tokens)
		for j := range c.lanes {
			p.placeLane(c.lanes[(c.firstLane+j)%len(c.lanes)])
		}
		c.served += c.perWeight(len(p.next.Tokens) - before)
	}
}

// placeLane goes through a lane's groups in order. If its quota has too few places, they take turns.
func (p *planner) placeLane(l *lane) {
	p.sequences, p.rows = l.quota.sequences, l.quota.sequences+l.quota.rows
	p.decodes = min(l.decodes, p.sequences)
	if l.decodes < l.sequences { // the others must get somewhere too
		p.decodes = max(0, min(p.decodes, p.rows-1))
	}
	place := l.running.Front()
	for ; place != nil && p.room() > 0; place = place.Next() {
		switch g := groupAt(place); {
		case p.config.Encoder:
			p.placeInputs(g)
		case g.forked:
			p.placeBranches(g)
		case p.prompts < p.config.StepPrompts:
			p.placePrefix(g)
		}
	}
	for place != nil && p.sequences == 0 && l.running.Front() != place {
		l.running.MoveToBack(l.running.Front())
	}
}

// forkIfReady hands the prefix's pages to the branches, once earlier steps have all its rows.
func (s *Scheduler) forkIfReady(g *Group) {
	if g.forked || g.prefix.gap() > 0 || !g.forks() {
		return
	}
	g.forked = true
	shared := len(g.request.Prompt) / s.config.PageSize
	output := max(g.reserved, min(g.request.MaxTokens, tableTokens))
	for i := range g.branches {
		if branch := &g.branches[i]; !branch.ended {
			branch.pages = s.pool.Share(make([]int32, 0, s.config.pagesOf(branch.input, output)), g.prefix.pages)
			branch.computed = g.prefix.computed
			s.recoverBranch(g, branch, shared)
		}
	}
	// The prefix lets go of a partly filled page, so that the last branch to write needs no copy.
	s.release(g, g.prefix.pages[shared:], 0)
	g.prefix.pages = g.prefix.pages[:shared]
}

// recoverBranch takes what the prefix cache has of a branch: its suffix, or its tokens before preemption.
func (s *Scheduler) recoverBranch(g *Group, branch *sequence, shared int) {
	if g.prefix.published.Pages() < shared || branch.gap() <= 1 {
		return
	}
	allButLast := branch.between(branch.base, branch.known()-1)
	pages, prefix := s.pool.Match(slices.Clip(branch.pages[:shared]), g.prefix.published, allButLast, g.request.Owner)
	if len(pages) > shared {
		s.release(g, branch.pages[shared:], 0)
		found := len(pages)*s.config.PageSize - branch.computed
		branch.pages, branch.published, branch.computed = pages, prefix, branch.computed+found
		if branch.generated() == 0 {
			s.totals.CachedTokens += int64(found)
		}
	}
}

// room counts the rows that the lane has left for one more sequence.
func (p *planner) room() int {
	if p.sequences == 0 {
		return 0
	}
	return p.rows
}

func (p *planner) placePrefix(g *Group) {
	prefix, prompt := &g.prefix, g.request.Prompt
	rowOfPositionZero := len(p.next.Tokens) - prefix.computed
	rows := min(prefix.gap(), p.room()-p.decodes)
	if !p.run(g, prefix, rows) {
		return
	}
	p.prompts++
	p.totals.PrefillTokens += int64(rows)
	g.recovering = g.recovering && prefix.computed <= g.preemptedAt
	for ; g.scored < min(prefix.computed, len(prompt)-1); g.scored++ {
		output := p.next.output(rowOfPositionZero + g.scored)
		p.next.Samples = append(p.next.Samples, Sample{Group: g, Output: output, PromptLogprob: true, Token: prompt[g.scored+1]})
	}
	if prefix.computed == len(prompt) && !g.sampled {
		g.sampled = true
		for i := range g.branches {
			if g.branches[i].input == len(prompt) {
				p.sample(g, i, p.next.lastRow())
			}
		}
	}
}

func (p *planner) placeBranches(g *Group) {
	for range g.branches {
		if p.room() == 0 {
			return
		}
		i := g.turn
		if g.turn++; g.turn == len(g.branches) {
			g.turn = 0
		}
		branch := &g.branches[i]
		if !g.wantsMore(branch) {
			continue
		}
		rows := min(branch.gap(), p.room()-p.decodes)
		if branch.gap() == 1 {
			rows, p.decodes = 1, max(0, p.decodes-1)
		}
		if !p.run(g, branch, rows) {
			continue
		}
		if branch.gap() == 0 {
			if branch.generated() > 0 {
				rows-- // the last row is a decode
			}
			p.sample(g, i, p.next.lastRow())
		}
		p.totals.PrefillTokens += int64(rows)
	}
}

// run adds a sequence's next rows to the step, and reports whether it could.
func (p *planner) run(g *Group, q *sequence, rows int) bool {
	if rows <= 0 || !p.extend(q, q.computed+rows) {
		return false
	}
	p.addRows(g, q, kernels.Branch{Position: q.computed, Rows: rows, Tables: p.next.tablesOf(q, p.config.CacheGroups)})
	return true
}

func (p *planner) addRows(g *Group, q *sequence, branch kernels.Branch) {
	step, from, to := p.next, q.computed, q.computed+branch.Rows
	if g.lastStep == 0 {
		step.Started = append(step.Started, g)
	}
	if q.pending > 0 {
		step.Placeholders = append(step.Placeholders, kernels.Placeholder{Row: int32(len(step.Tokens)), Sample: q.sample})
		step.Tokens = append(step.Tokens, 0)
	} else {
		step.Tokens = append(step.Tokens, q.between(from, to)...)
	}
	step.add(Run{g, q, to}, branch, q.base/p.config.PageSize)
	q.computed, g.lastStep = to, p.planned+1
	p.sequences, p.rows = p.sequences-1, p.rows-branch.Rows
}

// extend finds pages for a sequence's next rows. If there are too few, the next plan frees some.
func (p *planner) extend(q *sequence, to int) bool {
	pages, copied, err := p.pool.Extend(q.pages, q.computed, to)
	if err != nil {
		p.missing += p.pool.Missing(q.pages, q.computed, to)
		return false
	}
	if q.pages = pages; copied.From != copied.To {
		p.next.addCopy(copied, p.config.CacheGroups)
	}
	return true
}

// sample asks for a branch's next token, from one of the rows that were added last.
func (p *planner) sample(g *Group, i, row int) {
	step, branch := p.next, &g.branches[i]
	step.Samples = append(step.Samples, Sample{Group: g, Output: step.output(row), Branch: i, Index: branch.generated()})
	g.recovering = false
	branch.pending++
	branch.sample = int32(len(step.Samples) - 1)
}
