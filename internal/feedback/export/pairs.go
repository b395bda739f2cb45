package export

import (
	"errors"
	"hash/maphash"

	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/prompt"
)

// pairForm writes a line for each reply that a user preferred to another.
type pairForm struct {
	output
	style   style
	replies spool
}

var noReply = span{offset: -1}

func (f *pairForm) choice(c *record.Call, chosen int, others []int) (Reason, error) {
	if len(shownOf(c, chosen)) == 1 {
		return NoRival, nil
	}
	replies := []string{replyText(c, chosen)}
	for _, i := range others {
		replies = append(replies, replyText(c, i))
	}
	return f.prefer(c, replies)
}

// hold takes the first candidate for the call's reply.
func (f *pairForm) hold(c *record.Call, s *side) (err error) {
	s.source, s.reply = hashOf(sourceOf(c)), noReply
	if c.Returned > 0 && len(c.Candidates) > 0 && !c.Candidates[0].Vetoed {
		s.reply, err = f.replies.put(replyText(c, 0))
	}
	return err
}

func (f *pairForm) duel(c *record.Call, winner, loser *side, tie bool) (Reason, error) {
	switch {
	case tie:
		return Tie, nil
	case winner.source != loser.source:
		return OtherInput, nil
	case winner.reply == noReply || loser.reply == noReply:
		return Fallback, nil
	}
	won, errWon := f.replies.get(winner.reply)
	lost, errLost := f.replies.get(loser.reply)
	if err := errors.Join(errWon, errLost); err != nil || won == lost {
		return Equal, err
	}
	return f.prefer(c, []string{won, lost})
}

// prefer writes the first reply against each of the others.
func (f *pairForm) prefer(c *record.Call, replies []string) (Reason, error) {
	pairs, err := f.style(sourceOf(c), replies)
	switch {
	case errors.Is(err, errUnreadable):
		return Unreadable, nil
	case err != nil:
		return "", err
	case len(pairs) == 0:
		return Equal, nil
	}
	for _, p := range pairs {
		if err := f.write(p); err != nil {
			return "", err
		}
	}
	return "", nil
}

// sourceOf is what the server gave the call's reward models.
func sourceOf(c *record.Call) formatter.Source {
	if c.Text != nil {
		return formatter.Source{Text: *c.Text}
	}
	if from := c.Conversation; from != nil {
		to := &formatter.Conversation{BotName: from.BotName, UserName: from.UserName, Memory: from.Memory, Prompt: from.Prompt}
		for _, turn := range from.History {
			to.History = append(to.History, formatter.Message{Sender: turn.Sender, Text: turn.Message})
		}
		return formatter.Source{Conversation: to}
	}
	messages := make([]prompt.Message, len(c.Messages))
	for i, m := range c.Messages {
		messages[i] = prompt.Message{Role: m.Role, Content: m.Content, Name: m.Name}
	}
	return *formatter.ChatSource(messages)
}

var sourceSeed = maphash.MakeSeed()

func hashOf(s formatter.Source) uint64 {
	var h maphash.Hash
	h.SetSeed(sourceSeed)
	add := func(texts ...string) {
		for _, text := range texts {
			maphash.WriteComparable(&h, maphash.String(sourceSeed, text))
		}
	}
	if add(s.Text); s.Conversation != nil {
		c := s.Conversation
		add(c.BotName, c.UserName, c.Memory, c.Prompt)
		for _, m := range c.History {
			add(m.Sender, m.Text)
		}
	}
	return h.Sum64()
}
