// Package formatter turns conversations and raw text into a model's input, cut to a budget of
// tokens, and builds what a reward model reads for a group of candidates.
package formatter

import (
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
	// Custom says that somebody chose a template. Otherwise a reward model prefers its chat template.
	Custom bool
	// KeepPrompt keeps the scenario as the persona is kept, so that history is cut first.
	KeepPrompt bool
	// TruncateByMessage drops history in whole messages only.
	TruncateByMessage bool
	// TruncationStep is the most tokens given up so that later turns share a prefix. Nil is a third
	// of the budget, and 0 fills it.
	TruncationStep *int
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
	// Text is exactly what was tokenized, without the tokens that the tokenizer adds by itself.
	Text string
	// Truncated is how many more tokens the uncut input has. It is exact for text of up to 16 KiB,
	// or 16 bytes for each token of the budget, and beyond that may be estimated from the text's end.
	// [Formatter.Reward] leaves it 0.
	Truncated int
	// Partial says that a reward model's input has only the start of the reply.
	Partial bool
}

// BudgetError reports a budget too small for what can't be cut.
type BudgetError struct {
	Budget, Needed int
	For            string // what needs the tokens, such as "the response_template"
}

func (e *BudgetError) Error() string {
	return fmt.Sprintf("a budget of %d tokens is too small for %s: raise it to at least %d", e.Budget, e.For, e.Needed)
}

// ErrTooMuchWork reports inputs that would take more than [maxWork] to format. Names and templates,
// repeated in every turn, can multiply a small request beyond any model's context.
var ErrTooMuchWork = errors.New("formatting would mean tokenizing over 32 MiB of text at once, or 128 MiB in all")

// maxWork counts the bytes of every text that is tried, and the templates' elements.
const maxWork = 128 << 20

// Formatter is a Config bound to a tokenizer. It is safe for concurrent use, unless it came from
// [Formatter.ForCall].
type Formatter struct {
	tokenizer                                   *tokenizer.Tokenizer
	memory, prompt, bot, user, system, response template
	tool                                        template         // the user's, but a chat template has a role for it
	controls                                    []string         // the control tokens that those spell
	chat                                        *prompt.Template // if set, it writes conversations in place of the above
	keepPrompt, byMessage                       bool
	step                                        *int

	limit int  // the most tokens to read of an input that isn't cut to fewer; 0 is no limit
	work  *int // done for the call so far; nil if each input is counted alone
}

// ForCall returns a formatter for the inputs of one call, which share an allowance of work. One that
// has more than limit tokens, and no budget within that, fails with [tokenizer.ErrTooLong].
func (f *Formatter) ForCall(limit int) *Formatter {
	bounded := *f
	bounded.limit, bounded.work = limit, new(int)
	return &bounded
}

// New checks c.
func New(c Config, t *tokenizer.Tokenizer) (*Formatter, error) {
	f := &Formatter{tokenizer: t, keepPrompt: c.KeepPrompt, byMessage: c.TruncateByMessage}
	var errs []error
	parse := func(key, text string) template {
		parsed, err := parseTemplate(key, text)
		if err != nil {
			errs = append(errs, fmt.Errorf("%s %w", key, err))
		}
		return parsed
	}
	f.memory = parse("memory_template", c.MemoryTemplate)
	f.prompt = parse("prompt_template", c.PromptTemplate)
	f.bot = parse("bot_template", c.BotTemplate)
	f.user = parse("user_template", c.UserTemplate)
	f.tool = f.user
	f.system = parse("system_template", c.SystemTemplate)
	f.response = parse("response_template", c.ResponseTemplate)
	if c.TruncationStep != nil {
		if f.step = new(*c.TruncationStep); *f.step < 0 {
			errs = append(errs, fmt.Errorf("truncation_step must not be negative, but is %d", *f.step))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	// Fine-tunes often add the tokens of their format without making them special.
	all := c.MemoryTemplate + c.PromptTemplate + c.BotTemplate + c.UserTemplate + c.SystemTemplate + c.ResponseTemplate
	isSpelled := func(token string) bool { return strings.ContainsAny(token, "<[") && strings.Contains(all, token) }
	f.tokenizer = t.WithControl(isSpelled)
	f.controls = slices.DeleteFunc(f.tokenizer.ControlSpellings(), func(token string) bool { return !strings.Contains(all, token) })
	return f, nil
}

// NewForChat is New for a reward model that was trained on what its chat template writes.
func NewForChat(c Config, t *tokenizer.Tokenizer, chat *prompt.Template) (*Formatter, error) {
	f, err := New(c, t)
	if err == nil {
		f.chat = chat
	}
	return f, err
}
