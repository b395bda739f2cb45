package formatter

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// maxPrefixBytes cuts a turn prefix short. Every line of a message is compared with it, and a name has no limit.
const maxPrefixBytes = 256

// TurnStarts are stop words that end a reply to c where another turn would open.
func (f *Formatter) TurnStarts(c Conversation) []string {
	d := f.newDocument(meter.New(0), c)
	return append(d.turnTokens, d.prefixes.StopWords()...)
}

// newDocument returns an empty document with the names of c, changed if need be so that they can't open a turn.
func (f *Formatter) newDocument(m *meter.Meter, c Conversation) document {
	d := document{meter: m, botName: oneLine(tokenizer.ValidText(c.BotName)), userName: oneLine(tokenizer.ValidText(c.UserName))}
	if f.chat != nil {
		return d
	}
	d.prefixes, d.turnTokens = f.turnPrefixes(d)
	// Break up a name like "Ada: I agree. You". Only a prefix that ends in punctuation counts, so "Adam" is left alone.
	name := prompt.BreakUp(m, d.userName, slices.DeleteFunc(slices.Concat(d.prefixes.Lines, d.prefixes.Inline), func(prefix string) bool {
		last, _ := utf8.DecodeLastRuneInString(prefix)
		return !unicode.IsPunct(last) || prefix == d.userName
	}))
	if name != d.userName {
		d.userName = name
		d.prefixes, d.turnTokens = f.turnPrefixes(d)
	}
	return d
}

func oneLine(name string) string {
	return strings.Map(func(r rune) rune {
		if prompt.IsLineBreak(r) {
			return ' '
		}
		return r
	}, name)
}

// turnPrefixes finds the texts with which the templates open a turn, given the names in d. Those that start with a
// control token are returned apart, as tokens: no message can spell one, so they need no sanitizing.
func (f *Formatter) turnPrefixes(d document) (prefixes prompt.TurnPrefixes, tokens []string) {
	names := d.botName + d.userName
	add := func(text string, inline bool) {
		if token := f.leadingToken(text); token == "" || strings.Contains(names, token) {
			prefixes.Add(text, inline)
		} else if !slices.Contains(tokens, token) {
			tokens = append(tokens, token)
		}
	}
	user, bot := f.turns[RoleUser], f.turns[RoleBot]
	inline := false // turns are not on lines of their own
	for _, t := range []*template{user, bot} {
		before, after := d.around(t)
		isToken := f.leadingToken(after) != ""
		inline = inline || !isToken && !strings.HasSuffix(strings.TrimRight(after, " "), "\n") && !strings.HasPrefix(before, "\n")
		if isToken || inline { // the text that closes a turn also signals the next one
			add(after, true)
		}
	}
	for _, t := range []*template{user, bot, f.turns[RoleSystem], f.response} {
		before, _ := d.around(t)
		add(before, inline)
	}
	for _, t := range []*template{f.memory, f.prompt} {
		if before, _ := d.around(t); f.leadingToken(before) != "" || headingPattern.MatchString(before) {
			add(before, inline)
		}
	}
	return prefixes, tokens
}

// headingPattern matches "Persona:" and "[SYS]", but not "You are" or "*", with which ordinary lines start.
var headingPattern = regexp.MustCompile(`(?s)\pL.*[\n:>\]] *$`)

// leadingToken returns the control token that text starts with after any white space, or "".
func (f *Formatter) leadingToken(text string) string {
	for _, token := range f.controls {
		if strings.HasPrefix(strings.TrimSpace(text), token) {
			return token
		}
	}
	return ""
}

// around returns what t writes before its value and after it, each cut to maxPrefixBytes.
func (d document) around(t *template) (before, after string) {
	side := &before
	for _, e := range t.elements {
		if e.placeholder && e.text != botName && e.text != userName {
			side, after = &after, ""
		} else {
			*side += prefix(d.fill(block{}, e).Text, maxPrefixBytes-len(*side))
		}
	}
	return before, after
}

// block fills t with text. A turn's text is sanitized, and must be again after a cut, whose new edge could open a turn.
func (d document) block(t *template, text string) block {
	if t.role == "" {
		return block{t, text}
	}
	if d.meter.Spend(partSteps*len(t.elements)+len(text)) != nil {
		return block{template: t}
	}
	before, after := d.around(t)
	return block{t, d.prefixes.Sanitize(d.meter, before, text, after)}
}
