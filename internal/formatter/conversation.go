package formatter

// tokensPerByte is a first guess, which only decides where a search starts.
const tokensPerByte = 0.25

// Conversation formats c for the bot's next reply, in at most budget tokens.
//
// Nothing is cut if it all fits. Otherwise the persona keeps its start, up to half the budget; then
// the scenario is cut from its end; and once that is gone, history from its oldest end. Whatever is
// cut in part keeps its template around it, so that no turn loses its speaker or its markers.
func (f *Formatter) Conversation(c Conversation, budget int) (Input, error) {
	e := f.newEncoder(budget)
	e.after = nil // the model is to continue this text
	d := f.document(c)
	memory, prompt, history := d.blocks[0], d.blocks[1], d.blocks[2:]
	response := []block{{template: &f.response}}
	d.blocks = append(d.blocks, response...)
	whole := e.measure(d)
	if whole.size <= e.budget {
		return e.finish(whole, whole.size)
	}

	cut := cutter{encoder: e, document: d, step: e.budget / 3, back: response}
	if f.step != nil {
		cut.step = min(*f.step, e.budget)
	}
	if cut.kept = cut.try(); cut.kept.size > e.budget {
		what := "the response_template"
		if len(cut.kept.IDs) > len(cut.kept.body) {
			what += " and BOS"
		}
		return Input{}, &BudgetError{Budget: budget, Needed: cut.kept.size, For: what}
	}
	cut.addPersona(memory)
	if cut.addHistory(history, f.byMessage, float64(whole.size)/float64(len(d.blocks))) {
		cut.addScenario(prompt)
	}
	return e.finish(cut.kept, whole.size)
}

// cutter rebuilds a conversation that is too long, adding its parts in the order that they are
// valued. Each goes between front and back, which always fit the budget.
type cutter struct {
	*encoder
	document    document
	step        int
	front, back []block
	kept        trial
}

func (c *cutter) try(middle ...block) trial {
	return c.measure(c.document.with(c.front, middle, c.back))
}

// bytesOf is a ladder whose rungs keep a number of bytes of b's value. The top is one higher, so
// that an empty value has a rung for its template.
func (c *cutter) bytesOf(b block, keep func(string, int) string) *ladder {
	bottom := c.kept
	return newLadder(bottom, len(b.value)+1, tokensPerByte, func(rung int) trial {
		if value := keep(b.value, rung); value != "" || b.value == "" {
			return c.try(block{b.template, value})
		}
		return bottom
	})
}

// addPersona looks at nothing that changes from turn to turn.
func (c *cutter) addPersona(b block) {
	l := c.bytesOf(b, prefix)
	limit, rung := min(c.kept.size+c.budget/2, c.budget), l.top
	if l.at(rung).size > limit {
		rung = l.highest(limit)
	}
	if kept := l.at(rung); kept.Text != c.kept.Text {
		c.front, c.kept = []block{{b.template, prefix(b.value, rung)}}, kept
	}
}

// addHistory reports whether every turn fits. A cut between turns is preferred to one inside.
func (c *cutter) addHistory(turns []block, byMessage bool, tokensPerTurn float64) (whole bool) {
	last := func(n int) []block { return turns[len(turns)-n:] }
	l := newLadder(c.kept, len(turns), tokensPerTurn, func(n int) trial { return c.try(last(n)...) })
	n := l.highest(c.budget)
	if whole = n == len(turns); !whole {
		n = l.stable(c.budget, c.step, func(n int) uint64 { return rankTurns(last(n)) })
	}
	c.back, c.kept = c.document.with(last(n), c.back).blocks, l.at(n)
	if whole || n > 0 && (byMessage || c.kept.size >= c.budget-c.step) {
		return whole
	}
	if byMessage {
		c.step = 0 // the next turn drops this message, wherever it is cut
	}
	c.addEnd(last(n + 1)[0])
	return false
}

func (c *cutter) addEnd(turn block) {
	l := c.bytesOf(turn, suffix)
	c.kept = l.at(l.stable(c.budget, c.step, func(rung int) uint64 {
		at := max(len(turn.value)-rung, 0)
		return rankWithin(turn.value, at, spaceAt(turn.value, at-1))
	}))
}

func (c *cutter) addScenario(b block) {
	l := c.bytesOf(b, prefix)
	if whole := l.at(l.top); whole.size <= c.budget { // cutting the persona was enough
		c.kept = whole
		return
	}
	c.kept = l.at(l.stable(c.budget, c.step, func(rung int) uint64 {
		at := min(rung, len(b.value))
		return rankWithin(b.value, at, spaceAt(b.value, at))
	}))
}
