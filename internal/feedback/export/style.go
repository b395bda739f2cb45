package export

import (
	"context"
	"errors"

	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// pair is a line of TRL's preference data. Its fields are all strings, or all lists of messages.
type pair struct {
	Prompt   any `json:"prompt"`
	Chosen   any `json:"chosen"`
	Rejected any `json:"rejected"`
}

type message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// style pairs the first reply with each of the others. A file has one style, since a dataset's column has one type.
type style func(s formatter.Source, replies []string) ([]pair, error)

// chooseStyle gives the scorer's, if there is one. Otherwise pairs are messages, unless only raw texts have feedback.
func chooseStyle(ctx context.Context, files *record.Snapshot, x *index, scorer *Scorer, report *Report) (style, error) {
	if scorer != nil {
		return scorer.style(ctx, report), nil
	}
	errChat := errors.New("a chat has feedback")
	_, err := files.Calls(ctx, x.has, func(c *record.Call) error {
		if c.Text == nil {
			return errChat
		}
		return nil
	})
	if errors.Is(err, errChat) {
		return report.conversational, nil
	}
	return plain, err
}

func plain(s formatter.Source, replies []string) (pairs []pair, _ error) {
	for _, rejected := range replies[1:] {
		pairs = append(pairs, pair{s.Text, replies[0], rejected})
	}
	return pairs, nil
}

// conversational gives the messages that a reward model's chat template gets from a server. It counts the raw texts,
// which a server gives no template.
func (r *Report) conversational(s formatter.Source, replies []string) (pairs []pair, _ error) {
	var prompt []message
	if s.Conversation == nil {
		prompt = []message{{formatter.RoleUser, s.Text}}
		r.TextsAsChats += len(replies) - 1
	} else {
		for _, m := range s.Conversation.Messages() {
			prompt = append(prompt, message{m.Role, m.Content})
		}
	}
	for _, rejected := range replies[1:] {
		pairs = append(pairs, pair{prompt, []message{{formatter.RoleBot, replies[0]}}, []message{{formatter.RoleBot, rejected}}})
	}
	return pairs, nil
}
