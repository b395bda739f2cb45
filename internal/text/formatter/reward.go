package formatter

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
)

// Source is what candidates reply to: a conversation or, if that is nil, raw text.
type Source struct {
	Conversation *Conversation
	Text         string
}

// IsVisible is true of the characters that keep a reply from being empty.
func IsVisible(r rune) bool { return unicode.IsGraphic(r) && !unicode.IsSpace(r) }

// maxReplyReserve is the most tokens set aside for replies before their lengths are looked at.
const maxReplyReserve = 256

// Reward returns a reward model's input for each candidate: a conversation with the candidate
// trimmed as the bot's last turn, or raw text that the candidate continues as it is.
//
// An input has at most budget tokens. Its context is cut as [Formatter.Conversation] cuts, at one
// place for all, which the replies move only if one would not fit. With a truncation step of 0 each
// is cut on its own. So is a reply that nearly fills the budget, which would leave the others no
// context; one that exceeds it keeps its start. An input that would have no tokens is a line break.
func (f *Formatter) Reward(s Source, candidates []string, budget int) ([]Input, error) {
	g := f.newGroup(s, budget)
	replies := make([]block, len(candidates))
	for i, text := range candidates {
		replies[i] = block{&plainText, valid(text)}
		if s.Conversation != nil {
			replies[i] = g.document.turn(&f.bot, valid(strings.TrimSpace(text)))
		}
	}
	return g.inputs(replies)
}

// Transcript is a reward model's input for a conversation that already ends in the turn to score.
func (f *Formatter) Transcript(c Conversation, budget int) (Input, error) {
	g := f.newGroup(Source{Conversation: &c}, budget)
	last := block{template: &plainText}
	if turns := g.context[history]; len(turns) > 0 {
		g.context[history], last = turns[:len(turns)-1], turns[len(turns)-1]
	}
	whole := g.with(g.context, last)
	if whole.size > 0 && whole.size <= g.budget {
		return g.finish(whole, whole.size)
	}
	inputs, err := g.inputs([]block{last})
	if err != nil {
		return Input{}, err
	}
	return g.finish(trial{Input: inputs[0], size: len(inputs[0].IDs)}, max(whole.size, len(inputs[0].IDs)))
}

// group writes the inputs of replies that have one context.
type group struct {
	*encoder
	document document
	context  outline
}

func (f *Formatter) newGroup(s Source, budget int) *group {
	g := &group{encoder: f.newEncoder(budget)}
	if s.Conversation == nil {
		g.repeatBOS, g.context[history] = true, rawDocument(s.Text).blocks
		return g
	}
	if g.rendersChat = f.chat != nil; g.rendersChat {
		g.before, g.after = nil, nil // the template writes its own
	}
	g.document = f.speakers(*s.Conversation)
	g.context = f.outline(g.document, *s.Conversation)
	if !g.rendersChat {
		g.context[instructions] = slices.DeleteFunc(g.context[instructions], func(b block) bool { return b.value == "" })
	}
	return g
}

func (g *group) with(context outline, reply block) trial {
	context = context.ending(reply)
	return g.measure(g.document.with(context[:]...))
}

func (g *group) inputs(replies []block) ([]Input, error) {
	if g.rendersChat { // each try renders every turn, and no more of them can fit than there are tokens
		first, later := g.context[instructions], g.context[history]
		g.context[instructions], g.context[history] = first[:min(len(first), g.budget)], later[max(len(later)-g.budget, 0):]
	}
	inputs, sizes := make([]Input, len(replies)), make([]int, len(replies))
	var sharing []int
	for i, reply := range replies {
		switch sizes[i] = g.with(outline{}, reply).size; {
		case sizes[i] > g.budget:
			inputs[i] = g.start(reply)
		case sizes[i] > g.budget-g.budget/4 || g.step != nil && *g.step == 0:
			g.fit(inputs, replies, []int{i})
		default:
			sharing = append(sharing, i)
		}
	}
	slices.SortStableFunc(sharing, func(a, b int) int { return cmp.Compare(sizes[b], sizes[a]) })
	if len(sharing) > 0 {
		g.fit(inputs, replies, sharing)
	}
	for i := range inputs {
		if len(inputs[i].IDs) == 0 {
			inputs[i] = g.encode(rawDocument("\n"), 1).Input
		}
	}
	if g.err != nil {
		return nil, g.err
	}
	return inputs, nil
}

// fit writes the inputs of some replies, longest first, with one context.
func (g *group) fit(inputs []Input, replies []block, which []int) {
	// tooLong is the size of the first input that doesn't fit, or 0 once all are written.
	tooLong := func(context outline) int {
		for _, i := range which {
			t := g.with(context, replies[i])
			if inputs[i] = t.Input; t.size > g.budget {
				return t.size
			}
		}
		return 0
	}
	whole := tooLong(g.context)
	if whole == 0 {
		return
	}
	empty, room := block{template: replies[which[0]].template}, g.budget
	if g.step == nil || *g.step > 0 { // the first cut ignores the replies, so the next turn makes the same
		room -= min(g.budget/4, maxReplyReserve)
	}
	cut := g.cut(empty, room, whole)
	if cut.splitsLast && room < g.budget { // it may have whatever the replies leave
		cut = g.cut(empty, g.budget, whole)
	}
	for size := tooLong(cut.outline); size > 0; size = tooLong(cut.outline) { // each reply fits with no context
		cut = g.cut(empty, min(cut.kept.size-(size-g.budget), cut.room-1), whole)
	}
}

// cut fits the context, of about so many tokens, and an empty reply in room.
func (g *group) cut(empty block, room, tokens int) *cutter {
	cut := g.newCutter(g.document, empty, room)
	free := room - cut.kept.size
	if free <= 0 {
		return cut
	}
	// The persona yields only to the last message, and only up to a third.
	turns := g.context[history]
	last := cut.try(history, turns[max(len(turns)-1, 0):]).size - cut.kept.size
	cut.add(g.context, min(g.budget/2, max(free*2/3, free-last)), tokens)
	return cut
}

// start is the input for a reply that alone exceeds the budget.
func (g *group) start(reply block) Input {
	cut := g.newCutter(g.document, block{template: reply.template}, g.budget)
	if cut.kept.size > g.budget && g.err == nil {
		g.err = &BudgetError{Budget: g.budget, Needed: cut.kept.size, For: "the tokens that every input has"}
	}
	l := cut.choices(ending, len(reply.value), tokensPerByte, func(rung int) []block {
		return []block{g.document.turn(reply.template, prefix(reply.value, rung))}
	})
	cut.choose(l, l.highest(g.budget))
	cut.kept.Partial = true
	return cut.kept.Input
}
