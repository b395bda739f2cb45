package server

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"maps"
	"reflect"
	"slices"
	"strconv"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/submission"
)

// openAIRequest holds the fields that completions and chat have in common.
type openAIRequest struct {
	Model               string             `json:"model"`
	N                   *int64             `json:"n"`
	BestOf              *int64             `json:"best_of"`
	MaxTokens           *int64             `json:"max_tokens"`
	MaxCompletionTokens *int64             `json:"max_completion_tokens"`
	MinTokens           *int64             `json:"min_tokens"`
	Stop                stopWords          `json:"stop"`
	IgnoreEOS           *bool              `json:"ignore_eos"`
	Seed                *int64             `json:"seed"`
	LogitBias           map[string]float64 `json:"logit_bias"`
	RepetitionPenalty   *float64           `json:"repetition_penalty"`
	FrequencyPenalty    *float64           `json:"frequency_penalty"`
	PresencePenalty     *float64           `json:"presence_penalty"`
	Temperature         *float64           `json:"temperature"`
	TopK                *int64             `json:"top_k"`
	TopP                *float64           `json:"top_p"`
	MinP                *float64           `json:"min_p"`
	ReturnTokenIDs      bool               `json:"return_token_ids"`
	SkipSpecialTokens   *bool              `json:"skip_special_tokens"`
	Stream              bool               `json:"stream"`
	StreamOptions       struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	NVExt struct {
		IgnoreEOS bool `json:"ignore_eos"`
	} `json:"nvext"`

	Others otherFields `json:",embed"`
}

// engineRequest is the request without its prompt and logprobs, which the routes spell differently.
func (r *openAIRequest) engineRequest(m *servedModel) (engine.Request, error) {
	if m.classifies() {
		return engine.Request{}, invalid("model", "is a sequence classifier, which generates no text; get its scores from the predict route")
	}
	if err := r.Others.refuseUnsupported(""); err != nil {
		return engine.Request{}, err
	}
	request := submission.GenerationParams{
		BestOf:            r.BestOf,
		MaxOutputTokens:   cmp.Or(r.MaxCompletionTokens, r.MaxTokens),
		MinOutputTokens:   r.MinTokens,
		IgnoreEOS:         r.IgnoreEOS,
		StoppingWords:     r.Stop,
		Seed:              r.Seed,
		RepetitionPenalty: r.RepetitionPenalty,
		FrequencyPenalty:  r.FrequencyPenalty,
		PresencePenalty:   r.PresencePenalty,
		Temperature:       r.Temperature,
		TopK:              r.TopK,
		TopP:              r.TopP,
		MinP:              r.MinP,
	}.Over(m.defaults).Request()
	request.N, request.Stream, request.IgnoreEOS = r.N, r.Stream, request.IgnoreEOS || r.NVExt.IgnoreEOS
	request.ShowSpecial = !orTrue(r.SkipSpecialTokens)
	if r.N != nil && r.BestOf == nil && request.BestOf != nil { // a submission's best_of is no limit on n
		request.BestOf = new(max(*r.N, *request.BestOf))
	}
	if len(r.LogitBias) > 0 {
		request.LogitBias = make(map[int64]float64, len(r.LogitBias))
	}
	for key, bias := range r.LogitBias {
		id, err := strconv.ParseInt(key, 10, 64)
		if err != nil || strconv.FormatInt(id, 10) != key { // one spelling, so no id comes twice
			return engine.Request{}, invalid("logit_bias", "has the key %.40q, which is not a token id", key)
		}
		request.LogitBias[id] = bias
	}
	return request, nil
}

// choicesPerPrompt is n, or 1 if the engine is going to refuse it.
func (r *openAIRequest) choicesPerPrompt() int {
	if r.N == nil || *r.N < 1 || *r.N > engine.MaxChoices {
		return 1
	}
	return int(*r.N)
}

// spell names one of the engine's fields as both routes do.
func (r *openAIRequest) spell(field engine.Field) string {
	switch {
	case field == engine.FieldMaxTokens && r.MaxCompletionTokens != nil:
		return "max_completion_tokens"
	case field == engine.FieldMaxTokens:
		return "max_tokens"
	case field == engine.FieldMinTokens:
		return "min_tokens"
	case field == engine.FieldStop:
		return "stop"
	}
	return string(field)
}

// stopWords is a string or a list of strings.
type stopWords []string

func (s *stopWords) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	word := func() error {
		if dec.PeekKind() != jsontext.KindString {
			return refuseValue(dec, "must be a string or a list of strings")
		}
		*s = append(*s, "")
		return json.UnmarshalDecode(dec, &(*s)[len(*s)-1])
	}
	switch dec.PeekKind() {
	case jsontext.KindNull:
		return dec.SkipValue()
	case jsontext.KindBeginArray:
		*s = stopWords{} // even if it stays empty, it replaces the submission's
		return decodeList(dec, engine.MaxStops, word)
	}
	return word()
}

// otherFields are the members of an object that no struct field takes.
type otherFields map[string]jsontext.Value

// refuseUnsupported fails if a field asks for a known feature that isn't built: ignoring it would
// give a different reply than the caller wants. Any other field is ignored, as clients expect.
func (f otherFields) refuseUnsupported(prefix string) error {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		harmless, known := unsupportedFeature(name)
		if !known {
			continue
		}
		var value any
		err := json.Unmarshal(f[name], &value)
		harmless = append(harmless, nil, false, "", []any{}, map[string]any{})
		if err != nil || !slices.ContainsFunc(harmless, func(h any) bool { return reflect.DeepEqual(h, value) }) {
			return invalid(prefix+name, "is not supported by this server; leave it out")
		}
	}
	return nil
}

// unsupportedFeature reports whether a field names one, and with which values, other than the
// empty ones, it asks for nothing.
func unsupportedFeature(field string) (harmless []any, known bool) {
	switch field {
	case "tool_choice", "function_call":
		return []any{"none", "auto"}, true
	case "response_format":
		return []any{map[string]any{"type": "text"}}, true
	case "modalities":
		return []any{[]any{"text"}}, true
	case "tools", "functions", "tool_calls", "audio", "web_search_options", "suffix", "echo",
		// Other servers' extensions.
		"guided_json", "guided_regex", "guided_choice", "guided_grammar", "structured_outputs", "grammar", "json_schema",
		"use_beam_search", "stop_token_ids", "allowed_token_ids", "bad_words", "include_stop_str_in_output",
		"prompt_logprobs", "truncate_prompt_tokens", "continue_final_message", "chat_template", "documents":
		return nil, true
	}
	return nil, false
}
