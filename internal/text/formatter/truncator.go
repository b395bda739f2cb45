package formatter

import "slices"

// tokensPerByte is a first guess, which only decides where a search starts.
const tokensPerByte = 0.25

// cutter rebuilds a conversation that is too long, adding its sections in the order that they are
// valued. What it has kept always fits its room, if the ending alone does.
type cutter struct {
	*encoder
	document   document
	room, step int
	outline    outline
	kept       trial
	splitsLast bool // the last message was too long to keep whole
}

// newCutter starts with the ending alone.
func (e *encoder) newCutter(d document, last block, room int) *cutter {
	c := &cutter{encoder: e, document: d, room: room, step: e.budget / 3}
	if e.step != nil {
		c.step = min(*e.step, e.budget)
	}
	c.outline = c.outline.ending(last)
	c.kept = c.try(ending, c.outline[ending])
	return c
}

// add takes what fits of all, which has about so many tokens. The persona may have personaRoom.
func (c *cutter) add(all outline, personaRoom, tokens int) {
	// These cuts look at nothing that changes from turn to turn.
	limit := min(c.kept.size+personaRoom, c.room)
	c.addStart(persona, all[persona], limit)
	c.addStart(instructions, all[instructions], limit)
	if c.keepPrompt {
		c.addStart(scenario, all[scenario], (c.kept.size+c.room)/2)
	}
	blocks := len(all[history]) + len(all[instructions]) + 3
	if c.addHistory(all[history], float64(tokens)/float64(blocks)) && len(all[scenario]) > 0 {
		c.addScenario(all[scenario][0])
	}
}

// try measures what is kept, with other blocks as one section.
func (c *cutter) try(section int, blocks []block) trial {
	o := c.outline
	o[section] = blocks
	return c.measure(c.document.with(o[:]...))
}

// choices is a ladder of ways to fill a section.
type choices struct {
	*ladder
	section int
	blocks  func(rung int) []block
}

// choices has what the section holds now as its rung 0.
func (c *cutter) choices(section, top int, perRung float64, blocks func(rung int) []block) choices {
	return choices{newLadder(c.kept, top, perRung, func(rung int) trial { return c.try(section, blocks(rung)) }), section, blocks}
}

func (c *cutter) choose(l choices, rung int) {
	if rung > 0 {
		c.outline[l.section], c.kept = l.blocks(rung), l.at(rung)
	}
}

// startsOf has a rung for each number of b's bytes, which follow before. The top is one higher, so
// that an empty value has a rung for its template.
func (c *cutter) startsOf(section int, before []block, b block) choices {
	return c.choices(section, len(b.value)+1, tokensPerByte, func(rung int) []block {
		if value := prefix(b.value, rung); value != "" || b.value == "" {
			return append(slices.Clip(before), c.rewrite(b, value))
		}
		return before
	})
}

// addStart keeps as much of the start of blocks as brings the size to limit.
func (c *cutter) addStart(section int, blocks []block, limit int) {
	whole := c.choices(section, len(blocks), float64(limit), func(n int) []block { return blocks[:n] })
	n := whole.highest(limit)
	if c.choose(whole, n); n < len(blocks) {
		start := c.startsOf(section, blocks[:n], blocks[n])
		c.choose(start, start.highest(limit))
	}
}

// addHistory reports whether every turn fits. A cut between turns is preferred to one inside.
func (c *cutter) addHistory(turns []block, tokensPerTurn float64) (whole bool) {
	last := func(n int) []block { return turns[len(turns)-n:] }
	l := c.choices(history, len(turns), tokensPerTurn, last)
	n := l.highest(c.room)
	if whole = n == len(turns); !whole {
		n = l.stable(c.room, c.step, func(n int) uint64 {
			rank := rankTurns(last(n)) >> 1
			if c.rendersChat && last(n)[0].template != &c.user {
				rank |= 1 << 63 // such a model was trained on chats that the user opens
			}
			return rank
		})
	}
	if c.choose(l, n); whole || n > 0 && (c.byMessage || c.kept.size >= c.room-c.step) {
		return whole
	}
	if c.splitsLast = n == 0 && turns[0].template != &rawText; c.splitsLast {
		c.step = 0 // this is the message to answer, so none of it is given up for the cache
	}
	c.addEnd(last(n + 1)[0], last(n))
	return false
}

// addEnd puts the end of turn before the later ones.
func (c *cutter) addEnd(turn block, later []block) {
	l := c.choices(history, len(turn.value)+1, tokensPerByte, func(rung int) []block {
		if value := suffix(turn.value, rung); value != "" || turn.value == "" {
			return append([]block{c.rewrite(turn, value)}, later...)
		}
		return later
	})
	c.choose(l, l.stable(c.room, c.step, func(rung int) uint64 {
		at := max(len(turn.value)-rung, 0)
		return rankWithin(turn.value, at, spaceAt(turn.value, at-1))
	}))
}

// addScenario gives it the room that the history has left.
func (c *cutter) addScenario(b block) {
	l := c.startsOf(scenario, nil, b)
	if l.at(l.top).size <= c.room { // cutting the persona was enough
		c.choose(l, l.top)
	} else if !c.keepPrompt {
		c.choose(l, l.stable(c.room, c.step, func(rung int) uint64 {
			at := min(rung, len(b.value))
			return rankWithin(b.value, at, spaceAt(b.value, at))
		}))
	}
}

// rewrite gives b a part of its value, whose new edge could otherwise open a turn.
func (c *cutter) rewrite(b block, value string) block {
	if b.template == &c.memory || b.template == &c.prompt {
		return block{b.template, value}
	}
	return c.document.turn(b.template, value)
}
