package formatter

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Source is what candidates reply to: a conversation or, if that is nil, raw text.
type Source struct {
	Conversation *Conversation
	Text         string
}

// Bytes is the length of the source's texts, without the names that templates repeat.
func (s Source) Bytes() int {
	if s.Conversation == nil {
		return len(s.Text)
	}
	n := len(s.Conversation.Memory) + len(s.Conversation.Prompt)
	for _, message := range s.Conversation.History {
		n += len(message.Text)
	}
	return n
}

// maxReplyReserve is the most tokens set aside for a reply when the context is first cut.
const maxReplyReserve = 256

// Reward returns a reward model's input for each candidate, in at most budget tokens: a conversation with the trimmed
// candidate as the bot's last turn, or raw text followed by the candidate as it is. [ReadPair] has the last message, or
// the raw text, and then the candidate, with no template. [ReadReply] has the candidate alone.
//
// The context is truncated as in [Formatter.Conversation], at one point for all candidates, and that point depends on
// them only if one would not fit. A candidate gets its own cut if the truncation step is 0, or if it nearly fills the
// budget and would leave the others no context. A candidate that exceeds the budget by itself keeps its start. An
// input that would have no tokens becomes a line break.
//
// The meter is refunded for each candidate as it is written, so the caller must not do that again.
func (f *Formatter) Reward(ctx context.Context, s Source, candidates []string, budget int) ([]Input, error) {
	g := f.newGroup(ctx, s, budget)
	replies := make([]block, len(candidates))
	for i, text := range candidates {
		replies[i] = g.reply(text)
	}
	return g.inputs(replies)
}

// LeastBudgets gives, for each candidate, the least budget at which [Formatter.Reward] keeps it whole. Those above
// limit may be estimates.
func (f *Formatter) LeastBudgets(ctx context.Context, s Source, candidates []string, limit int) ([]int, error) {
	g, sizes := f.newGroup(ctx, s, limit), make([]int, len(candidates))
	for i, text := range candidates {
		sizes[i] = g.with(outline{}, g.reply(text)).size
	}
	return sizes, g.err
}

// Transcript is a reward model's input for a conversation that already ends in the turn to score.
func (f *Formatter) Transcript(ctx context.Context, c Conversation, budget int) (Input, error) {
	if f.reading == ReadPair || f.reading == ReadReply {
		earlier, last := c.withoutLast()
		g := f.newGroup(ctx, Source{Conversation: earlier}, budget)
		return g.single(g.reply(last))
	}
	g := f.newGroup(ctx, Source{Conversation: &c}, budget)
	last := block{template: plainText}
	if turns := g.context[history]; len(turns) > 0 {
		g.context[history], last = turns[:len(turns)-1], turns[len(turns)-1]
	}
	return g.single(last)
}

// group writes the inputs for several replies to one context.
type group struct {
	*encoder
	document document
	context  outline
	turn     *template // writes a reply
	trims    bool      // a reply loses the white space around it
	held     int       // the bytes of the inputs' texts
}

func (f *Formatter) newGroup(ctx context.Context, s Source, budget int) *group {
	g := &group{encoder: f.newEncoder(ctx, budget), turn: plainText, trims: s.Conversation != nil}
	switch {
	case f.reading == ReadReply:
	case f.reading == ReadPair:
		g.pair, g.before, g.after = new(f.tokenizer.Pair()), nil, nil
		g.context[history] = []block{s.lastMessage()}
	case s.Conversation == nil:
		g.repeatBOS, g.context[history] = true, rawDocument(s.Text).blocks
	default:
		g.setConversation(*s.Conversation)
	}
	return g
}

func (g *group) setConversation(c Conversation) {
	if g.rendersChat = g.chat != nil; g.rendersChat && !g.forEncoder {
		g.before, g.after = nil, nil // a chat template writes its own special tokens
	}
	g.turn = g.turns[RoleBot]
	g.document, g.context = g.outline(c)
	if !g.rendersChat {
		g.context[instructions] = slices.DeleteFunc(g.context[instructions], func(b block) bool { return b.value == "" })
	}
}

func (g *group) reply(text string) block {
	if g.trims {
		text = strings.TrimSpace(text)
	}
	return g.document.block(g.turn, g.legible(tokenizer.ValidText(text)))
}

// single writes the input for one reply, and counts the tokens that were cut.
func (g *group) single(reply block) (Input, error) {
	whole := g.with(g.context, reply)
	if whole.size > 0 && whole.size <= g.budget {
		whole.Partial = g.misses(whole.Input, g.context, reply)
		return g.finish(whole, whole.size)
	}
	inputs, err := g.inputs([]block{reply})
	if err != nil {
		return Input{}, err
	}
	return g.finish(encoded{Input: inputs[0], size: len(inputs[0].IDs)}, max(whole.size, len(inputs[0].IDs)))
}

