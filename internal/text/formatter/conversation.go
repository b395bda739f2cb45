package formatter

import (
	"context"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Conversation is a chat so far. Every field is users' text, in which a control token's spelling is ordinary text.
type Conversation struct {
	BotName  string
	UserName string
	Memory   string // the persona
	Prompt   string // the scenario
	History  []Message
}

// DefaultUserName is for a conversation that names no user.
const DefaultUserName = "You"

// Message is one turn. [Conversation.Role] maps its Sender to a role.
type Message struct{ Sender, Text string }

// The speakers, as a chat template calls them.
const (
	RoleBot    = "assistant"
	RoleUser   = "user"
	RoleSystem = "system"
	RoleTool   = "tool"
)

// Role returns a sender's role. The bot's and the user's names take precedence over the usual words for a role, and an
// unknown sender is the user.
func (c *Conversation) Role(sender string) string { return c.speakers().role(sender) }

// speakers are a conversation's names, which are trimmed once for all turns.
type speakers struct{ exactBot, bot, user string }

func (c *Conversation) speakers() speakers {
	return speakers{c.BotName, strings.TrimSpace(c.BotName), strings.TrimSpace(c.UserName)}
}

func (s speakers) role(sender string) string {
	is := func(name string) bool { return strings.EqualFold(strings.TrimSpace(sender), name) }
	switch role, _ := prompt.Role(sender); {
	case sender == s.exactBot:
		return RoleBot
	case is(s.user):
		return RoleUser
	case is(s.bot), role == RoleBot:
		return RoleBot
	case role == RoleSystem, role == "developer":
		return RoleSystem
	case is(RoleTool):
		return RoleTool
	}
	return RoleUser
}

// Conversation formats c for the bot's next reply, in at most budget tokens.
//
// Nothing is cut if it all fits. Otherwise the persona keeps its start, up to half the budget. The scenario is then cut
// from its end and, once the scenario is gone, the history from its oldest turn. A value that is cut in part keeps its
// whole template, so that no turn loses its speaker or its markers.
func (f *Formatter) Conversation(ctx context.Context, c Conversation, budget int) (Input, error) {
	e := f.newEncoder(ctx, budget)
	e.after = nil // the model is to continue this text
	d, all := e.outline(c)
	response := block{template: f.response}
	all[ending] = []block{response}
	whole := e.measure(d.with(all[:]...))
	if whole.size <= e.budget {
		return e.finish(whole, whole.size)
	}

	e.meter.Refund(0, Source{Conversation: &c}.Bytes()) // counting a long chat can take as many steps as cutting it
	cut := e.newTruncator(d, response, e.budget)
	if cut.kept.size > e.budget && e.err == nil {
		what := "the response_template"
		if len(cut.kept.IDs) > len(cut.kept.body) {
			what += " and BOS"
		}
		return Input{}, &BudgetError{Budget: budget, Needed: cut.kept.size, For: what}
	}
	cut.add(all, e.budget/2, whole.size)
	return e.finish(cut.kept, whole.size)
}

// outline is a conversation's blocks, by section.
type outline [sections][]block

// The sections, in the order that they are written.
const (
	persona = iota
	scenario
	instructions // system turns at the start of the history, which count as part of the persona
	history
	ending // the response template, or the reply to score
	sections
)

// outline returns an empty document with the names of c, and the blocks of c.
func (e *encoder) outline(c Conversation) (d document, o outline) {
	e.spend((len(c.BotName)+len(c.UserName))*elementSteps + (len(c.Memory)+len(c.Prompt))*byteSteps)
	d = e.newDocument(e.meter, c)
	o[persona] = []block{{e.memory, tokenizer.ValidText(c.Memory)}}
	o[scenario] = []block{{e.prompt, tokenizer.ValidText(c.Prompt)}}
	turns, speakers := make([]block, 0, len(c.History)), c.speakers()
	for _, m := range c.History {
		if !e.spend(turnSteps + len(m.Sender)*elementSteps) {
			break
		}
		turns = append(turns, d.block(e.turns[speakers.role(m.Sender)], tokenizer.ValidText(m.Text)))
	}
	first := max(slices.IndexFunc(turns, func(b block) bool { return b.template.role != RoleSystem }), 0)
	o[instructions], o[history] = turns[:first], turns[first:]
	return d, o
}
