package scheduler

import (
	"cmp"

	"github.com/penstock-llm/penstock/kvcache"
)

// Preemption wastes work, so a waiting group displaces another only if their sides are far from even.
const (
	// A side with half of the pool gives way as long as it keeps keepsTimes what the other would hold.
	keepsTimes = 2
	// Any side gives way if it holds holdsTimes what the other would.
	holdsTimes = 16
)

// relieve frees the pages that the last plan missed. One group alone always fits the pool.
func (p *planner) relieve() {
	for p.pool.Free() < p.missing && p.counts[running] > 1 {
		p.preempt(p.victim(func(*Group) bool { return true }))
	}
	p.missing = 0
}

// displaceFor preempts a group for one that is short of pages, and reports whether it did.
func (p *planner) displaceFor(g *Group, shortage kvcache.OutOfPagesError) bool {
	victim := p.victim(func(victim *Group) bool { return p.mayDisplace(g, victim, shortage) })
	if victim == nil {
		return false
	}
	if p.draining = p.InFlight() > 0; !p.draining {
		p.preempt(victim)
	}
	return !p.draining
}

func (p *planner) mayDisplace(g, victim *Group, shortage kvcache.OutOfPagesError) bool {
	ours, theirs := sides(g, victim)
	wanted, left := ours.perWeight(ours.pages+shortage.Needed-g.borrowed), theirs.pages-max(victim.pages, shortage.Needed-shortage.Free)
	isHog := 2*theirs.pages >= p.config.Pages && theirs.perWeight(left) >= keepsTimes*wanted
	return left >= 0 && !victim.recovering && (isHog || theirs.perWeight(theirs.pages) >= holdsTimes*wanted)
}

// victim is the eligible group that should give up its pages first, or nil. It looks at one of each lane.
func (p *planner) victim(eligible func(*Group) bool) (victim *Group) {
	for _, c := range p.active {
		for _, l := range c.lanes {
			if g := l.victim; g != nil && eligible(g) && (victim == nil || givesWay(g, victim) > 0) {
				victim = g
			}
		}
	}
	return victim
}

// givesWay is positive if a goes before b: it is of the heavier caller, or else of the heavier lane.
func givesWay(a, b *Group) int {
	if a.recovering != b.recovering {
		return givesWayInLane(a, b)
	}
	ours, theirs := sides(a, b)
	return cmp.Or(cmp.Compare(ours.perWeight(ours.pages), theirs.perWeight(theirs.pages)), givesWayInLane(a, b))
}

// givesWayInLane picks the less urgent group, and then the younger. One that is recovering comes last, so
// that each gets further between its preemptions.
func givesWayInLane(a, b *Group) int {
	switch {
	case a.recovering == b.recovering:
		return cmp.Or(cmp.Compare(a.request.Priority, b.request.Priority), cmp.Compare(a.arrival, b.arrival))
	case a.recovering:
		return -1
	}
	return 1
}

// preempt takes a group's pages, while no step is in flight. It keeps its tokens, and recomputes them
// when it starts again.
func (p *planner) preempt(g *Group) {
	g.preemptedAt = max(g.preemptedAt, g.prefix.computed)
	for i := range g.branches {
		p.evict(g, &g.branches[i])
	}
	p.evict(g, &g.prefix)
	g.forked, g.recovering = false, true
	p.move(g, preempted)
	p.totals.Preemptions++
	p.survey()
}
