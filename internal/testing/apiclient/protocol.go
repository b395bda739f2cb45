package apiclient

import (
	"cmp"
	"maps"
)

// Model is the name that requests ask for.
const Model = "org/tiny:1.5"

type object = map[string]any

// Protocol is one way to ask for a reply. Tests spell parameters as the OpenAI routes do.
type Protocol struct {
	Name               string
	OpenAI, Chat, GRPC bool
	Stream             bool
}

var (
	Completions       = Protocol{Name: "completions", OpenAI: true}
	CompletionsStream = Protocol{Name: "completions SSE", OpenAI: true, Stream: true}
	Chat              = Protocol{Name: "chat", OpenAI: true, Chat: true}
	ChatStream        = Protocol{Name: "chat SSE", OpenAI: true, Chat: true, Stream: true}
	Predict           = Protocol{Name: "predict"}
	PredictRPC        = Protocol{Name: "Predict RPC", GRPC: true}
	GenerateRPC       = Protocol{Name: "Generate RPC", GRPC: true, Stream: true}

	OpenAIProtocols = []Protocol{Completions, CompletionsStream, Chat, ChatStream}
	// IDProtocols take a prompt as it is, and as ids too.
	IDProtocols  = []Protocol{Completions, CompletionsStream, Predict, PredictRPC, GenerateRPC}
	AllProtocols = append([]Protocol{Chat, ChatStream}, IDProtocols...)
)

const PredictPath = "/v1/models/" + Model + ":predict"

// FieldName gives a parameter's name on the protocol.
func (p Protocol) FieldName(name string) string {
	if p.OpenAI {
		return name
	}
	return cmp.Or(map[string]string{"max_tokens": "max_output_tokens", "min_tokens": "min_output_tokens", "stop": "stopping_words"}[name], name)
}

// Logprobs adds to parameters the request for logprobs with that many alternatives.
func (p Protocol) Logprobs(alternatives int, parameters object) object {
	if p.Chat {
		return With(parameters, object{"logprobs": true, "top_logprobs": alternatives})
	}
	return With(parameters, object{"logprobs": alternatives})
}

func With(base, more object) object {
	both := object{}
	maps.Copy(both, base)
	maps.Copy(both, more)
	return both
}

func UserSays(content any) []object { return []object{{"role": "user", "content": content}} }

// Request builds the path and body for a prompt, which is a string or ids.
func (p Protocol) Request(prompt any, parameters object) (path string, body object) {
	if p.OpenAI {
		body = With(object{"model": Model, "return_token_ids": true, "stream": p.Stream, "stream_options": object{"include_usage": true}}, parameters)
		if p.Chat {
			return "/v1/chat/completions", With(object{"messages": UserSays(prompt)}, body)
		}
		return "/v1/completions", With(object{"prompt": prompt}, body)
	}
	instance, spelled := object{"input_ids": prompt}, object{}
	if _, isText := prompt.(string); isText {
		instance = object{"text": prompt}
	}
	for name, value := range parameters {
		spelled[p.FieldName(name)] = value
	}
	return PredictPath, object{"instances": []object{instance}, "parameters": spelled}
}

// WithLogprobs asks for logprobs where the protocol has them.
func (p Protocol) WithLogprobs(parameters object) object {
	if p.OpenAI {
		return p.Logprobs(2, parameters)
	}
	return parameters
}
