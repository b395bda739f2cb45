package scheduler

import (
	"container/list"
	"slices"

	"github.com/penstock-llm/penstock/kvcache"
)

// Request describes a group.
type Request struct {
	Prompt    []int32 // at least one token; kept, and never changed
	Branches  int     // at least one
	MaxTokens int     // that each branch generates
	// ScorePrompt asks for a draw that scores each of the prompt's tokens but the first.
	ScorePrompt bool
}

// Shape is the request's size with every branch at full length.
func (r Request) Shape() Shape {
	return Shape{Prompt: len(r.Prompt), Branches: r.Branches, Output: r.MaxTokens}
}

// Group is a shared prefix, the trunk, and branches that each continue it with tokens of their own.
// The trunk is computed first. Then the group forks, and its branches share the trunk's pages.
type Group struct {
	request  Request
	trunk    sequence
	branches []sequence
	live     int // branches that have not ended

	queue *list.List // that holds the group; nil once it is done
	place *list.Element

	cachedTokens int
	reserved     int  // output tokens of each branch that have pages set aside
	scored       int  // the prompt's leading rows that need no more scoring
	drawn        bool // the branches' first tokens
	forked       bool
	turn         int // the branch that goes first, when a step can't hold them all
	lastStep     int // number of the last step that it ran in
}

// sequence is a trunk or a branch. The gap between its known and computed positions is its work.
type sequence struct {
	// tokens start at position base, a page boundary. A branch's start with those of the prompt
	// that don't fill a page.
	base   int
	tokens []int32
	// pending counts tokens that steps in flight are drawing, and draw is the last one's index there.
	pending int
	draw    int32

	computed  int // positions planned so far, those in flight included
	pages     []int32
	published kvcache.Prefix
	ended     bool
}

func (q *sequence) known() int { return q.base + len(q.tokens) + q.pending }
func (q *sequence) gap() int   { return q.known() - q.computed }

// between returns the tokens at the positions from to to.
func (q *sequence) between(from, to int) []int32 { return q.tokens[from-q.base : to-q.base] }

func newGroup(r Request, pageSize int) *Group {
	g := &Group{request: r, branches: make([]sequence, r.Branches), live: r.Branches}
	g.trunk.tokens = r.Prompt[:min(len(r.Prompt), r.Shape().positions())]
	if !r.ScorePrompt {
		g.scored = len(r.Prompt) - 1
	}
	base := len(r.Prompt) / pageSize * pageSize
	for i := range g.branches {
		// Clipped, so that a branch's first append copies them.
		g.branches[i] = sequence{base: base, tokens: slices.Clip(r.Prompt[base:])}
	}
	return g
}

// Done reports whether the group needs no more steps.
func (g *Group) Done() bool { return g.queue == nil }

// CachedTokens counts the prompt's tokens that were found in the prefix cache when it started.
func (g *Group) CachedTokens() int { return g.cachedTokens }

// moveTo puts the group at the back of a queue, or of none.
func (g *Group) moveTo(queue *list.List) {
	if g.queue != nil {
		g.queue.Remove(g.place)
	}
	if g.queue = queue; queue != nil {
		g.place = queue.PushBack(g)
	}
}

// shape is the size of what is left of the group, at a given length of output.
func (g *Group) shape(output int) Shape {
	return Shape{Prompt: len(g.request.Prompt), Branches: g.live, Output: output}
}

// width counts the places that the group takes in a step.
func (g *Group) width() int { return g.shape(g.request.MaxTokens).sequences() }

// generated counts a branch's own tokens, pending ones included.
func (g *Group) generated(branch *sequence) int { return branch.known() - len(g.request.Prompt) }

// wantsMore reports whether a branch has yet to draw its last token.
func (g *Group) wantsMore(branch *sequence) bool {
	return !branch.ended && g.generated(branch) < g.request.MaxTokens
}

// cacheable counts the trunk's leading positions whose logits nobody needs.
func (g *Group) cacheable() int {
	if g.drawn {
		return len(g.trunk.tokens)
	}
	return g.scored
}
