package formatter

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/prompt"
)

// maxOpenerBytes bounds the work for each line of a message, since a name can be of any length.
const maxOpenerBytes = 256

// TurnStarts are stop words that end a reply to c where another turn would open.
func (f *Formatter) TurnStarts(c Conversation) []string {
	d := f.speakers(c)
	return append(d.openingTokens, d.openers.StopWords()...)
}

// speakers returns an empty document for c, whose names can't open a turn.
func (f *Formatter) speakers(c Conversation) document {
	d := document{botName: oneLine(valid(c.BotName)), userName: oneLine(valid(c.UserName))}
	if f.chat != nil {
		return d
	}
	d.openers, d.openingTokens = f.openers(d)
	// A user may call themselves "Ada: I agree. You", but also just "Adam".
	name := prompt.BreakUp(d.userName, slices.DeleteFunc(slices.Concat(d.openers.Lines, d.openers.Inline), func(opener string) bool {
		last, _ := utf8.DecodeLastRuneInString(opener)
		return !unicode.IsPunct(last) || opener == d.userName
	}))
	if name != d.userName {
		d.userName = name
		d.openers, d.openingTokens = f.openers(d)
	}
	return d
}

func oneLine(name string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune(prompt.LineBreaks, r) {
			return ' '
		}
		return r
	}, name)
}

// openers lists those of the templates, with d's names in them. Some are control tokens, which no message can spell.
func (f *Formatter) openers(d document) (openers prompt.TurnPrefixes, tokens []string) {
	add := func(text string, inline bool) {
		if token := f.leadingToken(text); token == "" || strings.Contains(d.botName+d.userName, token) {
			openers.Add(text, inline)
		} else if !slices.Contains(tokens, token) {
			tokens = append(tokens, token)
		}
	}
	inline := false
	for _, t := range []template{f.user, f.bot} {
		before, after := d.around(t)
		isToken := f.leadingToken(after) != ""
		inline = inline || !isToken && !strings.HasSuffix(strings.TrimRight(after, " "), "\n") && !strings.HasPrefix(before, "\n")
		if isToken || inline { // what closes one turn then opens the next
			add(after, true)
		}
	}
	for _, t := range []template{f.user, f.bot, f.system, f.response} {
		before, _ := d.around(t)
		add(before, inline)
	}
	for _, t := range []template{f.memory, f.prompt} {
		if before, _ := d.around(t); f.leadingToken(before) != "" || headingPattern.MatchString(before) {
			add(before, inline)
		}
	}
	return openers, tokens
}

// headingPattern matches "Persona:" and "[SYS]", but not "You are" or "*", with which ordinary lines start.
var headingPattern = regexp.MustCompile(`(?s)\pL.*[\n:>\]] *$`)

// leadingToken is the control token that text starts with, space aside, or "".
func (f *Formatter) leadingToken(text string) string {
	for _, token := range f.controls {
		if strings.HasPrefix(strings.TrimSpace(text), token) {
			return token
		}
	}
	return ""
}

// around writes the start of what t has before its value, and of what it has after.
func (d document) around(t template) (before, after string) {
	side := &before
	for _, e := range t {
		if e.placeholder && e.text != botName && e.text != userName {
			side, after = &after, ""
		} else {
			*side += prefix(d.fill(block{}, e).Text, maxOpenerBytes-len(*side))
		}
	}
	return before, after
}

// turn makes a block of a message, in which no other turn opens.
func (d document) turn(t *template, text string) block {
	before, after := d.around(*t)
	return block{t, d.openers.Sanitize(before, text, after)}
}
