package oip

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// The outputs that grow with a choice's tokens.
const (
	logprobsOutput = "logprobs"
	tokenIDsOutput = "token_ids"
)

// modelOutput is one of a model's outputs.
type modelOutput struct {
	tensorSpec
	// byDefault says whether a request that names no outputs gets it.
	byDefault bool
	data      func(*sink) elements
}

// outputsOf lists a model's outputs. The request decides only which of them are given by default.
func outputsOf(m *serving.Model, request *serving.Request) []modelOutput {
	spec := func(name, datatype string) tensorSpec { return tensorSpec{name, datatype, shape{varies}} }
	inputTokens := modelOutput{spec("num_input_tokens", typeUint32), wire.IsTrue(request.ReturnNumInputTokens), func(r *sink) (data elements) {
		for _, count := range r.promptTokens {
			data = append(data, uint32(count))
		}
		return data
	}}
	if m.Classifies() {
		logits := modelOutput{tensorSpec{"logits", typeFP32, shape{varies, int64(len(m.Info.Labels.Names))}}, m.Label == nil, allLogits}
		if m.Label == nil {
			return []modelOutput{logits, inputTokens}
		}
		score := func(c *choice) any { return float32(m.Info.Labels.Values(c.logits)[*m.Label]) }
		return []modelOutput{{spec("score", typeFP32), true, eachChoice(score)}, logits, inputTokens}
	}
	return append([]modelOutput{
		{spec("text_output", typeBytes), true, eachChoice(func(c *choice) any { return c.text })},
		// Triton's backend prints Python's None for a choice that goes on.
		{spec("finish_reason", typeBytes), wire.IsTrue(request.ReturnFinishReason) || m.Blend.Vetoes(), eachChoice(func(c *choice) any { return cmp.Or(string(c.finish), "None") })},
		{spec("cumulative_logprob", typeFP32), wire.IsTrue(request.ReturnCumulativeLogprob), eachChoice(func(c *choice) any { return float32(c.logprob) })},
		{spec(logprobsOutput, typeBytes), wire.IsTrue(request.ReturnLogprobs), func(r *sink) elements { return eachChoice(r.tritonLogprobs)(r) }},
		inputTokens,
		{spec("num_output_tokens", typeUint32), wire.IsTrue(request.ReturnNumOutputTokens), eachChoice(func(c *choice) any { return uint32(c.count) })},
		// Each is a JSON list, because choices differ in length and a tensor's rows can't.
		{spec(tokenIDsOutput, typeBytes), wire.IsTrue(request.ReturnTokenIDs), eachChoice(func(c *choice) any { return string(wire.AppendIDs(nil, c.tokens)) })},
	}, rankingOutputs(m, request)...)
}

// selectOutputs gives those named, in that order, or with no names the default ones.
func selectOutputs(all []modelOutput, names []string) (selected []modelOutput, err error) {
	if len(names) == 0 {
		return slices.DeleteFunc(all, func(o modelOutput) bool { return !o.byDefault }), nil
	}
	for i, name := range names {
		index := slices.IndexFunc(all, func(o modelOutput) bool { return o.Name == name })
		switch {
		case index < 0:
			return nil, wire.Invalid("outputs", "has %.80q, which is not an output; the model's metadata lists them", name)
		case slices.Contains(names[:i], name):
			return nil, wire.Invalid("outputs", "has %q twice", name)
		}
		selected = append(selected, all[index])
	}
	return selected, nil
}

func eachChoice(value func(*choice) any) func(*sink) elements {
	return func(r *sink) elements {
		data := make(elements, len(r.choices))
		for i := range yielding(r.ctx, r.choices) {
			data[i] = value(&r.choices[i])
		}
		return data
	}
}

func allLogits(r *sink) (data elements) {
	for _, c := range r.choices {
		for _, logit := range c.logits {
			data = append(data, logit)
		}
	}
	return data
}

// tritonLogprobs is a JSON list with an object for each token: by id, the token itself and then
// its alternatives. Only those among the alternatives have a known rank.
func (s *sink) tritonLogprobs(c *choice) any {
	t := s.model.Engine.Tokenizer()
	type entry struct {
		Logprob float32 `json:"logprob"`
		Rank    *int    `json:"rank"`
		Text    string  `json:"decoded_token"`
	}
	describe := func(c kernels.Candidate, rank *int) wire.Member[entry] {
		return wire.Member[entry]{strconv.Itoa(int(c.Token)), entry{c.Logprob, rank, serving.TokenName(t.Piece(c.Token))}}
	}
	text := []byte{'['}
	for i, token := range yielding(s.ctx, c.tokens) {
		entries := wire.Object[entry]{describe(token.Candidate, nil)}
		for place, alternative := range token.TopLogprobs {
			if alternative.Token == token.Token {
				entries[0].Value.Rank = new(place + 1)
			} else {
				entries = append(entries, describe(alternative, new(place+1)))
			}
		}
		if i > 0 {
			text = append(text, ',')
		}
		text, _ = wire.AppendJSON(text, entries) // only a non-finite logprob could fail, and the engine delivers none
	}
	return string(append(text, ']'))
}
