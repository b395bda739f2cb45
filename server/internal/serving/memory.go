package serving

import (
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// What a request holds until its call ends. The engine charges for what it builds once the request runs.
const (
	// inputBytes is an input's job, mailbox and relay, and its part of the reply.
	inputBytes = 6 << 10
	// choiceBytes is a choice or a candidate in a sink.
	choiceBytes = 384
	// idBytes is a token of a prompt, with the slack of a slice that grows.
	idBytes = 5
	// entryBytes is about the least that a token, or one of its alternatives, takes in a reply.
	entryBytes = 32
	// textBytes is about the text of a token.
	textBytes = 4
	// labelBytes is one of a classifier's logits and values in a reply.
	labelBytes = 96
)

// reserve charges a call for a request that is about to be queued, unless its reply could never fit.
func (m *Model) reserve(memory *call.Reservation, r *Request, prompts []Prompt, validated []*engine.Validated) error {
	held, numbers := engine.MatcherBytes(r.StoppingWords), 0
	for i, p := range prompts {
		held += m.heldFor(r, r.Inputs[i], p)
		numbers += len(r.Inputs[i].IDs)
		r.Inputs[i].IDs = nil
	}
	memory.DropBody(numbers * wire.NumberBytes)
	if err := memory.Expect(int64(held) + m.replyBytes(r, prompts, validated)); err != nil {
		return err
	}
	return memory.Admit(held)
}

func (m *Model) heldFor(r *Request, in Input, p Prompt) int {
	bytes := inputBytes + idBytes*len(p.IDs)
	if in.Text == nil || in.TextPair != nil { // otherwise it is the body's
		bytes += len(p.Text)
	}
	for _, candidate := range p.Candidates {
		bytes += choiceBytes + idBytes*len(candidate.IDs) + len(candidate.Text)
	}
	if m.Classifies() {
		return bytes + labelBytes*len(m.Info.Labels.Names)*max(1, len(p.Candidates))
	}
	if r.PromptLogprobs {
		bytes += len(p.IDs) * engine.TokenBytes(r.topLogprobs())
	}
	return bytes + r.ChoicesPerPrompt()*(choiceBytes+r.echoBytes(in, p))
}

// replyBytes counts what every choice repeats, and the tokens that several choices ask to have kept until
// all have ended. A lone choice's limit is often the whole context, which it rarely fills.
func (m *Model) replyBytes(r *Request, prompts []Prompt, validated []*engine.Validated) (bytes int64) {
	if m.Classifies() {
		return 0
	}
	entries, perToken := entryBytes*(1+r.topLogprobs()), textBytes
	if r.KeptTokenBytes > 0 {
		perToken += max(entries, r.KeptTokenBytes)
	}
	n := int64(r.ChoicesPerPrompt())
	for i, p := range prompts {
		bytes += n * int64(r.echoBytes(r.Inputs[i], p))
		if r.PromptLogprobs {
			bytes += n * int64(len(p.IDs)) * int64(entries)
		}
		if v := validated[i]; r.MaxOutputTokens != nil && !wire.IsTrue(r.Stream) && len(prompts)*v.Branches > 1 {
			bytes += int64(v.Branches) * int64(v.MaxTokens) * int64(perToken)
		}
	}
	return bytes
}

// echoBytes is one copy of an input in a reply, escaped as JSON.
func (r *Request) echoBytes(in Input, p Prompt) int {
	if !wire.IsTrue(r.Echo) {
		return 0
	}
	return len(wire.AppendString(nil, params.Or(in.Text, p.Text)))
}

func (r *Request) topLogprobs() int { return int(params.Or(r.TopLogprobs, 0)) }
