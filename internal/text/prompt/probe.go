package prompt

import (
	"errors"
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/jinja"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// form is how a template takes a message's content.
type form uint8

const (
	asString  form = iota // several parts are joined
	asSent                // a string, or a list where several parts were sent
	asList                // a string is a list of one part
	asOnePart             // it reads only a list's first part
)

func (f form) content(m Message) any {
	if f == asString {
		return m.Content
	}
	texts := m.parts()
	switch {
	case f == asSent && len(texts) == 1:
		return m.Content
	case f == asOnePart:
		texts = []string{m.Content}
	}
	parts := make([]any, len(texts))
	for i, text := range texts {
		parts[i] = jinja.Object{{Name: "type", Value: "text"}, {Name: "text", Value: text}}
	}
	return parts
}

func (t *Template) form(role string) form {
	if f, ok := t.forms[role]; ok {
		return f
	}
	return t.forms["user"]
}

// probeConversations are several because many templates refuse some of them.
var probeConversations = [][]string{
	{"user"}, {"system", "user"}, {"developer", "user"}, {"user", "assistant"}, {"system", "user", "assistant"},
	{"user", "assistant", "user"}, {"system", "user", "assistant", "user"}, {"user", "assistant", "tool"},
	{"user", "assistant", "system", "user"},
}

// probes renders each conversation that has the role and isn't refused. It yields the prompt and the
// index of the role's last message, whose parts are marker(2*index) and so on.
func (t *Template) probes(role string, parts int) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for _, roles := range probeConversations {
			messages, index := make([]Message, len(roles)), -1
			for i := range roles {
				if messages[i] = (Message{Role: roles[i], Content: marker(2 * i)}); roles[i] == role {
					index = i
				}
			}
			if index < 0 {
				continue
			}
			m := &messages[index]
			m.Parts = []string{marker(2 * index), marker(2*index + 1)}[:parts]
			m.Content = JoinParts(m.Parts)
			text, err := t.Render(messages, RenderOptions{AddGenerationPrompt: roles[len(roles)-1] != "assistant", MaxBytes: 1 << 20})
			if err == nil && !yield(text, index) {
				return
			}
		}
	}
}

// shows tells whether the role's text reaches the prompt, as text and not as a printed list.
func (t *Template) shows(role string, f form, parts int) bool {
	t.forms[role] = f
	defer delete(t.forms, role)
	for text, index := range t.probes(role, parts) {
		shown, first := shownMarkers(text), marker(2*index)
		printed := strings.Contains(text, `'text': '`+first) || strings.Contains(text, `"text": "`+first)
		if shown[2*index] && shown[2*index+parts-1] && !printed {
			return true
		}
	}
	return false
}

// findForms learns how each role's content must be given.
func (t *Template) findForms() {
	t.forms = map[string]form{}
	for _, role := range []string{"user", "system", "assistant", "developer", "tool"} {
		switch text, list := t.shows(role, asString, 1), t.shows(role, asList, 2); {
		case text && list:
			t.forms[role] = asSent
		case text:
			t.forms[role] = asString
		case list:
			t.forms[role] = asList
		case t.shows(role, asOnePart, 1):
			t.forms[role] = asOnePart
		}
	}
	_, system := t.forms["system"]
	_, developer := t.forms["developer"]
	t.lacksDeveloper = system && !developer
}

// fit probes the template, and tells the tokenizer which of its tokens mark turns.
func (t *Template) fit(tok *tokenizer.Tokenizer) error {
	t.findForms()
	sample := t.sample()
	if _, shown := t.forms["user"]; !shown && len(sample) > 0 { // one that refuses every probe will tell each caller why
		return errors.New("leaves out the user's message")
	}
	all := strings.Join(sample, "\n")
	tok.MarkControl(func(spelling string) bool {
		// No probe reaches some branches, such as those for tools, so their tags are found in the source.
		return isMarkup(spelling) && (strings.Contains(all, spelling) || tagPattern.MatchString(spelling) && strings.Contains(t.source, spelling))
	})
	t.tokenizer = tok
	if t.openers = t.findOpeners(); len(t.openers.Lines)+len(t.openers.Inline) > 0 {
		// No token then parts a message from the reply, whose reasoning a message's tag would open or close.
		tok.MarkControl(func(spelling string) bool { return slices.Contains(innerTags, spelling) })
	}
	t.masker = newMasker(tok)

	for text, index := range t.probes("assistant", 1) {
		_, after, _ := strings.Cut(text, marker(2*index))
		after, _, _ = strings.Cut(after, markerStart)
		if ids, err := tok.ControlIDs(tokenizer.Part{Text: after}); err == nil && len(ids) > 0 && !slices.Contains(t.endTokens, ids[0]) {
			t.endTokens = append(t.endTokens, ids[0])
		}
	}
	return nil
}

// lacksEOS tells whether the template writes eos_token and has none, so that turns would run together.
func (t *Template) lacksEOS() bool {
	const name, standIn = "eos_token", "THE_EOS_TOKEN"
	if t.defaults[name] != nil {
		return false
	}
	t.defaults[name] = standIn
	defer delete(t.defaults, name)
	return strings.Contains(strings.Join(t.sample(), ""), standIn)
}

// sample is the prompts of all the probes that the template accepts.
func (t *Template) sample() (texts []string) {
	for text := range t.probes("user", 1) {
		texts = append(texts, text)
	}
	return texts
}

var tagPattern = regexp.MustCompile(`^(<.*\pL.*>|\[/?[A-Z_]+\])$`)

// isMarkup is false of the added tokens that templates have as ordinary text: words, white space,
// single characters, and the tags that a model writes within its turn.
func isMarkup(spelling string) bool {
	return utf8.RuneCountInString(strings.TrimSpace(spelling)) > 1 && !slices.Contains(innerTags, spelling) &&
		strings.ContainsFunc(spelling, func(r rune) bool { return unicode.IsPunct(r) || unicode.IsSymbol(r) })
}
