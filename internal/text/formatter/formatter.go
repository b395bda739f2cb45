// Package formatter writes conversations and raw text as a model's input, truncated to a budget of tokens.
//
// A conversation becomes a document: a list of blocks, each a template (template.go) and its value. turns.go keeps a
// message from forging a turn, and an encoder counts a document's tokens. If there are too many, a truncator adds back
// one section at a time, with a search for each cut point. raw.go truncates raw text and ids, reward.go writes a reward
// model's inputs, reading.go joins pairs and finds what the model would miss of a reply, and chat.go converts to and from
// the messages of a chat template. limits.go bounds it all.
package formatter

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// NoLimit is the budget that cuts nothing.
const NoLimit = math.MaxInt32

// Config says how a conversation is written and cut. A template is text with {placeholders}, in
// which {{ and }} are literal braces. An empty one writes nothing, and a turn's must have {message}.
type Config struct {
	MemoryTemplate   string
	PromptTemplate   string
	BotTemplate      string
	UserTemplate     string
	SystemTemplate   string
	ResponseTemplate string
	// Custom says that the user set a template. If none is set, a reward model uses its chat template, if it has one.
	Custom bool
	// Chat, if set, writes conversations in place of the templates above, for a reward model that was trained on it.
	Chat *prompt.Template
	// KeepPrompt keeps the scenario as the persona is kept, so that history is cut first.
	KeepPrompt bool
	// TruncateByMessage drops history in whole messages only.
	TruncateByMessage bool
	// TruncationStep is the most tokens of the budget that may go unused so that the conversation's next requests are
	// cut at the same point, and hit the prefix cache. Nil means a third of the budget, and 0 always fills the budget.
	TruncationStep *int
	// Reading is what [Formatter.Reward] writes.
	Reading Reading
	// Encoder says that the model is one. Its inputs always have the tokenizer's special tokens around them and, since
	// it caches nothing, its TruncationStep is 0 unless set.
	Encoder bool
}

// DefaultConfig returns the settings of a submission that has none.
func DefaultConfig() Config {
	return Config{
		MemoryTemplate:   "{bot_name}'s Persona: {memory}\n####\n",
		PromptTemplate:   "{prompt}\n<START>\n",
		BotTemplate:      "{bot_name}: {message}\n",
		UserTemplate:     "{user_name}: {message}\n",
		SystemTemplate:   "System: {message}\n",
		ResponseTemplate: "{bot_name}:",
	}
}

// Input is what a model reads.
type Input struct {
	IDs []int32
	// Second is the index of a pair's first token of type 1, or zero if it has none.
	Second int
	// Text is exactly what was tokenized, without the special tokens that the tokenizer adds around it.
	Text string
	// Truncated is how many tokens were cut. It is exact for a text of up to 16 KiB, or 16 bytes for each token of the
	// budget, and beyond that may be an estimate. [Formatter.Reward] leaves it 0.
	Truncated int
	// Partial says that a reward model's input lacks some of the reply, other than white space: the reply was cut, the
	// chat template dropped a part, or the tokenizer has no tokens for some of its letters or digits.
	Partial bool
	// Apart says that a reward model's input was fitted alone, so its context may differ from the other replies'.
	Apart bool
}

// BudgetError reports a budget too small for what can't be cut.
type BudgetError struct {
	Budget, Needed int
	For            string // what needs the tokens, such as "the response_template"
}

func (e *BudgetError) Error() string {
	return fmt.Sprintf("a budget of %d tokens is too small for %s: raise it to at least %d", e.Budget, e.For, e.Needed)
}

// Formatter is a Config bound to a tokenizer. It is safe for concurrent use. Its work is charged to the [meter.Meter] of
// a method's context, and an input that is past a limit fails with a [meter.LimitError].
type Formatter struct {
	tokenizer                *tokenizer.Tokenizer
	memory, prompt, response *template
	turns                    map[string]*template // by role
	controls                 []string             // the control tokens that the templates spell
	chat                     *prompt.Template     // see [Config.Chat]
	keepPrompt, byMessage    bool
	step                     *int
	reading                  Reading
	forEncoder               bool
	unknown                  int32 // the tokenizer's token for what it can't spell, or -1

	readLimit int // ForCall's limit; 0 is none
}

// ForCall returns a formatter for which an input of more than limit tokens fails with [tokenizer.ErrTooLong],
// unless its budget cuts it to limit or fewer.
func (f *Formatter) ForCall(limit int) *Formatter {
	bounded := *f
	bounded.readLimit = limit
	return &bounded
}

// New parses and checks the templates of c.
func New(ctx context.Context, c Config, t *tokenizer.Tokenizer) (*Formatter, error) {
	f := &Formatter{chat: c.Chat, keepPrompt: c.KeepPrompt, byMessage: c.TruncateByMessage, reading: c.Reading, forEncoder: c.Encoder, unknown: t.Unknown()}
	var errs []error
	parse := func(key, text, role string) *template {
		elements, err := parseTemplate(key, text)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s %w", key, err))
		}
		return &template{elements, role}
	}
	f.memory = parse("memory_template", c.MemoryTemplate, "")
	f.prompt = parse("prompt_template", c.PromptTemplate, "")
	f.turns = map[string]*template{
		RoleBot:    parse("bot_template", c.BotTemplate, RoleBot),
		RoleUser:   parse("user_template", c.UserTemplate, RoleUser),
		RoleSystem: parse("system_template", c.SystemTemplate, RoleSystem),
	}
	f.turns[RoleTool] = &template{f.turns[RoleUser].elements, RoleTool}
	f.response = parse("response_template", c.ResponseTemplate, "")
	if c.TruncationStep != nil {
		if f.step = new(*c.TruncationStep); *f.step < 0 {
			errs = append(errs, fmt.Errorf("truncation_step must not be negative, but is %d", *f.step))
		}
	} else if c.Encoder {
		f.step = new(0)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	// Fine-tunes often add their format's tokens without making them special, so users could otherwise spell them.
	all := c.MemoryTemplate + c.PromptTemplate + c.BotTemplate + c.UserTemplate + c.SystemTemplate + c.ResponseTemplate
	spelled, err := t.Spelled(ctx, all)
	if err != nil {
		return nil, err
	}
	f.tokenizer = t.WithControl(func(token string) bool { return spelled[token] && strings.ContainsAny(token, "<[") })
	f.controls = slices.DeleteFunc(f.tokenizer.ControlSpellings(), func(token string) bool { return !spelled[token] })
	return f, nil
}
