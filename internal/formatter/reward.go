package formatter

import (
	"cmp"
	"strings"

	"github.com/penstock-llm/penstock/internal/prompt"
)

// Source is what candidates reply to: a conversation or, if that is nil, raw text.
type Source struct {
	Conversation *Conversation
	Text         string
}

// ChatSource recasts the messages of a chat template. System messages become the persona, and each
// side has the name that its last named message gives.
func ChatSource(messages []prompt.Message) *Source {
	c := &Conversation{BotName: "Assistant", UserName: "User"}
	var persona []string
	for _, m := range messages {
		switch m.Role {
		case "assistant":
			c.BotName = cmp.Or(m.Name, c.BotName)
		case "user":
			c.UserName = cmp.Or(m.Name, c.UserName)
		}
	}
	for _, m := range messages {
		switch m.Role {
		case "system", "developer":
			persona = append(persona, m.Content)
		case "assistant":
			c.History = append(c.History, Message{c.BotName, m.Content})
		default: // not the user's name, which may be the bot's too
			c.History = append(c.History, Message{c.BotName + "'s partner", m.Content})
		}
	}
	c.Memory = strings.Join(persona, "\n")
	return &Source{Conversation: c}
}

// continuation writes generated text, which stays text, with nothing around it.
var continuation = template{{placeholder: true}}

// Reward returns a reward model's input for each candidate: a conversation with the candidate
// trimmed as the bot's last turn, or raw text that the candidate continues as it is.
//
// The inputs are cut from the left to at most budget tokens, the automatic ones kept. They are all
// cut at the one place that leaves room for the longest, so that they share a prefix; with a
// truncation step of 0, each is cut on its own. So is a candidate that alone fills the budget, which
// would otherwise leave the others no context. An input that would have no tokens is a line break.
func (f *Formatter) Reward(s Source, candidates []string, budget int) ([]Input, error) {
	replies := make([]block, len(candidates))
	for i, text := range candidates {
		replies[i] = block{&continuation, valid(text)}
		if s.Conversation != nil {
			replies[i] = block{&f.bot, valid(strings.TrimSpace(text))}
		}
	}
	e := f.newEncoder(budget)
	if s.Conversation == nil {
		e.repeatBOS = true
		return f.reward(e, rawDocument(s.Text), replies, false)
	}
	return f.reward(e, f.document(*s.Conversation), replies, f.byMessage)
}

// Transcript is a reward model's input for a conversation that already ends in the turn to score.
func (f *Formatter) Transcript(c Conversation, budget int) (Input, error) {
	inputs, err := f.reward(f.newEncoder(budget), f.document(c), []block{{template: &continuation}}, f.byMessage)
	if err != nil {
		return Input{}, err
	}
	return inputs[0], nil
}

func (f *Formatter) reward(e *encoder, context document, replies []block, byMessage bool) ([]Input, error) {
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
	for i := range inputs {
		if len(inputs[i].IDs) == 0 {
			inputs[i] = e.encode(rawDocument("\n"), 1).Input
		}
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
