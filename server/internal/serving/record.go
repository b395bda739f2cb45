package serving

import (
	"cmp"
	"context"
	"maps"
	"math/rand/v2"
	"reflect"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/feedback/record"
	"github.com/penstock-llm/penstock/internal/feedback/votes"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/server/internal/call"
)

// What a recorder holds for each input beside its candidates, and for each of its turns. Their texts are the request's.
const (
	lineBytes = 512
	turnBytes = 48
)

// Recording says where calls are recorded. The zero value records none.
type Recording struct {
	Writer *record.Writer
	Share  float64 // of the calls
}

// runRecorded is [Model.run] for a call whose lines are to be kept.
func (m *Model) runRecorded(ctx context.Context, r *Request, to Sink) error {
	rec := &recorder{Sink: to, inputs: r.Inputs, memory: &call.From(ctx).Reservation}
	if err := m.run(ctx, r, rec); err != nil {
		return err
	}
	_ = m.recording.Writer.AddCalls(rec.lines(m.commonLine(call.From(ctx), r))...) // it counts and logs a loss
	return nil
}

// records draws whether a call is recorded.
func (m *Model) records() bool { return !m.Classifies() && rand.Float64() < m.recording.Share }

// commonLine has what the lines of a request's inputs share.
func (m *Model) commonLine(c *call.Call, r *Request) record.Call {
	return record.Call{
		Format: record.Format, ID: c.Reply.ID, Time: time.Now().UTC(),
		Arm:   votes.Arm{Service: m.names[0], Variant: cmp.Or(c.Reply.Variant, votes.DefaultVariant), Version: c.Reply.Version},
		Route: c.Route(), Caller: c.KeyName(), User: params.Or(r.User, ""), Parameters: m.parametersOf(r),
	}
}

// parametersOf lists those that are set, and shape a reply.
func (m *Model) parametersOf(r *Request) map[string]any {
	g, _ := r.Settle(m.Defaults) // it has passed before
	if !r.CutToDefault {
		g.MaxInputTokens = r.MaxInputTokens
	}
	g.CacheSalt, g.Priority, g.Seed = nil, nil, nil // a secret; no part of a reply; a field of the line
	g.Details = IfTrue(r.ShowsScores)               // which each route asks for in its own way
	all := map[string]any{"n": r.N, "logit_bias": r.LogitBias}
	for field, value := range reflect.ValueOf(g).Fields() {
		all[field.Tag.Get("yaml")] = value.Interface()
	}
	maps.DeleteFunc(all, func(_ string, value any) bool { return reflect.ValueOf(value).IsNil() })
	return all
}

// recorder is a [Sink] that gathers each input's candidates on their way to the dialect's.
type recorder struct {
	Sink
	memory  *call.Reservation
	inputs  []Input
	replies []recorded // by input
}

type recorded struct {
	prompt     string
	candidates Candidates
	returned   int
	seed       int64
}

func (r *recorder) Begin(prompts []Prompt) {
	r.replies = make([]recorded, len(prompts))
	for i, p := range prompts {
		r.replies[i].prompt = p.Text
	}
	r.Sink.Begin(prompts)
}

// Deliver reads the events first, since a dialect may change them.
func (r *recorder) Deliver(index int, events []engine.Event) error {
	reply, kept := &r.replies[index], 0
	for _, event := range events {
		switch {
		case event.Delta != nil:
			kept += reply.add(*event.Delta)
		case event.Summary != nil:
			reply.seed = event.Summary.Seed
			kept += lineBytes + turnBytes*r.inputs[index].turns()
		}
	}
	if err := r.memory.Charge(kept); err != nil {
		return err
	}
	return r.Sink.Deliver(index, events)
}

// add gives the bytes that it keeps.
func (r *recorded) add(d engine.Delta) int {
	if d.Reward != nil {
		d.Reward = new(*d.Reward)
		if d.Reward.Input = ""; d.Reward.Vetoed { // an admin's details have its text
			d.Text = ""
		}
	}
	if !d.Rejected && d.Finish != "" && d.Finish != engine.FinishFiltered {
		r.returned++
	}
	return r.candidates.Add(&d)
}

func (r *recorder) lines(common record.Call) (lines []*record.Call) {
	for i, reply := range r.replies {
		line, in := common, r.inputs[i]
		line.Input, line.Seed, line.Returned = i, reply.seed, reply.returned
		in.describe(&line, reply.prompt)
		for _, c := range reply.candidates.List() {
			if in.Conversation != nil { // as the predict route shows it
				c.Text = strings.TrimSpace(c.GetText())
			}
			line.Candidates = append(line.Candidates, record.Candidate{
				Text: c.GetText(), FinishReason: c.GetFinishReason(), Reward: c.Reward, Rewards: c.GetRewards(), Vetoed: c.GetVetoed(),
			})
		}
		lines = append(lines, &line)
	}
	return lines
}

func (in Input) turns() int {
	switch {
	case in.Chat != nil:
		return len(in.Chat.Messages)
	case in.Conversation != nil:
		return len(in.Conversation.History)
	}
	return 0
}

// describe puts the input in a line. Token ids are known by the text that they were decoded to.
func (in Input) describe(line *record.Call, decoded string) {
	switch {
	case in.Chat != nil:
		messages, replyStart := in.Chat.split()
		line.Messages, line.ReplyStart = make([]record.Message, len(messages)), replyStart
		for i, m := range messages {
			line.Messages[i] = record.Message{Role: m.Role, Content: m.Content, Name: m.Name}
		}
	case in.Conversation != nil:
		line.Conversation = recordedConversation(in.Conversation)
	default:
		line.Text = cmp.Or(in.Text, &decoded)
	}
}

func recordedConversation(c *formatter.Conversation) *record.Conversation {
	history := make([]record.Turn, len(c.History))
	for i, turn := range c.History {
		history[i] = record.Turn{Sender: turn.Sender, Message: turn.Text}
	}
	return &record.Conversation{BotName: c.BotName, UserName: c.UserName, Memory: c.Memory, Prompt: c.Prompt, History: history}
}
