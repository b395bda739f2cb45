package scheduler

// usage is what some running groups hold, and what they want of the next step.
type usage struct {
	width     int // sequences that they can have in a step
	sequences int // that have rows to run
	decodes   int // sequences that have just one
	prompts   int // sequences that are shared prefixes
	rows      int
	// These are counted only if a group is waiting, or pages have run out.
	pages int // held or owed
	owed  int // set aside, but not taken yet
}

func (u *usage) add(more usage) {
	u.width, u.sequences, u.decodes = u.width+more.width, u.sequences+more.sequences, u.decodes+more.decodes
	u.prompts, u.rows = u.prompts+more.prompts, u.rows+more.rows
	u.pages, u.owed = u.pages+more.pages, u.owed+more.owed
}

// survey counts the usage of every lane and caller, and of them all.
func (p *planner) survey() {
	p.total = usage{}
	clear(p.passed[:])
	for _, c := range p.active {
		c.usage = usage{}
		for _, l := range c.lanes {
			l.usage, l.victim = usage{}, nil
			for place := l.running.Front(); place != nil; place = place.Next() {
				p.measure(groupAt(place), &l.usage)
			}
			c.add(l.usage)
		}
		p.total.add(c.usage)
		p.rerank(c)
	}
}

// count adds a group that has just started to the survey.
func (p *planner) count(g *Group) {
	var u usage
	p.measure(g, &u)
	g.lane.add(u)
	g.lane.caller.add(u)
	p.total.add(u)
	p.rerank(g.lane.caller)
}

func (p *planner) rerank(c *caller) { p.setRank(c, c.served+c.perWeight(c.pages*p.config.PageSize)) }

// measure forks a running group if it is ready, and adds its usage to u.
func (p *planner) measure(g *Group, u *usage) {
	p.forkIfReady(g)
	u.width += g.width()
	if gap := g.prefix.gap(); !g.forked && gap > 0 {
		u.sequences, u.prompts, u.rows = u.sequences+1, u.prompts+1, u.rows+gap
	}
	for i := 0; g.forked && i < len(g.branches); i++ {
		if branch := &g.branches[i]; g.wantsMore(branch) {
			u.sequences, u.rows = u.sequences+1, u.rows+branch.gap()
			if branch.gap() == 1 {
				u.decodes++
			}
		}
	}
	if (len(p.backlog) > 0 || p.missing > 0) && !p.config.Encoder {
		p.measurePages(g, u)
	}
}

func (p *planner) measurePages(g *Group, u *usage) {
	held, owed := p.pagesOf(g)
	g.pages = held - g.borrowed + owed
	u.pages, u.owed = u.pages+g.pages, u.owed+owed
	if g.start > p.stalled.starts {
		p.passed[classOf(g.request.MaxTokens)] += g.pages
	}
	if l := g.lane; l.victim == nil || givesWayInLane(g, l.victim) > 0 {
		l.victim = g
	}
}

// pagesOf counts the pages that a running group holds, and those that it is owed: for the output that
// was set aside when it started, or else for its next rows.
func (s *Scheduler) pagesOf(g *Group) (held, owed int) {
	held = len(g.prefix.pages)
	if !g.forked {
		return held, s.config.pagesFor(g.shape(g.reserved)) - held
	}
	for i := range g.branches {
		if branch := &g.branches[i]; !branch.ended {
			output := max(g.reserved, min(branch.generated()+1, g.request.MaxTokens))
			held += len(branch.pages) - len(g.prefix.pages)
			owed += s.pool.Missing(branch.pages, branch.computed, positions(branch.input, output))
		}
	}
	return held, owed
}
