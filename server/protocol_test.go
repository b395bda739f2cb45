package server

import (
	"cmp"
	"maps"
)

// testModel is the name that requests ask for.
const testModel = "org/tiny:1.5"

// protocol is one way to ask for a reply. Tests spell parameters as the OpenAI routes do.
type protocol struct {
	Name               string
	OpenAI, Chat, GRPC bool
	Stream             bool
}

// The protocols, and sets of them.
var (
	completionsRoute  = protocol{Name: "completions", OpenAI: true}
	completionsStream = protocol{Name: "completions SSE", OpenAI: true, Stream: true}
	chatRoute         = protocol{Name: "chat", OpenAI: true, Chat: true}
	chatStream        = protocol{Name: "chat SSE", OpenAI: true, Chat: true, Stream: true}
	predictRoute      = protocol{Name: "predict"}
	predictRPC        = protocol{Name: "Predict RPC", GRPC: true}
	generateRPC       = protocol{Name: "Generate RPC", GRPC: true, Stream: true}

	openAIProtocols = []protocol{completionsRoute, completionsStream, chatRoute, chatStream}
	// idProtocols take a prompt as it is, and as ids too.
	idProtocols  = []protocol{completionsRoute, completionsStream, predictRoute, predictRPC, generateRPC}
	allProtocols = append([]protocol{chatRoute, chatStream}, idProtocols...)
)

// predictPath is the predict route of [testModel].
const predictPath = "/v1/models/" + testModel + ":predict"

// FieldName gives a parameter's name on the protocol.
func (p protocol) FieldName(name string) string {
	if p.OpenAI {
		return name
	}
	return cmp.Or(map[string]string{"max_tokens": "max_output_tokens", "min_tokens": "min_output_tokens", "stop": "stopping_words"}[name], name)
}

// Logprobs adds to parameters the request for logprobs with that many alternatives.
func (p protocol) Logprobs(alternatives int, parameters obj) obj {
	if p.Chat {
		return with(parameters, obj{"logprobs": true, "top_logprobs": alternatives})
	}
	return with(parameters, obj{"logprobs": alternatives})
}

// with is base overridden by more. It changes neither.
func with(base, more obj) obj {
	both := obj{}
	maps.Copy(both, base)
	maps.Copy(both, more)
	return both
}

// userSays is a chat of one message.
func userSays(content any) []obj { return []obj{{"role": "user", "content": content}} }

// Request builds the path and body for a prompt, which is a string or ids.
func (p protocol) Request(prompt any, parameters obj) (path string, body obj) {
	if p.OpenAI {
		body = with(obj{"model": testModel, "return_token_ids": true, "stream": p.Stream, "stream_options": obj{"include_usage": true}}, parameters)
		if p.Chat {
			return "/v1/chat/completions", with(obj{"messages": userSays(prompt)}, body)
		}
		return "/v1/completions", with(obj{"prompt": prompt}, body)
	}
	instance, spelled := obj{"input_ids": prompt}, obj{}
	if _, isText := prompt.(string); isText {
		instance = obj{"text": prompt}
	}
	for name, value := range parameters {
		spelled[p.FieldName(name)] = value
	}
	return predictPath, obj{"instances": []obj{instance}, "parameters": spelled}
}

// WithLogprobs asks for logprobs where the protocol has them.
func (p protocol) WithLogprobs(parameters obj) obj {
	if p.OpenAI {
		return p.Logprobs(2, parameters)
	}
	return parameters
}
