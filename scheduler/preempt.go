package scheduler

import (
	"cmp"

	"github.com/penstock-llm/penstock/kvcache"
)

// Preemption wastes work, so a waiting group takes pages only from a side that keeps keepsTimes what its
// own would hold, or that holds holdsTimes as much.
const (
	keepsTimes = 2
	holdsTimes = 16
)

// relieve frees the pages that the last plan missed. One group alone always fits the pool.
func (p *planner) relieve() {
	for p.pool.Free() < p.missing && p.counts[running] > 1 {
		p.preempt(p.victim(nil))
	}
	p.missing = 0
}

// displaceFor preempts a group for one that is short of pages, and reports whether it did.
func (p *planner) displaceFor(g *Group, shortage kvcache.OutOfPagesError) bool {
	for _, among := range []*caller{nil, g.lane.caller} {
		victim := p.victim(among)
		if victim == nil || !mayDisplace(g, victim, shortage) {
			continue
		}
		if p.draining = p.InFlight() > 0; !p.draining {
			p.preempt(victim)
		}
		return !p.draining
	}
	return false
}

func mayDisplace(g, victim *Group, shortage kvcache.OutOfPagesError) bool {
	if victim.recovering || victim.lane.caller == g.lane.caller && victim.request.Priority < g.request.Priority {
		return false
	}
	ours, theirs := sides(g, victim)
	wanted, left := ours.perWeight(ours.pages+shortage.Needed), theirs.pages-max(victim.pages, shortage.Needed-shortage.Free)
	return left >= 0 && (theirs.perWeight(left) >= keepsTimes*wanted || theirs.perWeight(theirs.pages) >= holdsTimes*wanted)
}

// victim is the running group that should give up its pages first, of one caller's or of all.
func (p *planner) victim(among *caller) (victim *Group) {
	for g := range p.eachRunning {
		if (among == nil || g.lane.caller == among) && (victim == nil || givesWayBefore(g, victim)) {
			victim = g
		}
	}
	return victim
}

// givesWayBefore picks the heavier caller, and then its less urgent group, its heavier lane and its younger
// group. One that is recovering comes last, so that each gains a token between its preemptions.
func givesWayBefore(a, b *Group) bool {
	if a.recovering != b.recovering {
		return b.recovering
	}
	callerA, callerB := a.lane.caller, b.lane.caller
	return cmp.Or(
		cmp.Compare(callerA.perWeight(callerA.pages), callerB.perWeight(callerB.pages)),
		cmp.Compare(a.request.Priority, b.request.Priority),
		cmp.Compare(a.lane.pages, b.lane.pages),
		cmp.Compare(a.arrival, b.arrival),
	) > 0
}

// preempt takes a group's pages, while no step is in flight. It keeps its tokens, and recomputes them
// when it starts again.
func (p *planner) preempt(g *Group) {
	for i := range g.branches {
		p.evict(g, &g.branches[i])
	}
	p.evict(g, &g.prefix)
	g.forked, g.recovering = false, true
	p.move(g, preempted)
	p.totals.Preemptions++
	p.survey()
}
