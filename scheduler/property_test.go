package scheduler

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kvcache"
)

// chain is the fake device's key and value for a token: a hash of it and all before it.
func chain(previous uint64, token int32) uint64 {
	x := (previous + uint64(token) + 1) * 0x9e3779b97f4a7c15
	return x ^ x>>29
}

func chainOf(tokens ...[]int32) (value uint64) {
	for _, token := range slices.Concat(tokens...) {
		value = chain(value, token)
	}
	return value
}

// nextToken is the fake model. Its few tokens make sequences meet in the prefix cache.
func nextToken(value uint64, branch int) int32 { return int32(chain(value, int32(branch/2)) >> 8 % 2) }

// client is what one group's caller has seen.
type client struct {
	Request
	group   *Group
	outputs [][]int32
	stopped []bool
	scored  int
	aborted bool
}

// input is what a branch knows before it generates.
func (c *client) input(branch int) []int32 {
	if c.Suffixes == nil {
		return c.Prompt
	}
	return slices.Concat(c.Prompt, c.Suffixes[branch])
}

// inFlightStep is a step that the device has run, and that is not committed.
type inFlightStep struct {
	tokens []int32
	values []uint64 // of each sample's row
	pages  []int32
}

type simulation struct {
	*testing.T
	*Scheduler
	random   *rand.Rand
	memory   [2][]uint64 // by cache group
	clients  map[*Group]*client
	order    []*client
	inFlight []inFlightStep
	last     inFlightStep
	// shared says that groups have callers, priorities and sizes of call. Otherwise all are in one lane.
	shared bool
}

func TestRandomWorkloads(t *testing.T) {
	for _, overlap := range []bool{false, true} {
		t.Run(fmt.Sprint("overlap=", overlap), func(t *testing.T) {
			var sum Totals
			for seed := range uint64(800) {
				totals := simulate(t, seed, overlap)
				sum.Preemptions += totals.Preemptions
				sum.CachedTokens += totals.CachedTokens
			}
			if sum.Preemptions < 500 || sum.CachedTokens < 500 {
				t.Errorf("the workloads are too easy: %+v", sum)
			}
		})
	}
}

func simulate(t *testing.T, seed uint64, overlap bool) Totals {
	defer func() {
		if t.Failed() {
			t.Log("seed", seed)
		}
	}()
	r := rand.New(rand.NewPCG(seed, 0))
	config := Config{
		Pages: 4 + r.IntN(30), PageSize: 1 + r.IntN(4), CacheGroups: 1 + int(seed%2),
		StepTokens: 1 + r.IntN(24), StepPrompts: 1 + r.IntN(4), StepSequences: 1 + r.IntN(12),
		ReserveTokens: []int{1, 1, 3, 256}[r.IntN(4)], NoPrefixCache: r.IntN(5) == 0,
	}
	s := &simulation{
		T: t, Scheduler: New(config), random: r, shared: seed%4 > 1,
		clients: map[*Group]*client{},
	}
	for cache := range config.CacheGroups {
		s.memory[cache] = make([]uint64, config.Pages*config.PageSize)
	}
	for arrivals := 20; arrivals > 0 || s.oldest() != nil || s.InFlight() > 0; {
		if s.planned > 20000 {
			t.Fatalf("the groups never end: %+v", s.Stats())
		}
		for ; arrivals > 0 && r.IntN(2) == 0; arrivals-- {
			s.arrive()
		}
		if len(s.order) > 0 && r.IntN(20) == 0 {
			c := s.order[r.IntN(len(s.order))]
			c.aborted = c.aborted || !c.group.Done()
			s.Cancel(c.group)
		}
		if len(s.order) > 0 && r.IntN(10) == 0 {
			s.prune(s.order[r.IntN(len(s.order))])
		}
		planned := s.plan()
		s.checkPages()
		if s.InFlight() > 1 || s.InFlight() == 1 && (!overlap || !planned) {
			s.commit()
			s.checkPages()
		}
	}
	s.checkComplete()
	return s.totals
}

func (s *simulation) oldest() *Group {
	for _, c := range s.order {
		if !c.group.Done() {
			return c.group
		}
	}
	return nil
}

