package oip

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

const (
	maxParameters = 256
	// maxIDBytes bounds an id, which every response of a stream repeats.
	maxIDBytes = 1024
)

const (
	textInput          = "text_input"
	textPair           = "text_pair"
	samplingParameters = "sampling_parameters"
)

// modelInputs are all that a request may have. A classifier reads the first two, and ignores the others.
var modelInputs = []tensorSpec{
	{textInput, typeBytes, shape{varies}},
	{textPair, typeBytes, shape{varies}},
	{samplingParameters, typeBytes, shape{1}},
	{"stream", typeBool, shape{1}},
	{"exclude_input_in_output", typeBool, shape{1}},
	{"return_finish_reason", typeBool, shape{1}},
	{"return_cumulative_logprob", typeBool, shape{1}},
	{"return_logprobs", typeBool, shape{1}},
	{"return_num_input_tokens", typeBool, shape{1}},
	{"return_num_output_tokens", typeBool, shape{1}},
	{"return_token_ids", typeBool, shape{1}},
}

// inputsOf lists those that a model is meant to get.
func inputsOf(m *serving.Model) []tensorSpec {
	switch {
	case m.Info.Encoder:
		return modelInputs[:2]
	case m.Classifies():
		return modelInputs[:1]
	}
	return slices.Concat(modelInputs[:1], modelInputs[2:])
}

// inferRequest is a request as REST and gRPC both give it: tensors and parameters, not yet checked.
type inferRequest struct {
	target
	id     string
	inputs []inputTensor
	// parameters are objects, each of which overrides those before it.
	parameters []params.Members
	unknown    []string // the paths of tensors' members that we have never heard of
	outputs    []string // empty leaves the choice to the return_ inputs

	canStream       bool // the transport can carry more than one response
	streamByDefault bool
}

// addStrays takes a tensor's members and parameters that the server has no use for. It refuses any that asks for something.
func (r *inferRequest) addStrays(ctx context.Context, prefix string, members, parameters params.Members) error {
	own, ownErr := params.Stray(ctx, prefix, members)
	inner, innerErr := params.Stray(ctx, prefix+"parameters.", parameters)
	r.unknown = slices.Concat(r.unknown, own, inner)
	return cmp.Or(ownErr, innerErr)
}

// parameterObject has the members of a JSON object, of which there may be only so many.
type parameterObject params.Members

func (p *parameterObject) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if err := json.UnmarshalDecode(dec, (*params.Members)(p)); err != nil || len(*p) <= maxParameters {
		return err
	}
	return &json.SemanticError{JSONPointer: dec.StackPointer(), Err: wire.TooMany(maxParameters)}
}

// echoes says whether a reply starts with its prompt. As in Triton, a whole one does by default.
func echoes(r *serving.Request) bool {
	switch {
	case r.ExcludeInput != nil:
		return !*r.ExcludeInput
	case r.Echo != nil:
		return *r.Echo
	}
	return !wire.IsTrue(r.Stream)
}

// decode gives the request in no dialect. The BOOL inputs override sampling_parameters, which
// overrides the request's parameters.
func (r *inferRequest) decode(ctx context.Context) (*serving.Request, error) {
	if len(r.id) > maxIDBytes {
		return nil, wire.Invalid("id", "is above the limit of %d bytes", maxIDBytes)
	}
	texts, overrides, err := r.readInputs(ctx)
	if err != nil {
		return nil, err
	}
	decoded := &serving.Request{Stream: &r.streamByDefault, Unknown: r.unknown}
	decoded.SetInputs(textInput, texts)
	for _, members := range append(r.parameters, overrides...) {
		if err := decoded.Read(ctx, params.V2, members); err != nil {
			return nil, err
		}
	}
	return decoded, nil
}

// readInputs gives the texts, and the parameters that came as tensors.
func (r *inferRequest) readInputs(ctx context.Context) (texts []serving.Input, parameters []params.Members, _ error) {
	var sampling parameterObject
	var seconds elements
	flags := params.Members{}
	for i, in := range r.inputs {
		data, err := in.read()
		switch {
		case err != nil:
		case slices.ContainsFunc(r.inputs[:i], func(other inputTensor) bool { return other.Name == in.Name }):
			err = wire.Invalid(in.Name, "is given twice")
		case in.Name == textInput:
			for _, text := range data {
				texts = append(texts, serving.Input{Text: new(text.(string))})
			}
		case in.Name == textPair:
			seconds = data
		case in.Name == samplingParameters:
			sampling, err = decodeSamplingParameters(ctx, data[0].(string))
		default:
			flags[in.Name], err = wire.AppendJSON(nil, data[0])
		}
		if err != nil {
			return nil, nil, err
		}
	}
	if len(texts) == 0 {
		return nil, nil, wire.Invalid(textInput, "is required")
	}
	if seconds != nil && len(seconds) != len(texts) {
		return nil, nil, wire.Invalid(textPair, "has %d texts, and needs one for each of the %d in %s", len(seconds), len(texts), textInput)
	}
	for i, second := range seconds {
		texts[i].TextPair = new(second.(string))
	}
	return texts, []params.Members{sampling, flags}, nil
}

func decodeSamplingParameters(ctx context.Context, text string) (p parameterObject, err error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	if err := wire.DecodeJSON(ctx, []byte(text), &p); err != nil {
		return nil, cmp.Or(work.Yield(ctx), wire.Invalid(samplingParameters, "must be a JSON object: %v", err))
	}
	return p, nil
}
