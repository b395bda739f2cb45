package apiclient

import (
	"cmp"
	"maps"
)

// Model is the name that requests ask for.
const Model = "org/tiny:1.5"

// Object is a JSON object.
type Object = map[string]any

// Protocol is one way to ask for a reply. Tests spell parameters as the OpenAI routes do.
type Protocol struct {
	Name               string
	OpenAI, Chat, GRPC bool
	Stream             bool
}

// The protocols, and sets of them.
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

// PredictPath is the predict route of [Model].
const PredictPath = "/v1/models/" + Model + ":predict"

// FieldName gives a parameter's name on the protocol.
func (p Protocol) FieldName(name string) string {
	if p.OpenAI {
		return name
	}
	return cmp.Or(map[string]string{"max_tokens": "max_output_tokens", "min_tokens": "min_output_tokens", "stop": "stopping_words"}[name], name)
}

// Logprobs adds to parameters the request for logprobs with that many alternatives.
func (p Protocol) Logprobs(alternatives int, parameters Object) Object {
	if p.Chat {
		return With(parameters, Object{"logprobs": true, "top_logprobs": alternatives})
	}
	return With(parameters, Object{"logprobs": alternatives})
}

// With is base overridden by more. It changes neither.
func With(base, more Object) Object {
	both := Object{}
	maps.Copy(both, base)
	maps.Copy(both, more)
	return both
}

// UserSays is a chat of one message.
func UserSays(content any) []Object { return []Object{{"role": "user", "content": content}} }

// Request builds the path and body for a prompt, which is a string or ids.
func (p Protocol) Request(prompt any, parameters Object) (path string, body Object) {
	if p.OpenAI {
		body = With(Object{"model": Model, "return_token_ids": true, "stream": p.Stream, "stream_options": Object{"include_usage": true}}, parameters)
		if p.Chat {
			return "/v1/chat/completions", With(Object{"messages": UserSays(prompt)}, body)
		}
		return "/v1/completions", With(Object{"prompt": prompt}, body)
	}
	instance, spelled := Object{"input_ids": prompt}, Object{}
	if _, isText := prompt.(string); isText {
		instance = Object{"text": prompt}
	}
	for name, value := range parameters {
		spelled[p.FieldName(name)] = value
	}
	return PredictPath, Object{"instances": []Object{instance}, "parameters": spelled}
}

// WithLogprobs asks for logprobs where the protocol has them.
func (p Protocol) WithLogprobs(parameters Object) Object {
	if p.OpenAI {
		return p.Logprobs(2, parameters)
	}
	return parameters
}
