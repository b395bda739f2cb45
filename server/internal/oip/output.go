package oip

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// v2Output is one of a model's outputs.
type v2Output struct {
	tensorSpec
	// byDefault says whether a request that names no outputs gets it.
	byDefault bool
	data      func(*v2Reply) elements
}

// outputsOf lists a model's outputs, as a request with no settings would get them.
func outputsOf(m *serving.Model) []v2Output { return (&v2Settings{}).outputs(m) }

func (s *v2Settings) outputs(m *serving.Model) []v2Output {
	spec := func(name, datatype string) tensorSpec { return tensorSpec{name, datatype, shape{varies}} }
	inputTokens := v2Output{spec("num_input_tokens", typeUint32), wire.IsTrue(s.ReturnNumInputTokens), func(r *v2Reply) (data elements) {
		for _, count := range r.promptTokens {
			data = append(data, uint32(count))
		}
		return data
	}}
	if m.Classifies() {
		logits := v2Output{tensorSpec{"logits", typeFP32, shape{varies, int64(len(m.Info.Labels.Names))}}, m.Label == nil, allLogits}
		if m.Label == nil {
			return []v2Output{logits, inputTokens}
		}
		score := func(c *v2Choice) any { return float32(m.Info.Labels.Values(c.logits)[*m.Label]) }
		return []v2Output{{spec("score", typeFP32), true, eachChoice(score)}, logits, inputTokens}
	}
	return []v2Output{
		{spec("text_output", typeBytes), true, eachChoice(func(c *v2Choice) any { return c.text })},
		// Triton's backend prints Python's None for a choice that goes on.
		{spec("finish_reason", typeBytes), wire.IsTrue(s.ReturnFinishReason), eachChoice(func(c *v2Choice) any { return cmp.Or(string(c.finish), "None") })},
		{spec("cumulative_logprob", typeFP32), wire.IsTrue(s.ReturnCumulativeLogprob), eachChoice(func(c *v2Choice) any { return float32(c.logprob) })},
		{spec("logprobs", typeBytes), wire.IsTrue(s.ReturnLogprobs), eachChoice(func(c *v2Choice) any { return tritonLogprobs(m.Engine.Tokenizer(), c.tokens) })},
		inputTokens,
		{spec("num_output_tokens", typeUint32), wire.IsTrue(s.ReturnNumOutputTokens), eachChoice(func(c *v2Choice) any { return uint32(len(c.tokens)) })},
		// Each is a JSON list, because choices differ in length and a tensor's rows can't.
		{spec("token_ids", typeBytes), wire.IsTrue(s.ReturnTokenIDs), eachChoice(func(c *v2Choice) any { return string(wire.AppendIDs(nil, c.tokens)) })},
	}
}

// selectOutputs gives those named, in that order, or with no names the default ones.
func selectOutputs(all []v2Output, names []string) (selected []v2Output, err error) {
	if len(names) == 0 {
		return slices.DeleteFunc(all, func(o v2Output) bool { return !o.byDefault }), nil
	}
	for i, name := range names {
		index := slices.IndexFunc(all, func(o v2Output) bool { return o.Name == name })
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

func (o v2Output) tensor(r *v2Reply) tensor {
	t := tensor{o.tensorSpec, o.data(r)}
	t.Shape = slices.Clone(t.Shape)
	t.Shape[0] = int64(len(t.Data))
	for _, size := range t.Shape[1:] {
		t.Shape[0] /= size
	}
	return t
}

func eachChoice(value func(*v2Choice) any) func(*v2Reply) elements {
	return func(r *v2Reply) elements {
		data := make(elements, len(r.choices))
		for i := range r.choices {
			data[i] = value(&r.choices[i])
		}
		return data
	}
}

func allLogits(r *v2Reply) (data elements) {
	for _, c := range r.choices {
		for _, logit := range c.logits {
			data = append(data, logit)
		}
	}
	return data
}

// tritonLogprobs is a JSON list with an object for each token: by id, the token itself and then
// its alternatives. Only those among the alternatives have a known rank.
func tritonLogprobs(t *tokenizer.Tokenizer, tokens []engine.Token) string {
	type entry struct {
		Logprob float32 `json:"logprob"`
		Rank    *int    `json:"rank"`
		Text    string  `json:"decoded_token"`
	}
	describe := func(c kernels.Candidate, rank *int) wire.Member[entry] {
		return wire.Member[entry]{strconv.Itoa(int(c.Token)), entry{c.Logprob, rank, serving.TokenName(t.Piece(c.Token))}}
	}
	list := make([]wire.Object[entry], len(tokens))
	for i, token := range tokens {
		list[i] = wire.Object[entry]{describe(token.Candidate, nil)}
		for place, alternative := range token.TopLogprobs {
			if alternative.Token == token.Token {
				list[i][0].Value.Rank = new(place + 1)
			} else {
				list[i] = append(list[i], describe(alternative, new(place+1)))
			}
		}
	}
	text, _ := wire.AppendJSON(nil, list) // only a non-finite logprob could fail, and the engine delivers none
	return string(text)
}
