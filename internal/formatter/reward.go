package formatter

import "strings"

// continuation writes generated text, which stays text, with nothing around it.
var continuation = template{{placeholder: true}}

// RewardConversation returns a reward model's input for each candidate: c, with the candidate
// trimmed as the bot's last turn.
//
// The inputs are cut from the left to at most budget tokens, the automatic ones kept. They are all
// cut at the one place that leaves room for the longest, so that they share a prefix; with a
// truncation step of 0, each is cut on its own. So is a candidate that alone fills the budget, which
// would otherwise leave the others no context. An input has no tokens only if it has no text and
// the tokenizer adds none.
func (f *Formatter) RewardConversation(c Conversation, candidates []string, budget int) ([]Input, error) {
	replies := make([]block, len(candidates))
	for i, text := range candidates {
		replies[i] = block{&f.bot, valid(strings.TrimSpace(text))}
	}
	return f.reward(f.document(c), replies, budget, f.byMessage)
}

// RewardText is [Formatter.RewardConversation] for raw text, which each candidate continues as it is.
func (f *Formatter) RewardText(prompt string, candidates []string, budget int) ([]Input, error) {
	replies := make([]block, len(candidates))
	for i, text := range candidates {
		replies[i] = block{&continuation, valid(text)}
	}
	return f.reward(rawDocument(prompt), replies, budget, false)
}

func (f *Formatter) reward(context document, replies []block, budget int, byMessage bool) ([]Input, error) {
	e := newEncoder(f.tokenizer, budget)
	shareCut := f.step == nil || *f.step > 0
	// Every input is the end of this document, with its own reply last.
	d := context.with(context.blocks, []block{{}})
	// fit returns an input with at most n bytes of context, and how many it has.
	fit := func(reply block, n int) (Input, int) {
		d.blocks[len(d.blocks)-1] = reply
		own := d.blockBytes(reply)
		for {
			t := e.cutLeft(d, n+own)
			n = len(t.Text) - own
			if !byMessage || n <= 0 || context.wholeBlocks(n) == n {
				return t.Input, n
			}
			n = context.wholeBlocks(n)
		}
	}

	inputs := make([]Input, len(replies))
	shared := context.bytes()
	// A cut that one candidate needs applies to all, so go round until each in turn has accepted it.
	for i, accepted := 0, 0; accepted < len(replies) && e.err == nil; i = (i + 1) % len(replies) {
		var n int
		if inputs[i], n = fit(replies[i], shared); shareCut && n > 0 && n < shared {
			shared, accepted = n, 0
		}
		accepted++
	}
	if e.err != nil {
		return nil, e.err
	}
	return inputs, nil
}

// wholeBlocks rounds the last n bytes down to whole blocks, unless that would leave nothing.
func (d document) wholeBlocks(n int) int {
	whole := 0
	for i := len(d.blocks) - 1; i >= 0 && whole+d.blockBytes(d.blocks[i]) <= n; i-- {
		whole += d.blockBytes(d.blocks[i])
	}
	if whole == 0 {
		return n
	}
	return whole
}
