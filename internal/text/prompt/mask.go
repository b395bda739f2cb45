package prompt

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// renderApart tells the template's control tokens from users' spellings of them.
//
// A template trims, cuts and joins texts, so it is no use to look for whole spellings in them.
// Instead the conversation is rendered again, with a stand-in for each of the users' characters that
// could start or end a control token. Whatever tokens that prompt has are the template's own.
func (t *Template) renderApart(messages []Message, o RenderOptions) ([]tokenizer.Part, error) {
	text, err := t.Render(messages, o)
	if errors.Is(err, ErrTooLong) {
		return nil, err
	}
	whole := []tokenizer.Part{{Text: text}}
	messages, inMessages := t.masker.messages(messages)
	variables, inVariables := t.masker.variables(o.Variables)
	if !inMessages && !inVariables {
		return whole, err
	}
	o.Variables, o.MaxBytes = variables, o.MaxBytes*utf8.UTFMax
	masked, maskedErr := t.Render(messages, o)
	if maskedErr != nil {
		return nil, maskedErr
	}
	parts, restored := t.masker.unmask(masked)
	if err != nil || restored == text {
		return parts, nil //nolint:nilerr // some templates refuse a spelling, which is now harmless
	}
	// The template treats stand-ins differently. Its first text is right, unless that has other tokens.
	own, err := t.tokenizer.ControlIDs(parts...)
	if err != nil {
		return nil, err
	}
	all, err := t.tokenizer.ControlIDs(whole...)
	if slices.Equal(own, all) {
		return whole, err
	}
	return parts, err
}

// Stand-ins are from Unicode's last plane, which is for private use. A character of the first plane
// moves there, and any other follows escape.
const (
	escape    = 0x100000
	planeSize = 0x10000
)

// innerTags mark no turn. They are part of the assistant's text, where templates may look for them.
var innerTags = []string{"<think>", "</think>", "<tool_call>", "</tool_call>"}

// masker hides from the tokenizer whatever in a text could be part of a control token.
type masker struct {
	ascii     [utf8.RuneSelf]bool // edges of control tokens
	others    map[rune]bool
	spellings string // of all control tokens, in lower case
	longest   int
	spared    []string
}

func newMasker(t *tokenizer.Tokenizer) masker {
	k := masker{others: map[rune]bool{}}
	for _, r := range t.ControlEdges() {
		if r < utf8.RuneSelf {
			k.ascii[r] = true
		} else {
			k.others[r] = true
		}
	}
	spellings := t.ControlSpellings()
	k.spellings = strings.ToLower(strings.Join(spellings, "\n"))
	for _, spelling := range spellings {
		k.longest = max(k.longest, len(spelling))
	}
	k.spared = slices.DeleteFunc(slices.Clone(innerTags), func(tag string) bool { return strings.Contains(k.spellings, tag) })
	return k
}

func (k *masker) hides(r rune) bool {
	if r < utf8.RuneSelf {
		return k.ascii[r]
	}
	return r >= escape || k.others[r]
}

func (k *masker) mask(text string) string {
	var masked []byte
	done := 0
	for at, r := range text {
		if !k.hides(r) || at < done {
			continue
		}
		masked = append(masked, text[done:at]...)
		if i := slices.IndexFunc(k.spared, func(tag string) bool { return strings.HasPrefix(text[at:], tag) }); i >= 0 {
			masked, done = append(masked, k.spared[i]...), at+len(k.spared[i])
			continue
		}
		_, size := utf8.DecodeRuneInString(text[at:])
		masked, done = appendStandIn(masked, r), at+size
	}
	if done == 0 {
		return text
	}
	return string(masked) + text[done:]
}

func appendStandIn(dst []byte, r rune) []byte {
	if r > 0 && r < planeSize {
		return utf8.AppendRune(dst, escape+r)
	}
	return utf8.AppendRune(utf8.AppendRune(dst, escape), r)
}

// field also hides a text that could be the middle of a token, as in <|{{ message.name }}|>.
func (k *masker) field(text string) string {
	inner := strings.TrimSpace(text)
	if inner == "" || len(inner) > k.longest || !strings.Contains(k.spellings, strings.ToLower(inner)) {
		return k.mask(text)
	}
	first, size := utf8.DecodeRuneInString(inner)
	at := strings.Index(text, inner)
	return text[:at] + string(appendStandIn(nil, first)) + k.mask(text[at+size:])
}

func (k *masker) messages(messages []Message) (masked []Message, changed bool) {
	masked = messages
	for i, m := range messages {
		hidden := Message{Role: m.Role, Name: k.field(m.Name), Reasoning: k.field(m.Reasoning), ToolCallID: k.field(m.ToolCallID)}
		for _, part := range m.parts() {
			hidden.Parts = append(hidden.Parts, k.field(part))
		}
		hidden.Content = JoinParts(hidden.Parts)
		if hidden.Content == m.Content && hidden.Name == m.Name && hidden.Reasoning == m.Reasoning && hidden.ToolCallID == m.ToolCallID {
			continue
		}
		if !changed {
			masked, changed = slices.Clone(messages), true
		}
		masked[i] = hidden
	}
	return masked, changed
}

func (k *masker) variables(variables map[string]jsontext.Value) (masked map[string]jsontext.Value, changed bool) {
	masked = maps.Clone(variables)
	for name, value := range variables {
		var buffer bytes.Buffer
		in := jsontext.NewDecoder(bytes.NewReader(value), jsontext.AllowInvalidUTF8(true))
		out := jsontext.NewEncoder(&buffer)
		for token, err := in.ReadToken(); err == nil; token, err = in.ReadToken() {
			if token.Kind() == jsontext.KindString {
				hidden := k.mask(token.String())
				token, changed = jsontext.String(hidden), changed || hidden != token.String()
			}
			if out.WriteToken(token) != nil {
				break // rendering reports what is not JSON
			}
		}
		masked[name] = buffer.Bytes()
	}
	return masked, changed
}

// unmask puts the characters back, in parts that are Plain. Such a part goes on to the next stand-in
// unless a token of the template's could lie between them.
func (k *masker) unmask(masked string) (parts []tokenizer.Part, text string) {
	var restored strings.Builder
	restored.Grow(len(masked))
	var borders []int // where each Plain part starts and ends
	open, escaped := false, false
	for _, r := range masked {
		switch {
		case r == escape && !escaped:
			escaped = true
		case r < escape && !escaped:
			open = open && !k.hides(r)
			restored.WriteRune(r)
		default:
			if !escaped {
				r -= escape
			}
			if !open {
				borders = append(borders, restored.Len(), 0)
			}
			restored.WriteRune(r)
			borders[len(borders)-1], open, escaped = restored.Len(), true, false
		}
	}
	text = restored.String()
	start := 0
	for i, end := range append(borders, len(text)) {
		parts, start = append(parts, tokenizer.Part{Text: text[start:end], Plain: i%2 == 1}), end
	}
	return parts, text
}
