package formatter

import (
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/prompt"
)

// Conversation is a chat so far. All of it is users' text, in which nothing is a special token.
type Conversation struct {
	BotName  string
	UserName string
	Memory   string // the persona
	Prompt   string // the scenario
	History  []Message
}

// DefaultUserName is for a conversation that names no user.
const DefaultUserName = "You"

// Message is a turn, whose speaker [Conversation.Role] tells.
type Message struct{ Sender, Text string }

// The speakers, as a chat template calls them.
const (
	RoleBot    = "assistant"
	RoleUser   = "user"
	RoleSystem = "system"
	RoleTool   = "tool"
)

// Role tells whose turn a sender's is. The two names come before the usual words for a role, and
// any other sender is the user.
func (c *Conversation) Role(sender string) string {
	is := func(name string) bool { return strings.EqualFold(strings.TrimSpace(sender), strings.TrimSpace(name)) }
	switch role, _ := prompt.Role(sender); {
	case sender == c.BotName:
		return RoleBot
	case is(c.UserName):
		return RoleUser
	case is(c.BotName), role == RoleBot:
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
// Nothing is cut if it all fits. Otherwise the persona keeps its start, up to half the budget; then
// the scenario is cut from its end; and once that is gone, history from its oldest end. Whatever is
// cut in part keeps its template around it, so that no turn loses its speaker or its markers.
func (f *Formatter) Conversation(c Conversation, budget int) (Input, error) {
	e := f.newEncoder(budget)
	e.after = nil // the model is to continue this text
	d, response := f.speakers(c), block{template: &f.response}
	all := e.outline(d, c).ending(response)
	whole := e.measure(d.with(all[:]...))
	if whole.size <= e.budget {
		return e.finish(whole, whole.size)
	}

	cut := e.newCutter(d, response, e.budget)
	if cut.kept.size > e.budget {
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
	instructions // the system's turns that open the history, which are kept with the persona
	history
	ending // the response template, or the reply to score
	sections
)

func (o outline) ending(b block) outline {
	o[ending] = []block{b}
	return o
}

func (f *Formatter) outline(d document, c Conversation) (o outline) {
	o[persona], o[scenario] = []block{{&f.memory, valid(c.Memory)}}, []block{{&f.prompt, valid(c.Prompt)}}
	turns := make([]block, len(c.History))
	for i, m := range c.History {
		turns[i] = d.turn(f.templateOf(c.Role(m.Sender)), valid(m.Text))
	}
	first := max(slices.IndexFunc(turns, func(b block) bool { return b.template != &f.system }), 0)
	o[instructions], o[history] = turns[:first], turns[first:]
	return o
}

func (f *Formatter) templateOf(role string) *template {
	switch role {
	case RoleBot:
		return &f.bot
	case RoleSystem:
		return &f.system
	case RoleTool:
		return &f.tool
	}
	return &f.user
}
