package formatter

import "slices"

// tokensPerByte is a first guess, which only decides where a search starts.
const tokensPerByte = 0.25

// truncator rebuilds a conversation that is too long, adding the most important sections first. Provided that the
// ending alone fits the limit, the result fits after every addition.
type truncator struct {
	*encoder
	document       document
	limit, step    int // in tokens; see [Config.TruncationStep]
	outline        outline
	kept           encoded // the outline, tokenized
	cutLastMessage bool    // the last message was too long to keep whole
}

// newTruncator starts with the ending alone.
func (e *encoder) newTruncator(d document, last block, limit int) *truncator {
	t := &truncator{encoder: e, document: d, limit: limit, step: e.budget / 3, outline: outline{ending: {last}}}
	if e.step != nil {
		t.step = min(*e.step, e.budget)
	}
	t.kept = t.try(ending, t.outline[ending])
	return t
}

// add adds as much of all as fits, of which the persona may take personaTokens. allTokens estimates the size of all.
func (t *truncator) add(all outline, personaTokens, allTokens int) {
	// The first three cuts ignore the history, so they stay in place as the conversation grows.
	limit := min(t.kept.size+personaTokens, t.limit)
	t.addStart(persona, all[persona], limit)
	t.addStart(instructions, all[instructions], limit)
	if t.keepPrompt {
		t.addStart(scenario, all[scenario], (t.kept.size+t.limit)/2)
	}
	blocks := len(all[history]) + len(all[instructions]) + 3
	if t.addHistory(all[history], float64(allTokens)/float64(blocks)) && len(all[scenario]) > 0 {
		t.addScenario(all[scenario][0])
	}
}

// try measures the outline with one section replaced by blocks.
func (t *truncator) try(section int, blocks []block) encoded {
	o := t.outline
	o[section] = blocks
	return t.measure(t.document.with(o[:]...))
}

// searchStart searches for how many of b's first bytes to keep, after the blocks in before. It has one extra cut
// point, so that a block with an empty value can still keep its template.
func (t *truncator) searchStart(section int, before []block, b block) *search {
	return t.newSearch(section, len(b.value)+1, tokensPerByte, func(bytes int) []block {
		if value := prefix(b.value, bytes); value != "" || b.value == "" {
			return append(slices.Clip(before), t.document.block(b.template, value))
		}
		return before
	})
}

// addStart adds whole blocks, and then the start of the next one, until the size reaches limit.
func (t *truncator) addStart(section int, blocks []block, limit int) {
	whole := t.newSearch(section, len(blocks), float64(limit), func(n int) []block { return blocks[:n] })
	n := whole.highest(limit)
	if whole.cutAt(n); n < len(blocks) {
		start := t.searchStart(section, blocks[:n], blocks[n])
		start.cutAt(start.highest(limit))
	}
}

// addHistory adds the newest turns, and reports whether all fit. It prefers a cut between turns to one inside a turn.
func (t *truncator) addHistory(turns []block, tokensPerTurn float64) (whole bool) {
	newest := func(n int) []block { return turns[len(turns)-n:] }
	s := t.newSearch(history, len(turns), tokensPerTurn, newest)
	n := s.highest(t.limit)
	if whole = n == len(turns); !whole {
		n = s.stable(func(n int) uint64 {
			if t.rendersChat && newest(n)[0].template.role != RoleUser { // chat models are trained on chats that the user opens
				return hashBeforeTurn(newest(n)) | lastResort
			}
			return hashBeforeTurn(newest(n))
		})
	}
	if s.cutAt(n); whole || n > 0 && (t.byMessage || t.kept.size >= t.limit-t.step) {
		return whole
	}
	if t.cutLastMessage = n == 0 && turns[0].template != rawText; t.cutLastMessage {
		t.step = 0 // keeping the message to be answered matters more than the prefix cache
	}
	t.addEnd(newest(n + 1)[0], newest(n))
	return false
}

// addEnd adds as much of the end of turn as fits, before the later turns.
func (t *truncator) addEnd(turn block, later []block) {
	s := t.newSearch(history, len(turn.value)+1, tokensPerByte, func(bytes int) []block {
		if value := suffix(turn.value, bytes); value != "" || turn.value == "" {
			return append([]block{t.document.block(turn.template, value)}, later...)
		}
		return later
	})
	s.cutAt(s.stable(func(bytes int) uint64 {
		at := max(len(turn.value)-bytes, 0)
		return hashInText(turn.value, at, at-1)
	}))
}

// addScenario fills what the history has left of the limit with the scenario's start.
func (t *truncator) addScenario(b block) {
	s := t.searchStart(scenario, nil, b)
	if s.at(s.last).size <= t.limit { // cutting the persona was enough
		s.cutAt(s.last)
	} else if !t.keepPrompt {
		s.cutAt(s.stable(func(bytes int) uint64 {
			at := min(bytes, len(b.value))
			return hashInText(b.value, at, at)
		}))
	}
}
