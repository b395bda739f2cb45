package scheduler

import (
	"cmp"
	"container/list"
	"slices"

	"github.com/penstock-llm/penstock/kvcache"
)

// Request describes a group.
type Request struct {
	// Prompt is kept, and never changed. With its suffix, each branch has at least one token.
	Prompt   []int32
	Branches int // at least one
	// Suffixes are nil, or the known tokens with which each branch continues the prompt. They need
	// a MaxTokens of at least one, and exclude PromptLogprobs.
	Suffixes [][]int32
	// Seconds is nil, or has for each of an encoder's suffixes its [kernels.Branch.Second].
	Seconds []int
	// MaxTokens is how many each branch generates. A classifier asks for one, which makes each
	// branch's last row (an encoder's first) an output, and ignores the token.
	MaxTokens int
	// PromptLogprobs asks for the logprob of each of the prompt's tokens but the first.
	PromptLogprobs bool
	// Salt decides whose cached pages the group can find, and who can find its own.
	Salt kvcache.Salt
	// Owner, which no other request has, lets [Scheduler.Prune] tell the group's own pages.
	Owner kvcache.Owner
	Share
}

// usualOutput is the most of a branch's output that counts towards its size. A higher limit is seldom reached.
const usualOutput = 1024

// Size guesses how many rows the request will take.
func (r Request) Size() int {
	size := len(r.Prompt) + r.Branches*min(r.MaxTokens, usualOutput)
	for _, suffix := range r.Suffixes {
		size += len(suffix)
	}
	return size
}

// Shape is the request's size with every branch at full length.
func (r Request) Shape() Shape {
	shape := Shape{Prompt: len(r.Prompt), Branches: r.Branches, Output: r.MaxTokens}
	for _, suffix := range r.Suffixes {
		shape.Suffixes = append(shape.Suffixes, len(suffix))
	}
	return shape
}

// Group is a shared prefix, and branches that each continue it with tokens of their own.
// The prefix is computed first. Then the group forks, and its branches share the prefix's pages.
type Group struct {
	request  Request
	prefix   sequence
	branches []sequence // nil while the group only waits
	live     int        // branches that have not ended

	state state
	lane  *lane
	place *list.Element // among its lane's running groups, or its caller's waiting ones
	index int           // among its lane's waiting ones
	// These order a lane's waiting groups.
	priority       int64
	round, arrival int

	start      int // [Scheduler.starts] when it last started
	firstTried int // one more than [Scheduler.starts] when it first asked for pages; zero while it runs
	pages      int // its part of [usage.pages]
	borrowed   int // pages of its prompt that other groups held when it started, and that count as theirs
	// A group is recovering from its preemption until it samples a token, or its prefix gets past preemptedAt.
	recovering  bool
	preemptedAt int

	cachedTokens int
	reserved     int  // output tokens of each branch that have pages set aside
	scored       int  // the prompt's leading rows that have no logprob left to give
	sampled      bool // the prefix's last row has no first tokens left to give
	forked       bool
	turn         int // the branch that goes first, when a step can't hold them all
	lastStep     int // number of the last step that it ran in
}

type state uint8

const (
	waiting state = iota
	preempted
	running
	ended
)

func (g *Group) setIndex(i int) { g.index = i }

func (g *Group) before(other *Group) bool {
	return cmp.Or(cmp.Compare(g.priority, other.priority), cmp.Compare(g.round, other.round), cmp.Compare(g.arrival, other.arrival)) < 0
}

// sequence is a shared prefix or a branch. The gap between its known and computed positions is its work.
type sequence struct {
	// tokens start at position base, a page boundary. A branch's start with those of the prompt
	// that don't fill a page.
	base   int
	tokens []int32
	input  int // a branch's positions before its first generated token
	// pending counts the tokens that steps in flight will give, and sample is the newest one's index in its step.
	pending int
	sample  int32

	computed  int // positions planned so far, those in flight included
	pages     []int32
	published kvcache.Prefix
	ended     bool
}

func (q *sequence) known() int { return q.base + len(q.tokens) + q.pending }
func (q *sequence) gap() int   { return q.known() - q.computed }

// generated counts a branch's sampled tokens, pending ones included.
func (q *sequence) generated() int { return q.known() - q.input }

// between returns the tokens at the positions from to to.
func (q *sequence) between(from, to int) []int32 { return q.tokens[from-q.base : to-q.base] }

func newGroup(r Request) *Group {
	g := &Group{request: r, live: r.Branches, state: ended}
	g.prefix.tokens = r.Prompt[:min(len(r.Prompt), positions(len(r.Prompt), r.MaxTokens))]
	if !r.PromptLogprobs {
		g.scored = len(r.Prompt) - 1
	}
	return g
}

// makeBranches is put off until they are needed, since a queue can hold a million of them.
func (g *Group) makeBranches(pageSize int) {
	if g.branches != nil {
		return
	}
	r := &g.request
	g.branches = make([]sequence, r.Branches)
	base := len(r.Prompt) / pageSize * pageSize
	for i := range g.branches {
		tokens := slices.Clip(r.Prompt[base:]) // so that a branch's first append copies them
		if r.Suffixes != nil {
			tokens = append(tokens, r.Suffixes[i]...)
		}
		g.branches[i] = sequence{base: base, tokens: tokens, input: base + len(tokens), published: kvcache.Root(r.Salt)}
	}
	g.sampled = !slices.ContainsFunc(g.branches, func(q sequence) bool { return q.input == len(r.Prompt) })
}

// Done reports whether the group needs no more steps.
func (g *Group) Done() bool { return g.state == ended }

// CachedTokens counts the prompt's tokens that were found in the prefix cache when it started.
func (g *Group) CachedTokens() int { return g.cachedTokens }

// Generated lists a branch's tokens from the steps that have been committed. The caller must not change them.
func (g *Group) Generated(branch int) []int32 {
	if g.branches == nil {
		return nil
	}
	q := &g.branches[branch]
	return q.tokens[q.input-q.base:]
}

// shape is the size of what is left of the group, at a given length of output.
func (g *Group) shape(output int) Shape {
	shape := Shape{Prompt: len(g.request.Prompt), Branches: g.live, Output: output}
	for i, suffix := range g.request.Suffixes {
		if !g.branches[i].ended {
			shape.Suffixes = append(shape.Suffixes, len(suffix))
		}
	}
	return shape
}

// width counts the sequences that the group can have in a step.
func (g *Group) width() int {
	if !g.forks() {
		return 1
	}
	return g.live
}

// forks reports whether the branches have rows of their own.
func (g *Group) forks() bool { return g.request.Suffixes != nil || g.request.MaxTokens > 1 }

// wantsMore reports whether a branch has yet to sample its last token.
func (g *Group) wantsMore(branch *sequence) bool {
	return !branch.ended && branch.generated() < g.request.MaxTokens
}

// cacheable counts the prefix's leading positions that may come from the cache, as nobody needs their logits.
func (g *Group) cacheable() int {
	if g.sampled {
		return len(g.prefix.tokens)
	}
	return g.scored
}