func (s *simulation) arrive() {
	r := s.random
	tokens := func(count int) (sampled []int32) {
		for range count {
			sampled = append(sampled, int32(r.IntN(6)/5))
		}
		return sampled
	}
	c := &client{Request: Request{
		Prompt: tokens(1 + r.IntN(12)), Branches: 1 + r.IntN(2)*r.IntN(5), MaxTokens: r.IntN(20), PromptLogprobs: r.IntN(4) == 0,
		Owner: kvcache.Owner(1 + len(s.order)),
	}}
	if r.IntN(3) == 0 { // mostly as a classifier asks, and sometimes with nothing in common
		c.Prompt, c.MaxTokens, c.PromptLogprobs = c.Prompt[1:], 1+r.IntN(2)*c.MaxTokens, false
		for range c.Branches {
			c.Suffixes = append(c.Suffixes, tokens(max(r.IntN(2)*r.IntN(10), 1-len(c.Prompt))))
		}
	}
	c.MaxTokens = s.config.LongestOutput(c.Shape()) // often exactly what the pool holds
	if c.Suffixes != nil {
		c.MaxTokens = max(c.MaxTokens, 1)
	}
	if c.CallSize = 1 << 20; s.shared {
		c.Share = randomShare(r)
	}
	group, err := s.Add(c.Request)
	if err != nil {
		return
	}
	c.group, c.outputs, c.stopped = group, make([][]int32, c.Branches), make([]bool, c.Branches)
	s.clients[group], s.order = c, append(s.order, c)
}

func randomShare(r *rand.Rand) Share {
	caller := r.IntN(3)
	return Share{Caller: fmt.Sprint(caller), Weight: []float64{1, 3, 0.2}[caller], Priority: r.Int64N(2) * r.Int64N(3), CallSize: r.IntN(2) << r.IntN(12), Index: r.IntN(2)}
}

// prune rejects some of a client's branches, whatever state they are in.
func (s *simulation) prune(c *client) {
	var continuations [][]int32
	for branch, output := range c.outputs {
		continuations = append(continuations, slices.Concat(c.input(branch)[len(c.Prompt):], output))
	}
	n := s.random.IntN(c.Branches)
	s.Prune(Ranking{Prompt: c.Prompt, Owner: c.Owner, Winners: continuations[:n], Losers: continuations[n:]})
}

// plan plans a step, checks its limits, and runs it.
func (s *simulation) plan() bool {
	oldest, idle := s.oldest(), s.InFlight() == 0
	step := s.Plan()
	if idle && oldest != nil && step == nil {
		s.Fatal("no group advanced")
	}
	if step == nil {
		return false
	}
	prompts := 0
	for _, run := range step.Runs {
		if run.sequence == &run.Group.prefix {
			prompts++
		}
	}
	if c := s.config; len(step.Tokens) > c.StepTokens || len(step.Runs) > c.StepSequences || prompts > c.StepPrompts {
		s.Fatalf("a step has %d tokens, %d sequences and %d prompts, in %+v", len(step.Tokens), len(step.Runs), prompts, c)
	}
	s.last = s.execute(step)
	s.inFlight = append(s.inFlight, s.last)
	return true
}

// execute is the device. Each row's value depends on everything that its run's pages hold before it.
func (s *simulation) execute(step *Step) (f inFlightStep) {
	size := s.config.PageSize
	for _, c := range step.Copies {
		copy(s.memory[c.Cache][int(c.To)*size:][:size], s.memory[c.Cache][int(c.From)*size:])
		f.pages = append(f.pages, c.From)
	}
	tokens := slices.Clone(step.Tokens)
	for _, placeholder := range step.Placeholders {
		tokens[placeholder.Row] = s.last.tokens[placeholder.Sample]
	}
	var values []uint64
	for cache := range s.config.CacheGroups {
		values = s.attend(step, tokens, cache)
		for _, branch := range branchesOf(step) {
			f.pages = append(f.pages, branch.Tables[cache]...)
		}
	}
	for _, sample := range step.Samples {
		value := values[step.Outputs[sample.Output]]
		f.values, f.tokens = append(f.values, value), append(f.tokens, nextToken(value, sample.Branch))
	}
	return f
}

