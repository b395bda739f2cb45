package prompt

import (
	"bytes"
	"context"
	"encoding/json/jsontext"
	"errors"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// renderMasked renders messages into parts, in which only the template's own text can spell a control token.
//
// A template trims, cuts and joins texts, so a spelling can be assembled from several messages, and searching each
// message would miss it. Instead the conversation is rendered a second time, masked: each character of users' text that
// could start or end a control token is replaced by a substitute. Any control token in that prompt is the template's.
func (t *Template) renderMasked(ctx context.Context, m *meter.Meter, messages []Message, o RenderOptions) ([]tokenizer.Part, error) {
	text, err := t.Render(ctx, messages, o)
	if errors.Is(err, ErrTooLong) || m.Err() != nil {
		return nil, err
	}
	whole := []tokenizer.Part{{Text: text}}
	messages, inMessages := t.masker.messages(m, messages)
	variables, inVariables := t.masker.variables(m, o.Variables)
	if m.Err() != nil {
		return nil, m.Err()
	}
	if !inMessages && !inVariables {
		return whole, err
	}
	o.Variables, o.MaxBytes = variables, o.MaxBytes*utf8.UTFMax
	masked, maskedErr := t.Render(ctx, messages, o)
	if maskedErr != nil {
		return nil, maskedErr
	}
	parts, restored := t.masker.unmask(m, masked)
	if m.Err() != nil {
		return nil, m.Err()
	}
	if err != nil || restored == text {
		return parts, nil //nolint:nilerr // some templates refuse a control token's spelling, which masking makes harmless
	}
	// Masking changed what the template wrote. Prefer the unmasked text, if it has the same control tokens.
	own, err := t.tokenizer.ControlIDs(ctx, parts...)
	if err != nil {
		return nil, err
	}
	all, err := t.tokenizer.ControlIDs(ctx, whole...)
	if slices.Equal(own, all) {
		return whole, err
	}
	return parts, err
}

// Substitutes come from Unicode's last plane, which is for private use. A character r of the first plane becomes
// escape+r, and any other becomes escape followed by r.
const (
	escape    = 0x100000
	planeSize = 0x10000
)

// The prices of the guards, in a [meter.Meter]'s steps. Their results are void once the meter has an error.
const (
	characterSteps  = 6
	substituteSteps = 100
	partSteps       = 1000 // which bounds the memory of the parts
)

// innerTags appear inside the assistant's text and mark no turn. Templates search messages for them, so they are not
// masked unless they are control tokens.
var innerTags = []string{"<think>", "</think>", "<tool_call>", "</tool_call>"}

// masker replaces the characters that could be part of a control token with substitutes, and restores them afterwards.
type masker struct {
	ascii     [utf8.RuneSelf]bool // the characters that can start or end a control token
	others    map[rune]bool       // likewise, beyond ASCII
	spellings string              // of all control tokens, in lower case
	longest   int                 // the bytes of the longest spelling
	unmasked  []string            // the innerTags that are not control tokens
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
	k.unmasked = slices.DeleteFunc(slices.Clone(innerTags), func(tag string) bool { return strings.Contains(k.spellings, tag) })
	return k
}

func (k *masker) hides(r rune) bool {
	if r < utf8.RuneSelf {
		return k.ascii[r]
	}
	return r >= escape || k.others[r]
}

func (k *masker) mask(m *meter.Meter, text string) string {
	var masked []byte
	done := 0
	for at, r := range text {
		if m.Spend(characterSteps) != nil {
			break
		}
		if !k.hides(r) || at < done || m.Spend(substituteSteps) != nil {
			continue
		}
		masked = append(masked, text[done:at]...)
		if i := slices.IndexFunc(k.unmasked, func(tag string) bool { return strings.HasPrefix(text[at:], tag) }); i >= 0 {
			masked, done = append(masked, k.unmasked[i]...), at+len(k.unmasked[i])
			continue
		}
		_, size := utf8.DecodeRuneInString(text[at:])
		masked, done = appendSubstitute(masked, r), at+size
	}
	if done == 0 {
		return text
	}
	return string(masked) + text[done:]
}

func appendSubstitute(dst []byte, r rune) []byte {
	if r > 0 && r < planeSize {
		return utf8.AppendRune(dst, escape+r)
	}
	return utf8.AppendRune(utf8.AppendRune(dst, escape), r)
}

// field is mask, but it also breaks a text that could be the middle of a token, as in <|{{ message.name }}|>.
func (k *masker) field(m *meter.Meter, text string) string {
	inner := strings.TrimSpace(text)
	if inner == "" || len(inner) > k.longest || m.Spend(len(k.spellings)/4) != nil || !strings.Contains(k.spellings, strings.ToLower(inner)) {
		return k.mask(m, text)
	}
	first, size := utf8.DecodeRuneInString(inner)
	at := strings.Index(text, inner)
	return text[:at] + string(appendSubstitute(nil, first)) + k.mask(m, text[at+size:])
}

func (k *masker) messages(cost *meter.Meter, messages []Message) (masked []Message, changed bool) {
	masked = messages
	for i, m := range messages {
		hidden := Message{Role: m.Role, Name: k.field(cost, m.Name), Reasoning: k.field(cost, m.Reasoning), ToolCallID: k.field(cost, m.ToolCallID)}
		for _, part := range m.parts() {
			hidden.Parts = append(hidden.Parts, k.field(cost, part))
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

func (k *masker) variables(m *meter.Meter, variables map[string]jsontext.Value) (masked map[string]jsontext.Value, changed bool) {
	masked = maps.Clone(variables)
	for name, value := range variables {
		var buffer bytes.Buffer
		in := jsontext.NewDecoder(bytes.NewReader(value), jsontext.AllowInvalidUTF8(true))
		out := jsontext.NewEncoder(&buffer)
		for token, err := in.ReadToken(); err == nil; token, err = in.ReadToken() {
			if token.Kind() == jsontext.KindString {
				hidden := k.mask(m, token.String())
				token, changed = jsontext.String(hidden), changed || hidden != token.String()
			}
			if out.WriteToken(token) != nil {
				break // rendering will report the invalid JSON
			}
		}
		masked[name] = buffer.Bytes()
	}
	return masked, changed
}

// unmask restores the characters, and puts them in plain parts. One plain part covers consecutive substitutes, unless
// the template wrote a character between them that could start or end a control token.
func (k *masker) unmask(m *meter.Meter, masked string) (parts []tokenizer.Part, text string) {
	var restored strings.Builder
	restored.Grow(len(masked))
	var borders []int // where each Plain part starts and ends
	open, escaped := false, false
	for _, r := range masked {
		switch {
		case m.Spend(2*characterSteps) != nil:
			return nil, ""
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
				_ = m.Spend(partSteps) // the next character ends the loop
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
