package prompt

import (
	"bytes"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// TurnPrefixes are the texts that tell a model, with no control token, that a turn starts.
type TurnPrefixes struct {
	Lines  []string // those that count at the start of a line, such as "Ada:"
	Inline []string // those that count anywhere, such as "[INST]"
}

// LineBreaks are the characters that end a line.
const LineBreaks = "\n\r\v\f\u0085\u2028\u2029"

// Add takes an opener without the space around it. It leaves out an inline one so short that
// ordinary text is full of it.
func (o *TurnPrefixes) Add(text string, inline bool) {
	list, least := &o.Lines, 1
	if inline {
		list, least = &o.Inline, 3
	}
	if text = strings.TrimRight(strings.TrimLeftFunc(text, unicode.IsSpace), " \t"); len(text) >= least && !slices.Contains(*list, text) {
		*list = append(*list, text)
	}
}

// StopWords end a reply where it would open a turn.
func (o TurnPrefixes) StopWords() []string {
	words := slices.Clone(o.Inline)
	for _, line := range o.Lines {
		words = append(words, "\n"+line)
	}
	return words
}

// Sanitize changes a message as little as keeps it from opening a turn. before and after are what
// the template writes around it.
func (o TurnPrefixes) Sanitize(before, text, after string) string {
	text = BreakUp(text, o.Inline)
	if len(o.Lines) == 0 {
		return text
	}
	if strings.ContainsAny(text, LineBreaks) {
		text = o.joinLines(text, after)
	}
	if (before == "" || strings.HasSuffix(before, "\n")) && o.starts([]byte(text+after)) {
		return " " + text // the line before is the template's
	}
	return text
}

// BreakUp spoils each opener wherever text has it: "[INST]" becomes "[INST ]".
func BreakUp(text string, openers []string) string {
	for _, opener := range openers {
		_, size := utf8.DecodeLastRuneInString(opener)
		text = strings.ReplaceAll(text, opener, opener[:len(opener)-size]+" "+opener[len(opener)-size:])
	}
	return text
}

// joinLines puts a space for the line break before each line that would open a turn. It goes from
// the end, since two joined lines may open one that neither did alone.
func (o TurnPrefixes) joinLines(text, after string) string {
	buffer := []byte(text + after)
	done := len(text) // buffer[done:] is the result for what has been cut off text
	put := func(s string) { done -= copy(buffer[done-len(s):], s) }
	for {
		at := strings.LastIndexAny(text, LineBreaks)
		if at < 0 {
			put(text)
			return string(buffer[done : len(buffer)-len(after)])
		}
		start, line := strings.TrimRightFunc(text[:at], unicode.IsSpace), strings.TrimLeftFunc(text[at:], unicode.IsSpace)
		gap := text[len(start) : len(text)-len(line)]
		if put(line); o.starts(buffer[done:]) {
			gap = " "
		}
		put(gap)
		text = start
	}
}

// starts compares as a tokenizer's normalizer might.
func (o TurnPrefixes) starts(line []byte) bool {
	return slices.ContainsFunc(o.Lines, func(opener string) bool {
		start := line[:min(len(line), utf8.UTFMax*len(opener))]
		return bytes.HasPrefix(norm.NFKC.Bytes(start), []byte(norm.NFKC.String(opener)))
	})
}

var markerPattern = regexp.MustCompile(markerStart + `\d{7}`)

// findOpeners looks at what the template writes between messages.
func (t *Template) findOpeners() (o TurnPrefixes) {
	eos, _ := t.defaults["eos_token"].(string)
	for _, text := range t.sample() {
		for _, between := range markerPattern.Split(text, -1)[1:] {
			if _, rest, ok := strings.Cut(between, eos+"\n"); ok && eos != "" { // Zephyr's ends a turn, and text opens the next
				between = "\n" + rest
			}
			if ids, err := t.tokenizer.ControlIDs(tokenizer.Part{Text: between}); err != nil || len(ids) > 0 {
				continue
			}
			closer, rest, _ := strings.Cut(between, "\n")
			if line, _, _ := strings.Cut(strings.TrimSpace(rest), "\n"); line != "" {
				o.Add(line, false)
			} else {
				o.Add(closer, true)
			}
		}
	}
	return o
}

// defuse spares a first system message, which is often example dialogue.
func (t *Template) defuse(messages []Message) []Message {
	if len(t.openers.Lines)+len(t.openers.Inline) == 0 {
		return messages
	}
	messages = slices.Clone(messages)
	for i := range messages {
		if m := &messages[i]; i > 0 || m.Role != "system" && m.Role != "developer" {
			for _, text := range []*string{&m.Content, &m.Name, &m.Reasoning} {
				*text = t.openers.Sanitize("", *text, "")
			}
		}
	}
	return messages
}