// attend stores the step's rows in one cache group, and gives their values.
func (s *simulation) attend(step *Step, tokens []int32, cache int) (values []uint64) {
	size := s.config.PageSize
	for _, group := range step.Groups {
		for _, branch := range group.Branches {
			shared := group.SharedPages
			if shared*size > branch.Position || !slices.Equal(group.Branches[0].Tables[cache][:shared], branch.Tables[cache][:shared]) {
				s.Fatalf("the branch %+v does not share %d pages", branch, shared)
			}
		}
	}
	for i, branch := range branchesOf(step) {
		var value uint64
		for position := range branch.Position + branch.Rows {
			slot := &s.memory[cache][int(branch.Tables[cache][position/size])*size+position%size]
			if position >= branch.Position {
				*slot = chain(value, tokens[len(values)])
				values = append(values, *slot)
			} else if *slot != chain(value, tokenAt(step.Runs[i], position)) {
				s.Fatalf("position %d of the branch %+v holds another sequence's value", position, branch)
			}
			value = *slot
		}
	}
	return values
}

func branchesOf(step *Step) (branches []kernels.Branch) {
	for _, group := range step.Groups {
		branches = append(branches, group.Branches...)
	}
	return branches
}

func tokenAt(run Run, position int) int32 {
	if prompt := run.Group.request.Prompt; position < len(prompt) {
		return prompt[position]
	}
	return run.sequence.between(position, position+1)[0]
}

// commit holds each sample to the value of the tokens that its client has seen.
func (s *simulation) commit() {
	f := s.inFlight[0]
	s.inFlight = s.inFlight[1:]
	for i, sample := range s.Commit(f.tokens).Samples {
		c := s.clients[sample.Group]
		switch output := &c.outputs[sample.Branch]; {
		case c.aborted || !sample.PromptLogprob && c.stopped[sample.Branch]:
		case sample.PromptLogprob:
			if c.scored++; sample.Token != c.Prompt[c.scored] || f.values[i] != chainOf(c.Prompt[:c.scored]) {
				s.Fatalf("token %d of the prompt was scored by %+v", c.scored, sample)
			}
		default:
			if sample.Index != len(*output) || f.values[i] != chainOf(c.input(sample.Branch), *output) {
				s.Fatalf("the token after %v was sampled by %+v", *output, sample)
			}
			*output = append(*output, f.tokens[i])
			if s.random.IntN(25) == 0 {
				c.stopped[sample.Branch] = true
				s.Stop(c.group, sample.Branch)
			}
			if generated := c.group.Generated(sample.Branch); !slices.Equal(generated, *output) {
				s.Fatalf("the branch has generated %v, and says %v", *output, generated)
			}
		}
	}
}

// checkPages checks that the pool's used pages are just those of running groups and of steps in
// flight, and that a step in flight has lost none.
func (s *simulation) checkPages() {
	var held []int32
	for _, c := range s.order {
		before := len(held)
		held = append(held, c.group.prefix.pages...)
		for _, branch := range c.group.branches {
			held = append(held, branch.pages...)
		}
		if c.group.state != running && len(held) > before {
			s.Fatal("a group that is not running holds pages")
		}
	}
	for number := s.committed + 1; number <= s.planned; number++ {
		held = append(held, slices.Concat(s.step(number).releases...)...)
	}
	slices.Sort(held)
	held = slices.Compact(held)
	if stats := s.Stats(); stats.PagesUsed != len(held) || stats.PagesUsed+stats.PagesCached > s.config.Pages {
		s.Fatalf("%d pages are held, and the pool says %+v", len(held), stats)
	}
	for _, f := range s.inFlight {
		for _, page := range f.pages {
			if _, found := slices.BinarySearch(held, page); !found {
				s.Fatalf("page %d was freed while a step in flight uses it", page)
			}
		}
	}
}

func (s *simulation) checkComplete() {
	for _, c := range s.order {
		if c.aborted {
			continue
		}
		if c.PromptLogprobs && c.scored != len(c.Prompt)-1 || !c.PromptLogprobs && c.scored > 0 {
			s.Fatalf("%d tokens were scored for %+v", c.scored, c.Request)
		}
		for i, output := range c.outputs {
			if len(output) > c.MaxTokens || len(output) < c.MaxTokens && !c.stopped[i] {
				s.Fatalf("%d tokens were generated for %+v", len(output), c.Request)
			}
		}
	}
	stats := s.Stats()
	if stats.Running+stats.Preempted+stats.Waiting+stats.PagesUsed+len(s.byName)+s.runningLanes > 0 ||
		s.config.ReserveTokens == 256 && !s.shared && stats.Preemptions > 0 || s.config.NoPrefixCache && stats.PagesCached > 0 {
		s.Fatalf("%+v ended with %+v", s.config, stats)
	}
}