func (g *group) with(context outline, reply block) encoded {
	context[ending] = []block{reply}
	return g.measure(g.document.with(context[:]...))
}

func (g *group) inputs(replies []block) ([]Input, error) {
	if g.rendersChat { // every try renders all turns, so drop those that can't fit even at one token each
		first, later := g.context[instructions], g.context[history]
		g.context[instructions], g.context[history] = first[:min(len(first), g.budget)], later[max(len(later)-g.budget, 0):]
	}
	if g.forEncoder { // it measures a long context for each reply, and needs only to know that it is too long
		g.exactBytes = g.likelyBytes()
	}
	inputs, sizes := make([]Input, len(replies)), make([]int, len(replies))
	var sharing []int
	for i, reply := range replies {
		sizes[i] = g.with(outline{}, reply).size
		g.meter.Refund(0, len(reply.value))
		switch {
		case sizes[i] > g.budget:
			g.set(&inputs[i], g.start(reply))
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
			inputs[i] = g.lineBreak(inputs[i].Partial)
		}
		inputs[i].Apart = !slices.Contains(sharing, i)
	}
	if !g.spend(0) {
		return nil, g.err
	}
	return inputs, nil
}

func (g *group) lineBreak(partial bool) Input {
	t := g.encode(rawDocument("\n"), 1)
	if t.size > g.budget && g.err == nil {
		g.err = &BudgetError{Budget: g.budget, Needed: t.size, For: "a line break, which stands for an empty input"}
	}
	t.Partial = partial
	return t.Input
}

func (g *group) set(input *Input, to Input) {
	if g.held += len(to.Text) - len(input.Text); g.held > maxGroupBytes && g.err == nil {
		g.err = errGroup
	}
	if input.IDs == nil {
		g.meter.Refund(len(to.IDs), 0)
	}
	*input = to
}

// fit writes inputs[i] for each i in which, all with the same context. which lists the longest reply first.
func (g *group) fit(inputs []Input, replies []block, which []int) {
	// tooLong writes the inputs, and returns the size of the first that doesn't fit, or 0 if all do.
	tooLong := func(context outline) int {
		for _, i := range which {
			t := g.with(context, replies[i])
			if t.size > g.budget {
				return t.size
			}
			t.Partial = g.misses(t.Input, context, replies[i])
			g.set(&inputs[i], t.Input)
		}
		return 0
	}
	whole := tooLong(g.context)
	if whole == 0 {
		return
	}
	empty, limit := block{template: replies[which[0]].template}, g.budget
	reserves := g.step == nil || *g.step > 0
	if reserves { // a fixed reserve ignores the replies, so the next turn cuts at the same point
		limit -= min(g.budget/4, maxReplyReserve)
	} else if g.forEncoder { // the one reply's own tokens, so that one cut is usually enough
		limit -= g.with(outline{}, replies[which[0]]).size - g.with(outline{}, empty).size
	}
	cut := g.cut(empty, limit, whole)
	if cut.cutLastMessage && reserves && limit < g.budget { // the last message may take all that the replies leave
		cut = g.cut(empty, g.budget, whole)
	}
	for size := tooLong(cut.outline); size > 0; size = tooLong(cut.outline) { // this ends, since each reply fits with no context
		cut = g.cut(empty, min(cut.kept.size-(size-g.budget), cut.limit-1), whole)
	}
}

// cut truncates the context so that it fits limit together with an empty reply. tokens estimates the uncut size.
func (g *group) cut(empty block, limit, tokens int) *truncator {
	cut := g.newTruncator(g.document, empty, limit)
	free := limit - cut.kept.size
	if free <= 0 {
		return cut
	}
	// The persona has at least two thirds of the free tokens, and more if the last message needs less than the rest.
	turns := g.context[history]
	last := cut.try(history, turns[max(len(turns)-1, 0):]).size - cut.kept.size
	cut.add(g.context, min(g.budget/2, max(free*2/3, free-last)), tokens)
	return cut
}

// start returns the input for a reply that exceeds the budget by itself: the reply's start, with no context.
func (g *group) start(reply block) Input {
	cut := g.newTruncator(g.document, block{template: reply.template}, g.budget)
	if cut.kept.size > g.budget && g.err == nil {
		g.err = &BudgetError{Budget: g.budget, Needed: cut.kept.size, For: "the tokens that every input has"}
	}
	s := cut.newSearch(ending, len(reply.value), tokensPerByte, func(bytes int) []block {
		return []block{g.document.block(reply.template, prefix(reply.value, bytes))}
	})
	s.cutAt(s.highest(g.budget))
	cut.kept.Partial = true
	return cut.kept.Input
}
