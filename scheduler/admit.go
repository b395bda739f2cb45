package scheduler

import (
	"cmp"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/kvcache"
)

// passersTried is how many callers one plan tries, after the one whose turn it is.
const passersTried = 16

// stalled is the first group that found too few pages. Until it has them, it is first in line.
type stalled struct {
	*Group
	shortage kvcache.OutOfPagesError
	starts   int // [Scheduler.starts] when it stalled: groups that started later have passed it
}

// admit starts waiting groups. The stalled one is first, and then whichever caller has had least, until
// that caller can start nothing. After that, some other callers may start what fits.
func (p *planner) admit() {
	if p.stalled.Group != nil {
		p.try(p.stalled.Group)
	}
	for started := true; started && len(p.backlog) > 0; {
		started = p.startNext(p.backlog[0])
	}
	for range min(passersTried, len(p.backlog)-1) {
		if len(p.backlog) < 2 {
			return
		}
		p.passer = p.passer%(len(p.backlog)-1) + 1
		c := p.backlog[p.passer]
		for more := true; more; {
			more = p.startNext(c) && !p.isFull()
		}
	}
}

// startNext starts the first group of one of a caller's lanes: the most urgent, and then from the lane that
// holds least. While an urgent group waits, a less urgent one may start only in a lane with nothing running.
func (p *planner) startNext(c *caller) bool {
	urgent := int64(math.MaxInt64)
	p.heads = emptied(p.heads)
	for _, l := range c.lanes {
		if len(l.waiting) > 0 {
			p.heads, urgent = append(p.heads, l.waiting[0]), min(urgent, l.waiting[0].request.Priority)
		}
	}
	slices.SortFunc(p.heads, func(a, b *Group) int {
		return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(p.load(a.lane), p.load(b.lane)), cmp.Compare(a.arrival, b.arrival))
	})
	return slices.ContainsFunc(p.heads, func(g *Group) bool {
		return (g.priority <= urgent || g.lane.running.Len() == 0) && g != p.stalled.Group && p.try(g)
	})
}

// load is a lane's part of the batch or of the pool, whichever is greater.
func (p *planner) load(l *lane) float64 {
	return max(float64(l.width)/float64(p.config.places()), float64(l.pages)/float64(max(p.config.Pages, 1)))
}

// try starts a group, if the batch and the pool allow.
func (p *planner) try(g *Group) bool {
	if p.draining || !p.hasPlace(g) {
		return false
	}
	if g.firstTried == 0 {
		g.firstTried = p.starts + 1
	}
	if !p.mayPass(g) && !p.isOverdue(g) {
		return false
	}
	for {
		shortage := p.reserve(g)
		if shortage.Needed == 0 {
			p.start(g)
			return true
		}
		if !p.displaceFor(g, shortage) {
			p.stall(g, shortage)
			return false
		}
	}
}

// isOverdue reports whether a group has waited for pages so long that it becomes the stalled one. Without
// that, a large group could wait for ever while its caller's small ones take the caller's turns.
func (p *planner) isOverdue(g *Group) bool {
	return p.starts-g.firstTried > patience*len(p.backlog) && g.firstTried < p.stalled.firstTried
}

func (p *planner) start(g *Group) {
	if g.state == waiting {
		g.cachedTokens = g.prefix.computed
		p.totals.CachedTokens += int64(g.cachedTokens)
	}
	if g == p.stalled.Group {
		p.stalled = stalled{}
	}
	p.starts++
	g.start, g.firstTried = p.starts, 0
	p.move(g, running)
	p.count(g)
}

func (p *planner) stall(g *Group, shortage kvcache.OutOfPagesError) {
	if !p.draining && (p.stalled.Group == nil || p.isOverdue(g)) {
		p.stalled = stalled{Group: g, starts: p.starts}
		clear(p.passed[:])
	}
	if g == p.stalled.Group {
		p.stalled.shortage = shortage
	}
}

