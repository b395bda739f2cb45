package scheduler

import (
	"cmp"
	"container/list"
	"math"
	"math/bits"
	"slices"
)

// Share says whom a group counts against, and where it stands among their groups.
type Share struct {
	Caller string
	// Weight is the caller's share beside other callers'. Zero counts as one.
	Weight float64
	// Priority orders a caller's waiting groups: the lower starts first.
	Priority int64
	// CallSize is the sum of [Request.Size] over the groups that arrived in one call, and Index is this
	// one's place among them.
	CallSize, Index int
}

// patience is how many groups may overtake one, by priority or by size, before that is put a stop to.
const patience = 100

// party is a caller or a lane: one of those among whom something is divided.
type party struct {
	usage
	weight float64
	// quota is its part of the next step: sequences, and rows beyond one for each.
	quota struct{ sequences, rows int }
}

func (p *party) perWeight(amount int) float64 { return float64(amount) / p.weight }

// caller has the groups of one [Share.Caller], for as long as there are any.
type caller struct {
	party
	name    string
	lanes   []*lane
	running int       // groups
	waiting list.List // groups, the preempted and then the oldest first
	// overtaken counts the more urgent groups that have started before the first of those.
	overtaken int
	firstLane int // counts the steps in which it was placed first

	// served is the rows that it has had, per weight, on the scale of [callers.clock].
	served float64
	// rank orders the backlog. It adds to served the tokens that the caller's pages hold, so that starting a
	// group counts at once, before its rows have run.
	rank  float64
	index int // in the backlog
}

func (c *caller) setIndex(i int) { c.index = i }

func (c *caller) before(other *caller) bool {
	return cmp.Or(cmp.Compare(c.rank, other.rank), cmp.Compare(c.oldest().arrival, other.oldest().arrival)) < 0
}

func (c *caller) oldest() *Group { return groupAt(c.waiting.Front()) }

// lane has a caller's calls of about one size, which wait their turn. Each lane has an equal part of its
// caller's share, so a small call never waits behind large ones, however many they are.
type lane struct {
	party
	caller  *caller
	class   int
	running list.List
	waiting queue[*Group]
	round   int    // the highest [Group.round] that has started
	victim  *Group // the running one that would give up its pages first; set with usage.pages
}

const classes = bits.UintSize/2 + 1

// classOf puts sizes together that are within a factor of four.
func classOf(size int) int { return (bits.Len(uint(size)) + 1) / 2 }

// callers holds every group that has not ended. No operation's cost grows faster than the logarithm of the queue.
type callers struct {
	byName  map[string]*caller
	weights float64        // of them all
	active  []*caller      // those with running groups
	backlog queue[*caller] // those with waiting ones
	// clock is the rows per weight that a caller would have had, if it always wanted more.
	clock float64

	arrivals     int
	runningLanes int
	counts       [ended]int // of groups in each state
}

// join queues a new group. Each of a call's groups is a round later than the one before, so that calls take turns.
func (all *callers) join(g *Group) {
	share := g.request.Share
	c := all.byName[share.Caller]
	if c == nil {
		c = &caller{name: share.Caller}
		all.byName[c.name] = c
	}
	weight := cmp.Or(share.Weight, 1)
	all.weights, c.weight = all.weights+weight-c.weight, weight

	class := classOf(max(share.CallSize, g.request.Size()))
	i := slices.IndexFunc(c.lanes, func(l *lane) bool { return l.class == class })
	if i < 0 {
		i, c.lanes = len(c.lanes), append(c.lanes, &lane{party: party{weight: 1}, caller: c, class: class})
	}
	all.arrivals++
	g.lane, g.arrival, g.priority, g.round = c.lanes[i], all.arrivals, share.Priority, c.lanes[i].round+1+share.Index
	all.enter(g, waiting)
}

