package prompt

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/text/jinja"
	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// contentFormat is the form in which a template expects a message's content.
type contentFormat uint8

const (
	asString  contentFormat = iota // several parts are joined
	asSent                         // a string, or a list where several parts were sent
	asList                         // a string is a list of one part
	asOnePart                      // a list of one joined part, since the template reads only the first
)

func (f contentFormat) content(m Message) any {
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

func (t *Template) contentFormat(role string) contentFormat {
	if f, ok := t.formats[role]; ok {
		return f
	}
	return t.formats["user"]
}

// probeConversations are the roles of the sample conversations. There are several, since most templates refuse some.
var probeConversations = [][]string{
	{"user"}, {"system", "user"}, {"developer", "user"}, {"user", "assistant"}, {"system", "user", "assistant"},
	{"user", "assistant", "user"}, {"system", "user", "assistant", "user"}, {"user", "assistant", "tool"},
	{"user", "assistant", "system", "user"},
}

// probeContext allows a hundred times the work that real templates do for a sample, and keeps loading quick.
func probeContext() context.Context { return meter.WithLimit(10_000_000).Attach(context.Background()) }

// probes renders each sample conversation that has the role, skipping those that the template refuses. It yields the
// prompt and the index of the role's last message, whose parts are sentinel(2*index) and sentinel(2*index+1).
func (t *Template) probes(role string, parts int) iter.Seq2[string, int] {
	return func(yield func(string, int) bool) {
		for _, roles := range probeConversations {
			messages, index := make([]Message, len(roles)), -1
			for i := range roles {
				if messages[i] = (Message{Role: roles[i], Content: sentinel(2 * i)}); roles[i] == role {
					index = i
				}
			}
			if index < 0 {
				continue
			}
			m := &messages[index]
			m.Parts = []string{sentinel(2 * index), sentinel(2*index + 1)}[:parts]
			m.Content = JoinParts(m.Parts)
			text, err := t.Render(probeContext(), messages, RenderOptions{AddGenerationPrompt: roles[len(roles)-1] != "assistant", MaxBytes: 1 << 20})
			if err == nil && !yield(text, index) {
				return
			}
		}
	}
}

// shows reports whether a role's content, given in format f, reaches the prompt as text and not as a printed list.
func (t *Template) shows(role string, f contentFormat, parts int) bool {
	t.formats[role] = f
	defer delete(t.formats, role)
	for text, index := range t.probes(role, parts) {
		shown, first := findSentinels(text), sentinel(2*index)
		printed := strings.Contains(text, `'text': '`+first) || strings.Contains(text, `"text": "`+first)
		if shown[2*index] && shown[2*index+parts-1] && !printed {
			return true
		}
	}
	return false
}

// findContentFormats learns how each role's content must be given.
func (t *Template) findContentFormats() {
	t.formats = map[string]contentFormat{}
	for _, role := range []string{"user", "system", "assistant", "developer", "tool"} {
		switch text, list := t.shows(role, asString, 1), t.shows(role, asList, 2); {
		case text && list:
			t.formats[role] = asSent
		case text:
			t.formats[role] = asString
		case list:
			t.formats[role] = asList
		case t.shows(role, asOnePart, 1):
			t.formats[role] = asOnePart
		}
	}
	_, system := t.formats["system"]
	_, developer := t.formats["developer"]
	t.lacksDeveloper = system && !developer
}

// probe learns how the template writes a conversation, and makes control tokens in tok of those that mark turns.
func (t *Template) probe(tok *tokenizer.Tokenizer) error {
	if err := t.checkEnds(); err != nil {
		return err
	}
	t.findContentFormats()
	prompts := t.probePrompts()
	if _, shown := t.formats["user"]; !shown && len(prompts) > 0 { // a template that refuses every probe may still accept real chats
		return errors.New("leaves out the user's message")
	}
	if err := t.markControl(tok, prompts); err != nil {
		return fmt.Errorf("can't be searched for the tokenizer's added tokens: %w", err)
	}
	t.tokenizer = tok
	t.turnPrefixes = t.findTurnPrefixes()
	if err := t.turnPrefixes.check(); err != nil {
		return err
	}
	if t.turnPrefixes.count() > 0 {
		// No token separates a message from the reply, so a <think> in a message would open the reply's reasoning.
		tok.MarkControl(func(spelling string) bool { return slices.Contains(innerTags, spelling) })
	}
	t.masker = newMasker(tok)

	for text, index := range t.probes("assistant", 1) {
		_, after, _ := strings.Cut(text, sentinel(2*index))
		after, _, _ = strings.Cut(after, sentinelStart)
		if ids, err := tok.ControlIDs(probeContext(), tokenizer.Part{Text: after}); err == nil && len(ids) > 0 && !slices.Contains(t.endTokens, ids[0]) {
			t.endTokens = append(t.endTokens, ids[0])
		}
	}
	return nil
}

func (t *Template) markControl(tok *tokenizer.Tokenizer, prompts []string) error {
	written, err := tok.Spelled(context.Background(), strings.Join(prompts, "\n"))
	if err != nil {
		return err
	}
	// No probe reaches some branches, such as those for tools, so their tags are found in the source.
	inSource, err := tok.Spelled(context.Background(), t.source)
	tok.MarkControl(func(spelling string) bool {
		return (written[spelling] || inSource[spelling] && tagPattern.MatchString(spelling)) && isMarkup(spelling)
	})
	return err
}

// checkEnds refuses a template that is past a limit even for the shortest chat.
func (t *Template) checkEnds() error {
	_, err := t.Render(probeContext(), []Message{{Role: "user", Content: sentinel(0)}}, RenderOptions{AddGenerationPrompt: true})
	if _, past := errors.AsType[meter.LimitError](err); past {
		return fmt.Errorf("can't write even one short message: %w", err)
	}
	return nil
}

// lacksEOS reports whether the template writes eos_token although the model has none, so that turns would run together.
func (t *Template) lacksEOS() bool {
	const name, placeholder = "eos_token", "THE_EOS_TOKEN"
	if t.defaults[name] != nil {
		return false
	}
	t.defaults[name] = placeholder
	defer delete(t.defaults, name)
	return strings.Contains(strings.Join(t.probePrompts(), ""), placeholder)
}

// probePrompts returns the prompts of the sample conversations that the template accepts.
func (t *Template) probePrompts() (texts []string) {
	for text := range t.probes("user", 1) {
		texts = append(texts, text)
	}
	return texts
}

var tagPattern = regexp.MustCompile(`^(<.*\pL.*>|\[/?[A-Z_]+\])$`)

// isMarkup reports whether an added token could mark a turn. Words, white space, single characters and innerTags can't.
func isMarkup(spelling string) bool {
	return utf8.RuneCountInString(strings.TrimSpace(spelling)) > 1 && !slices.Contains(innerTags, spelling) &&
		strings.ContainsFunc(spelling, func(r rune) bool { return unicode.IsPunct(r) || unicode.IsSymbol(r) })
}
