package prompt

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// TurnPrefixes are the plain texts that open a turn, in a format that has no control token for that.
type TurnPrefixes struct {
	Lines  []string // those that count at the start of a line, such as "Ada:"
	Inline []string // those that count anywhere, such as "[INST]"
}

// IsLineBreak reports whether r ends a line.
func IsLineBreak(r rune) bool {
	return '\n' <= r && r <= '\r' || r == '\u0085' || r == '\u2028' || r == '\u2029'
}

// Add adds a prefix, trimmed. It ignores an inline prefix so short that it would often match ordinary text.
func (p *TurnPrefixes) Add(text string, inline bool) {
	list, least := &p.Lines, 1
	if inline {
		list, least = &p.Inline, 3
	}
	if text = strings.TrimRight(strings.TrimLeftFunc(text, unicode.IsSpace), " \t"); len(text) >= least && !slices.Contains(*list, text) {
		*list = append(*list, text)
	}
}

func (p TurnPrefixes) count() int { return len(p.Lines) + len(p.Inline) }

// StopWords end a reply where it would open a turn.
func (p TurnPrefixes) StopWords() []string {
	words := slices.Clone(p.Inline)
	for _, line := range p.Lines {
		words = append(words, "\n"+line)
	}
	return words
}

// Sanitize makes the smallest change to a message that keeps it from opening a turn. before and after are what the
// template writes around the message. The result is void once m has an error.
func (p TurnPrefixes) Sanitize(m *meter.Meter, before, text, after string) string {
	text = BreakUp(m, text, p.Inline)
	if len(p.Lines) == 0 {
		return text
	}
	if strings.ContainsFunc(text, metered(m, IsLineBreak)) {
		text = p.joinLines(m, text, after)
	}
	if (before == "" || strings.HasSuffix(before, "\n")) && p.starts(m, []byte(text+after)) {
		return " " + text // the line break is the template's, so it can't be removed
	}
	return text
}

// metered charges for each character that is tested.
func metered(m *meter.Meter, is func(rune) bool) func(rune) bool {
	return func(r rune) bool { return m.Spend(characterSteps) == nil && is(r) }
}

// BreakUp puts a space inside each occurrence of a prefix in text: "[INST]" becomes "[INST ]".
func BreakUp(m *meter.Meter, text string, prefixes []string) string {
	for _, prefix := range prefixes {
		if m.Spend(substituteSteps+len(text)*characterSteps/2) != nil {
			break
		}
		_, size := utf8.DecodeLastRuneInString(prefix)
		text = strings.ReplaceAll(text, prefix, prefix[:len(prefix)-size]+" "+prefix[len(prefix)-size:])
	}
	return text
}

// joinLines joins each line that would open a turn to the line before it. It works backwards, because two joined lines
// may open a turn where neither did alone.
func (p TurnPrefixes) joinLines(m *meter.Meter, text, after string) string {
	buffer := []byte(text + after)
	done := len(text) // buffer[done:] is finished; text shrinks to what is left to do
	isBreak, isSpace := metered(m, IsLineBreak), metered(m, unicode.IsSpace)
	put := func(s string) { done -= copy(buffer[done-len(s):], s) }
	for {
		at := strings.LastIndexFunc(text, isBreak)
		if m.Spend(substituteSteps) != nil || at < 0 {
			put(text)
			return string(buffer[done : len(buffer)-len(after)])
		}
		start, line := strings.TrimRightFunc(text[:at], isSpace), strings.TrimLeftFunc(text[at:], isSpace)
		gap := text[len(start) : len(text)-len(line)]
		if put(line); p.starts(m, buffer[done:]) {
			gap = " "
		}
		put(gap)
		text = start
	}
}

// starts reports whether line starts with a prefix. It compares in NFKC, since the tokenizer may normalize the text.
func (p TurnPrefixes) starts(m *meter.Meter, line []byte) bool {
	return slices.ContainsFunc(p.Lines, func(prefix string) bool {
		const normalizeSteps = 30 // for each byte
		if len(line) == 0 || line[0] != prefix[0] && max(line[0], prefix[0]) < utf8.RuneSelf {
			return false
		}
		start := line[:min(len(line), utf8.UTFMax*len(prefix))]
		return m.Spend((len(start)+len(prefix))*normalizeSteps) == nil && bytes.HasPrefix(norm.NFKC.Bytes(start), []byte(norm.NFKC.String(prefix)))
	})
}

// A template's turn prefixes are bounded, because every message and every generated token is compared with them.
const (
	maxTurnPrefixes    = 32
	maxTurnPrefixBytes = 1024
)

func (p TurnPrefixes) check() error {
	if p.count() > maxTurnPrefixes || slices.ContainsFunc(slices.Concat(p.Lines, p.Inline), func(s string) bool { return len(s) > maxTurnPrefixBytes }) {
		return fmt.Errorf("opens turns with more than the limit of %d texts, of %d bytes each", maxTurnPrefixes, maxTurnPrefixBytes)
	}
	return nil
}

var sentinelPattern = regexp.MustCompile(sentinelStart + `\d{7}`)

// findTurnPrefixes collects the texts that the template writes between messages, where they hold no control token.
func (t *Template) findTurnPrefixes() (p TurnPrefixes) {
	ctx := probeContext()
	eos, _ := t.defaults["eos_token"].(string)
	for _, text := range t.probePrompts() {
		for _, between := range sentinelPattern.Split(text, -1)[1:] {
			if p.count() > maxTurnPrefixes {
				return p
			}
			if _, rest, ok := strings.Cut(between, eos+"\n"); ok && eos != "" { // as in Zephyr, EOS ends a turn and plain text opens the next
				between = "\n" + rest
			}
			if ids, err := t.tokenizer.ControlIDs(ctx, tokenizer.Part{Text: between}); err != nil || len(ids) > 0 {
				continue
			}
			closer, rest, _ := strings.Cut(between, "\n")
			if line, _, _ := strings.Cut(strings.TrimSpace(rest), "\n"); line != "" {
				p.Add(line, false)
			} else {
				p.Add(closer, true)
			}
		}
	}
	return p
}

// sanitize sanitizes every message except a first system message, which often holds example dialogue.
func (t *Template) sanitize(cost *meter.Meter, messages []Message) []Message {
	if t.turnPrefixes.count() == 0 {
		return messages
	}
	messages = slices.Clone(messages)
	for i := range messages {
		if m := &messages[i]; i > 0 || !m.IsSystem() {
			for _, text := range []*string{&m.Content, &m.Name, &m.Reasoning} {
				*text = t.turnPrefixes.Sanitize(cost, "", *text, "")
			}
		}
	}
	return messages
}