// isFull reports whether the running groups want all of a step.
func (p *planner) isFull() bool {
	return p.total.width >= p.config.places() || p.total.rows >= p.config.StepTokens
}

// hasPlace reports whether, in each of a step's limits, there is room for a group or else its lane has less
// than its share. The others then get fewer rows, until some of their groups have ended.
func (p *planner) hasPlace(g *Group) bool {
	l, c, places := g.lane, g.lane.caller, p.config.places()
	if l.running.Len() == 0 {
		return p.runningLanes < places
	}
	share, free := c.weight/p.weights, places-p.total.width
	if p.isAhead(c) {
		// It may not grow. The free places are saved for the caller whose turn it is, unless that one lacks pages.
		share = min(share, float64(c.width)/float64(places))
		if p.stalled.Group == nil {
			free = 0
		}
	}
	isOwed := func(used, limit int) bool { return float64(used*len(c.lanes)) < share*float64(limit) }
	return l.width+g.width() <= places &&
		(g.width() <= free || isOwed(l.width, places)) &&
		(p.total.rows < p.config.StepTokens || isOwed(l.rows, p.config.StepTokens)) &&
		(p.total.prompts < p.config.StepPrompts || isOwed(l.prompts, p.config.StepPrompts))
}

// isAhead reports whether it is another caller's turn, and this one has had a step's rows more than its due.
func (p *planner) isAhead(c *caller) bool {
	return c != p.backlog[0] && c.served-p.clock > c.perWeight(p.config.StepTokens)
}

// mayPass reports whether a group may start before the stalled one. Each reason comes to an end, so the
// stalled group does start.
func (p *planner) mayPass(g *Group) bool {
	first := p.stalled
	if first.Group == nil || first.Group == g {
		return true
	}
	ours, theirs := sides(g, first.Group)
	if ours.pages == 0 && p.starts-first.starts < patience || ours.perWeight(ours.pages) < theirs.perWeight(first.lane.pages) {
		return true
	}
	// Would it be short even without the passers? Far longer ones than g don't count, since g ends before them.
	free := p.config.Pages - p.total.pages
	for _, pages := range p.passed[:classOf(g.request.MaxTokens)+1] {
		free += pages
	}
	return first.shortage.Needed > free
}

// sides gives the parties that two groups compete as: their callers, or within a caller their lanes.
func sides(a, b *Group) (_, _ *party) {
	if a.lane.caller == b.lane.caller {
		return &a.lane.party, &b.lane.party
	}
	return &a.lane.caller.party, &b.lane.caller.party
}

// reserve gives a group what the prefix cache has of its prompt, provided that the rest of it, and the
// start of its output, fit beside the pages that running groups are owed. If not, it returns the shortage.
func (p *planner) reserve(g *Group) kvcache.OutOfPagesError {
	g.makeBranches(p.config.PageSize)
	generated := 0
	for i := range g.branches {
		if branch := &g.branches[i]; !branch.ended {
			generated = max(generated, branch.generated())
		}
	}
	g.reserved = generated + min(p.config.ReserveTokens, g.request.MaxTokens-generated)

	prefix, used := &g.prefix, p.pool.Used()
	prefix.pages, prefix.published = p.pool.Match(prefix.pages, kvcache.Root(g.request.Salt), prefix.tokens[:g.cacheable()], g.request.Owner)
	prefix.computed = len(prefix.pages) * p.config.PageSize
	g.borrowed = len(prefix.pages) - (p.pool.Used() - used)
	needed, free := p.config.pagesFor(g.shape(g.reserved)), max(0, p.pool.Free()-p.total.owed)+len(prefix.pages)
	if needed <= free {
		return kvcache.OutOfPagesError{}
	}
	// The pages go back to the cache, as its most recently used.
	reusable := prefix.pages[:0]
	p.evict(g, prefix)
	prefix.pages = reusable
	return kvcache.OutOfPagesError{Needed: needed, Free: free, Total: p.config.Pages}
}
