package reward

import (
	"context"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// defuse puts a space after the bracket that opens what may be a special token, which /classify would take for one.
func defuse(text string) string {
	var out strings.Builder
	done := 0
	for i := range len(text) {
		if (text[i] == '<' || text[i] == '[') && startsWithToken(text[i:]) {
			out.WriteString(text[done : i+1])
			out.WriteByte(' ')
			done = i + 1
		}
	}
	if done == 0 {
		return text
	}
	return out.String() + text[done:]
}

// startsWithToken knows the usual shapes: a word in angle brackets, as in </s> and <|im_end|>, and capitals in square
// ones, as in [SEP] and [/INST].
func startsWithToken(text string) bool {
	if rest, angled := strings.CutPrefix(text, "<"); angled {
		end := strings.IndexAny(rest, "<> \t\r\n")
		return end > 0 && rest[end] == '>'
	}
	end := strings.IndexFunc(text[1:], func(r rune) bool { return (r < 'A' || r > 'Z') && r != '_' && r != '/' })
	return end > 1 && text[1+end] == ']'
}

// defused returns a copy of r in which users' text is defused. As on every route, raw text may spell special tokens.
func defused(ctx context.Context, r frontend.ScoreRequest) (frontend.ScoreRequest, error) {
	var texts []*string
	r.Candidates = slices.Clone(r.Candidates)
	for i := range r.Candidates {
		texts = append(texts, &r.Candidates[i])
	}
	if r.Source.Conversation != nil {
		c := *r.Source.Conversation
		c.History, r.Source = slices.Clone(c.History), formatter.Source{Conversation: &c}
		texts = append(texts, &c.BotName, &c.UserName, &c.Memory, &c.Prompt)
		for i := range c.History {
			texts = append(texts, &c.History[i].Sender, &c.History[i].Text)
		}
	}
	for _, text := range texts {
		if err := work.Yield(ctx); err != nil {
			return r, err
		}
		if changed := defuse(*text); len(changed) != len(*text) {
			if err := engine.Hold(ctx, len(changed)); err != nil {
				return r, err
			}
			*text = changed
		}
	}
	return r, nil
}
