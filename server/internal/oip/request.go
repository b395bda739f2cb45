package oip

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

const (
	maxParameters = 256
	// maxV2IDBytes bounds an id, which every response of a stream repeats.
	maxV2IDBytes = 1024
)

const (
	textInput          = "text_input"
	samplingParameters = "sampling_parameters"
)

// v2Inputs are a generator's. A classifier reads the first, and ignores the others.
var v2Inputs = []tensorSpec{
	{textInput, typeBytes, shape{varies}},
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

// v2Request is a request of any transport.
type v2Request struct {
	v2Target
	id     string
	inputs []inputTensor
	// parameters are objects, each of which overrides those before it.
	parameters []params.Members
	strays     []strayMembers
	outputs    []string // empty leaves the choice to the return_ inputs

	canStream       bool // the transport can carry more than one response
	streamByDefault bool
}

// strayMembers are those of a tensor that we have no use for.
type strayMembers struct {
	prefix  string
	members params.Members
}

func (r *v2Request) addStray(prefix string, members params.Members) {
	if len(members) > 0 {
		r.strays = append(r.strays, strayMembers{prefix, members})
	}
}

// v2Parameters are the members of a JSON object.
type v2Parameters params.Members

func (p *v2Parameters) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	switch dec.PeekKind() {
	case jsontext.KindNull:
		return dec.SkipValue()
	case jsontext.KindBeginObject:
	default:
		return wire.RefuseValue(dec, "must be an object")
	}
	*p = v2Parameters{}
	_, err := dec.ReadToken()
	for err == nil && dec.PeekKind() != jsontext.KindEndObject {
		if len(*p) == maxParameters {
			return &json.SemanticError{JSONPointer: dec.StackPointer().Parent(), Err: wire.TooMany(maxParameters)}
		}
		var key string
		var value jsontext.Value
		if err = json.UnmarshalDecode(dec, &key); err == nil {
			err = json.UnmarshalDecode(dec, &value)
		}
		(*p)[key] = value
	}
	if err == nil {
		_, err = dec.ReadToken()
	}
	return err
}

type v2Settings struct{ serving.Request }

// echoes says whether a reply starts with its prompt. As in Triton, a whole one does by default.
func (s *v2Settings) echoes() bool {
	switch {
	case s.ExcludeInput != nil:
		return !*s.ExcludeInput
	case s.Echo != nil:
		return *s.Echo
	}
	return !wire.IsTrue(s.Stream)
}

// read gives the prompts and the settings. Of those, the BOOL inputs override sampling_parameters,
// which overrides the request's parameters.
func (r *v2Request) read() (texts []string, settings v2Settings, err error) {
	if len(r.id) > maxV2IDBytes {
		return nil, settings, wire.Invalid("id", "is above the limit of %d bytes", maxV2IDBytes)
	}
	var sampling v2Parameters
	flags := params.Members{}
	for i, in := range r.inputs {
		data, err := in.read()
		switch {
		case err != nil:
		case slices.ContainsFunc(r.inputs[:i], func(other inputTensor) bool { return other.Name == in.Name }):
			err = wire.Invalid(in.Name, "is given twice")
		case in.Name == textInput:
			for _, text := range data {
				texts = append(texts, text.(string))
			}
		case in.Name == samplingParameters:
			sampling, err = decodeSamplingParameters(data[0].(string))
		default:
			flags[in.Name], err = wire.AppendJSON(nil, data[0])
		}
		if err != nil {
			return nil, settings, err
		}
	}
	if len(texts) == 0 {
		return nil, settings, wire.Invalid(textInput, "is required")
	}

	for _, stray := range r.strays {
		unknown, err := params.Stray(stray.prefix, stray.members)
		if err != nil {
			return nil, settings, err
		}
		settings.Unknown = append(settings.Unknown, unknown...)
	}
	settings.Stream = &r.streamByDefault
	for _, members := range append(r.parameters, sampling, flags) {
		if err := settings.Read(params.V2, members); err != nil {
			return nil, settings, err
		}
	}
	return texts, settings, nil
}

func decodeSamplingParameters(text string) (p v2Parameters, err error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	if err := wire.DecodeJSON([]byte(text), &p); err != nil {
		return nil, wire.Invalid(samplingParameters, "must be a JSON object: %v", err)
	}
	return p, nil
}
