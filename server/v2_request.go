package server

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"slices"
	"strings"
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
	id         string
	inputs     []inputTensor
	parameters v2Parameters
	outputs    []string // empty leaves the choice to the return_ inputs

	canStream       bool // the transport can carry more than one response
	streamByDefault bool
}

// v2Parameters are the members of a JSON object.
type v2Parameters map[string]jsontext.Value

func (p *v2Parameters) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	switch dec.PeekKind() {
	case jsontext.KindNull:
		return dec.SkipValue()
	case jsontext.KindBeginObject:
	default:
		return refuseValue(dec, "must be an object")
	}
	*p = v2Parameters{}
	_, err := dec.ReadToken()
	for err == nil && dec.PeekKind() != jsontext.KindEndObject {
		if len(*p) == maxParameters {
			return &json.SemanticError{JSONPointer: dec.StackPointer().Parent(), Err: tooMany(maxParameters)}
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

// add puts others over p. A number or a boolean may come as a string: Triton's sample client sends
// them so, and KServe's gRPC client can send no fraction otherwise.
func (p v2Parameters) add(others v2Parameters) {
	const longestNumber = 40
	for key, value := range others {
		if value.Kind() == jsontext.KindString && key != "stop" && len(value) <= longestNumber {
			bare := jsontext.Value(strings.ToLower(string(value[1 : len(value)-1])))
			if kind := bare.Kind(); (kind == jsontext.KindNumber || kind == jsontext.KindTrue || kind == jsontext.KindFalse) && bare.IsValid() {
				value = bare
			}
		}
		if value.Kind() != jsontext.KindNull {
			p[key] = value
		}
	}
}

// v2Settings are the completions route's, and those that Triton takes as BOOL inputs.
type v2Settings struct {
	openAIRequest
	AddSpecialTokens *bool `json:"add_special_tokens"`
	Logprobs         int64 `json:"logprobs"`
	Echo             *bool `json:"echo"`

	ExcludeInput            *bool `json:"exclude_input_in_output"`
	ReturnFinishReason      bool  `json:"return_finish_reason"`
	ReturnCumulativeLogprob bool  `json:"return_cumulative_logprob"`
	ReturnLogprobs          bool  `json:"return_logprobs"`
	ReturnNumInputTokens    bool  `json:"return_num_input_tokens"`
	ReturnNumOutputTokens   bool  `json:"return_num_output_tokens"`

	Adapter string `json:"lora_name"`
	Details bool   `json:"details"` // of the generate routes
}

// echoes says whether a reply starts with its prompt. As in Triton, a whole one does by default.
func (s *v2Settings) echoes() bool {
	switch {
	case s.ExcludeInput != nil:
		return !*s.ExcludeInput
	case s.Echo != nil:
		return *s.Echo
	}
	return !s.Stream
}

// read gives the prompts and the settings. Of those, the BOOL inputs override sampling_parameters,
// which overrides the request's parameters.
func (r *v2Request) read() (texts []string, settings v2Settings, err error) {
	if len(r.id) > maxV2IDBytes {
		return nil, settings, invalid("id", "is above the limit of %d bytes", maxV2IDBytes)
	}
	var sampling v2Parameters
	flags := v2Parameters{}
	for i, in := range r.inputs {
		data, err := in.read()
		switch {
		case err != nil:
		case slices.ContainsFunc(r.inputs[:i], func(other inputTensor) bool { return other.Name == in.Name }):
			err = invalid(in.Name, "is given twice")
		case in.Name == textInput:
			for _, text := range data {
				texts = append(texts, text.(string))
			}
		case in.Name == samplingParameters:
			sampling, err = decodeSamplingParameters(data[0].(string))
		default:
			flags[in.Name], err = appendJSON(nil, data[0])
		}
		if err != nil {
			return nil, settings, err
		}
	}
	if len(texts) == 0 {
		return nil, settings, invalid(textInput, "is required")
	}

	all := v2Parameters{}
	all.add(r.parameters)
	all.add(sampling)
	maps.Copy(all, flags)
	settings.Stream = r.streamByDefault
	text, err := appendJSON(nil, all)
	if err == nil {
		err = decodeJSON(text, &settings)
	}
	return texts, settings, err
}

func decodeSamplingParameters(text string) (p v2Parameters, err error) {
	if strings.TrimSpace(text) == "" {
		return nil, nil
	}
	if err := decodeJSON([]byte(text), &p); err != nil {
		return nil, invalid(samplingParameters, "must be a JSON object: %v", err)
	}
	return p, nil
}
