package scheduler

import "github.com/penstock-llm/penstock/kvcache"

// admit fills the rest of the step from the queue. It goes strictly by age, so nothing starves.
func (p *planner) admit() {
	p.shortage = kvcache.OutOfPagesError{}
	if p.nextInLine() == nil {
		return
	}
	width, owed := 0, 0
	for g := range p.eachRunning {
		width += g.width()
		owed += p.owed(g)
	}
	// Every running branch has a place in every step, unless one group alone is wider than that.
	places := min(p.config.StepSequences, p.config.StepTokens)
	for g := p.nextInLine(); g != nil; g = p.nextInLine() {
		if !p.reserve(g, owed) {
			return
		}
		if width > 0 && width+g.width() > places || p.room() == 0 || p.prompts == p.config.StepPrompts || p.draining {
			p.unreserve(g)
			return
		}
		if g.queue == &p.waiting {
			g.cachedTokens = g.prefix.computed
			p.totals.CachedTokens += int64(g.cachedTokens)
			p.next.Started = append(p.next.Started, g)
		}
		g.moveTo(&p.running)
		p.forkIfReady(g)
		p.place(g)
		width += g.width()
		owed += p.owed(g)
	}
}

func (s *Scheduler) nextInLine() *Group {
	if g := groupAt(s.preempted.Back()); g != nil {
		return g
	}
	return s.OldestWaiting()
}

// reserve gives a group what the prefix cache has of its prompt, provided that the rest of it, and
// the start of its output, fit beside the pages that running groups are owed. If not, it notes the shortage.
func (s *Scheduler) reserve(g *Group, owed int) bool {
	generated := 0
	for i := range g.branches {
		if branch := &g.branches[i]; !branch.ended {
			generated = max(generated, branch.generated())
		}
	}
	g.reserved = generated + min(s.config.ReserveTokens, g.request.MaxTokens-generated)

	prefix := &g.prefix
	prefix.pages, prefix.published = s.pool.Match(prefix.pages, kvcache.Root(g.request.Salt), prefix.tokens[:g.cacheable()], g.request.Owner)
	prefix.computed = len(prefix.pages) * s.config.PageSize
	needed, free := s.config.pagesFor(g.shape(g.reserved)), max(0, s.pool.Free()-owed)+len(prefix.pages)
	if needed > free {
		s.shortage = kvcache.OutOfPagesError{Needed: needed, Free: free, Total: s.config.Pages}
		s.unreserve(g)
	}
	return needed <= free
}

// unreserve undoes reserve. The pages go back to the cache, as its most recently used.
func (s *Scheduler) unreserve(g *Group) {
	reusable := g.prefix.pages[:0]
	s.evict(g, &g.prefix)
	g.prefix.pages = reusable
}

// owed counts the pages that are set aside for a running group, but that it has not taken yet.
func (s *Scheduler) owed(g *Group) int {
	if !g.forked {
		return s.config.pagesFor(g.shape(g.reserved)) - len(g.prefix.pages)
	}
	owed := 0
	for i := range g.branches {
		if branch := &g.branches[i]; !branch.ended {
			owed += s.pool.Missing(branch.pages, branch.computed, positions(branch.input, g.reserved))
		}
	}
	return owed
}
