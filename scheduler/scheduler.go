// Package scheduler decides which tokens run in a model's next step. It is a pure state machine
// over integers: it has no goroutine, clock, tensor or tokenizer.
//
// Each sequence has tokens known and tokens computed, and a step spends a budget of tokens closing
// those gaps, decodes first. That one rule gives continuous batching, chunked prefill, prefix reuse
// and recomputation after preemption.
//
// Callers share the steps and the pages by weight, and a caller's share is split evenly between its
// lanes, one for each size of call. A plan surveys what each holds and wants (usage.go), starts waiting
// groups (admit.go), takes pages back if it must (preempt.go), divides the step (divide.go), and
// places the rows (plan.go), or an encoder's whole inputs (encoder.go).
//
// Its user alternates [Scheduler.Plan] and [Scheduler.Commit]. For overlap scheduling it may
// plan a second step before it commits the first: tokens that are not known yet become placeholders.
package scheduler

import (
	"github.com/penstock-llm/penstock/kvcache"
)

// Scheduler holds one model's groups and pages. It is not safe for concurrent use.
type Scheduler struct {
	config Config
	pool   *kvcache.Pool

	callers
	starts  int // times that a group has started or resumed
	stalled stalled
	passer  int // the index in the backlog that was last tried out of turn

	// Steps are numbered from 1, and those after committed through planned are in flight.
	steps              [2]Step
	planned, committed int
	// draining holds planning back until nothing is in flight, which preemption requires.
	draining bool
	missing  int // pages that running groups wanted in the last plan, and did not get

	// These are reused from plan to plan.
	heads []*Group
	bids  []bid

	totals Totals
}

// Stats is the scheduler's state and what it has done.
type Stats struct {
	Running, Preempted, Waiting int // groups
	PagesUsed, PagesCached      int
	Totals
}

// Totals only grow.
type Totals struct {
	PrefillTokens   int64 // rows of prompts and suffixes, and rows recomputed after preemption
	CachedTokens    int64 // of prompts and suffixes, found in the prefix cache
	GeneratedTokens int64
	Preemptions     int64
}

// New returns an idle scheduler.
func New(config Config) *Scheduler {
	return &Scheduler{config: config, pool: kvcache.New(config.Pages, config.PageSize), callers: callers{byName: map[string]*caller{}}}
}

// Add queues a group, unless it could never fit the pool: see [Config.Fit].
// A group with nothing to generate or score is done at once.
func (s *Scheduler) Add(r Request) (*Group, error) {
	if err := s.config.Fit(r.Shape(), s.config.Pages); err != nil {
		return nil, err
	}
	g := newGroup(r)
	if r.MaxTokens == 0 && g.scored >= len(g.prefix.tokens) {
		return g, nil
	}
	s.join(g)
	if first := s.stalled.Group; first != nil && s.givesPrecedence(first, g) {
		s.stalled = stalled{}
	}
	return g, nil
}

// givesPrecedence reports whether the stalled group lets a more urgent one of its caller's ask for pages first.
func (s *Scheduler) givesPrecedence(first, g *Group) bool {
	return first.lane.caller == g.lane.caller && g.priority < first.priority && s.starts-first.firstTried < patience
}

// Commit records that the oldest step in flight has run and sampled these tokens, one for each of
// its samples. It returns that step, which is valid until the next plan.
func (s *Scheduler) Commit(tokens []int32) *Step {
	s.committed++
	step := s.step(s.committed)
	for _, table := range step.releases {
		s.pool.Release(table)
	}
	for _, run := range step.Runs {
		s.commitRun(run)
	}
	for i, sample := range step.Samples {
		g := sample.Group
		branch := &g.branches[sample.Branch]
		if sample.PromptLogprob || branch.ended {
			continue
		}
		branch.tokens = append(branch.tokens, tokens[i])
		branch.pending--
		s.totals.GeneratedTokens++
		if sample.Index+1 == g.request.MaxTokens {
			s.Stop(g, sample.Branch)
		}
	}
	return step
}

func (s *Scheduler) commitRun(run Run) {
	g, q, end := run.Group, run.sequence, run.end
	if q.ended {
		return
	}
	if !s.config.NoPrefixCache {
		if q.published.Pages() < g.prefix.published.Pages() {
			q.published = g.prefix.published // a branch may fork before the prefix is committed
		}
		q.published = s.pool.Publish(q.pages, q.published, q.between(q.published.Pages()*s.config.PageSize, end), g.request.Owner)
	}
	if g.request.MaxTokens == 0 && end == q.known() {
		s.Cancel(g)
	}
}

// Stop ends a branch, if it has not ended. The group is done when its last branch ends.
// Steps in flight may still hold samples for it, which the caller ignores.
func (s *Scheduler) Stop(g *Group, branch int) {
	g.makeBranches(s.config.PageSize)
	q := &g.branches[branch]
	if q.ended {
		return
	}
	q.ended = true
	s.evict(g, q)
	if g.live--; g.live == 0 {
		s.end(g)
	}
}

// Cancel ends a group, whatever its state.
func (s *Scheduler) Cancel(g *Group) {
	for branch := range g.branches {
		s.Stop(g, branch)
	}
	s.end(g)
}

func (s *Scheduler) end(g *Group) {
	if g.Done() {
		return
	}
	g.prefix.ended = true
	s.evict(g, &g.prefix)
	s.move(g, ended)
	if g == s.stalled.Group {
		s.stalled = stalled{}
	}
}

// evict releases a sequence's pages, so that it has computed nothing.
func (s *Scheduler) evict(g *Group, q *sequence) {
	s.release(g, q.pages, q.computed/s.config.PageSize)
	q.pages, q.computed, q.published = nil, 0, kvcache.Root(g.request.Salt)
}

// release gives up one of a group's tables, once no step in flight can use it. full counts its full pages.
func (s *Scheduler) release(g *Group, table []int32, full int) {
	// A partly filled page that a sibling still holds is released at once, since the sibling keeps it alive.
	// If the release waited, the sibling would find the page shared, and copy it in a later step. That
	// step could still be in flight when the page was freed.
	if s.pool.IsShared(table, full) {
		s.pool.Release(table[full:])
		table = table[:full]
	}
	if g.lastStep <= s.committed {
		s.pool.Release(table)
		return
	}
	step := s.step(g.lastStep)
	step.releases = append(step.releases, table)
}

func (s *Scheduler) step(number int) *Step { return &s.steps[number%len(s.steps)] }

// InFlight counts the steps that are planned but not committed.
func (s *Scheduler) InFlight() int { return s.planned - s.committed }

// Shortage is the [*kvcache.OutOfPagesError] that holds the queue up, or nil if something else does, or nothing.
func (s *Scheduler) Shortage() error {
	if s.stalled.Group == nil {
		return nil
	}
	return new(s.stalled.shortage)
}

// Stats takes constant time.
func (s *Scheduler) Stats() Stats {
	return Stats{
		Running: s.counts[running], Preempted: s.counts[preempted], Waiting: s.counts[waiting],
		PagesUsed: s.pool.Used(), PagesCached: s.pool.Cached(),
		Totals: s.totals,
	}
}