// move changes the state of a group that has not ended.
func (all *callers) move(g *Group, to state) {
	if all.counts[g.state]--; g.state == running {
		all.leaveRunning(g)
	} else {
		all.leaveQueue(g)
	}
	all.enter(g, to)
}

func (all *callers) enter(g *Group, to state) {
	switch g.state = to; to {
	case ended:
		all.forgetIfEmpty(g.lane)
		return
	case running:
		all.enterRunning(g)
	default:
		all.enterQueue(g)
	}
	all.counts[to]++
}

func (all *callers) enterQueue(g *Group) {
	c := g.lane.caller
	g.lane.waiting.add(g)
	if g.state == preempted {
		g.place = c.waiting.PushFront(g)
	} else {
		g.place = c.waiting.PushBack(g)
	}
	if c.waiting.Len() > 1 {
		all.backlog.fix(c.index)
		return
	}
	// A caller earns no credit while it wants nothing more.
	c.served = max(c.served, all.clock)
	c.rank = c.served
	all.backlog.add(c)
}

func (all *callers) leaveQueue(g *Group) {
	c := g.lane.caller
	g.lane.waiting.remove(g.index)
	if c.waiting.Len() == 1 {
		all.backlog.remove(c.index)
	}
	if c.waiting.Remove(g.place); c.waiting.Len() > 0 {
		all.backlog.fix(c.index)
	}
}

func (all *callers) enterRunning(g *Group) {
	l, c := g.lane, g.lane.caller
	g.place, l.round = l.running.PushBack(g), max(l.round, g.round)
	if l.running.Len() == 1 {
		all.runningLanes++
	}
	if c.running++; c.running == 1 {
		all.active = append(all.active, c)
	}
	c.promoteIfOvertaken(g)
}

func (all *callers) leaveRunning(g *Group) {
	l, c := g.lane, g.lane.caller
	if l.running.Remove(g.place); l.running.Len() == 0 {
		all.runningLanes--
		l.usage, l.victim = usage{}, nil
	}
	if c.running--; c.running == 0 {
		all.active = without(all.active, c)
		c.usage = usage{}
		all.setRank(c, c.served)
	}
}

func (all *callers) forgetIfEmpty(l *lane) {
	c := l.caller
	if l.running.Len()+len(l.waiting) == 0 {
		c.lanes = without(c.lanes, l)
	}
	if len(c.lanes) == 0 {
		delete(all.byName, c.name)
		all.weights -= c.weight
	}
	if len(all.byName) == 0 { // so that rounding errors don't add up
		all.weights, all.clock = 0, 0
	}
}

func without[T comparable](items []T, item T) []T {
	i := slices.Index(items, item)
	return slices.Delete(items, i, i+1)
}

// promoteIfOvertaken keeps a stream of urgent groups from starving the others.
func (c *caller) promoteIfOvertaken(by *Group) {
	oldest := c.oldest()
	if oldest == nil || oldest.priority <= by.priority {
		return
	}
	if c.overtaken++; c.overtaken == patience {
		c.overtaken, oldest.priority = 0, math.MinInt64
		oldest.lane.waiting.fix(oldest.index)
	}
}

func (all *callers) setRank(c *caller, rank float64) {
	if c.rank = rank; c.waiting.Len() > 0 {
		all.backlog.fix(c.index)
	}
}

// tick moves the clock past a step of so many rows, which have been added to their callers' served.
// With byTurns, some running callers were left out of it, so they compete too: see [planner.leastServed].
func (all *callers) tick(rows int, byTurns bool) {
	next := all.clock + float64(rows)/all.weights
	switch {
	case len(all.backlog) > 0:
		all.clock = max(next, all.backlog[0].served)
	case byTurns:
		all.clock = next
	default:
		for _, c := range all.active { // what nobody else wanted is no debt
			c.served = all.clock
		}
	}
}

func groupAt(place *list.Element) *Group {
	if place == nil {
		return nil
	}
	return place.Value.(*Group)
}
