package server

import (
	"context"
	"encoding/json/v2"
	"net/http"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
)

// OpenAIDialect answers OpenAI's routes, and those that vLLM adds for tokenizing.
type OpenAIDialect struct{ models *Models }

// NewOpenAI returns the dialect.
func NewOpenAI(models *Models) OpenAIDialect { return OpenAIDialect{models} }

// Routes are the dialect's HTTP routes.
func (d OpenAIDialect) Routes() []route {
	routes := []route{
		post("/v1/completions", "completions", d.completions),
		post("/v1/chat/completions", "chat", d.chat),
		post("/openai/v1/completions", "completions", d.completions),
		post("/openai/v1/chat/completions", "chat", d.chat),
	}
	for i := range routes {
		routes[i].Errors = ErrorBody
	}
	return append(routes,
		post("/tokenize", "tokenize", d.tokenize),
		post("/detokenize", "detokenize", d.detokenize),
		get("/tokenizer_info", "tokenizer info", d.describeTokenizer),
	)
}

// Services is empty: OpenAI has no gRPC.
func (OpenAIDialect) Services() []Service { return nil }

// ErrorBody is the [httpserve.ErrorFormat] that OpenAI's clients parse.
func ErrorBody(_ *http.Request, f *failure) any {
	detail := struct {
		Message string      `json:"message"`
		Type    string      `json:"type"`
		Param   *string     `json:"param"`
		Code    engine.Code `json:"code"`
	}{Message: f.message, Type: "invalid_request_error", Code: f.code}
	if f.field != "" {
		detail.Param = &f.field
	}
	switch httpStatus, _ := f.statuses(); {
	case httpStatus == http.StatusUnauthorized:
		detail.Type = "authentication_error"
	case httpStatus == http.StatusTooManyRequests:
		detail.Type = "rate_limit_error"
	case httpStatus >= http.StatusInternalServerError:
		detail.Type = "server_error"
	}
	return map[string]any{"error": detail}
}

// openAIRequest is what the bodies of the OpenAI routes have in common.
type openAIRequest struct {
	Model    string         `json:"model"`
	Others   params.Members `json:",embed"`
	settings `json:"-"`
}

// readOpenAI decodes a body into request, of which common is a part, and accepts the call.
func (d OpenAIDialect) readOpenAI(ctx context.Context, body []byte, route params.Route, request any, common *openAIRequest, options ...json.Options) (*servedModel, error) {
	if err := decodeJSON(body, request, options...); err != nil {
		return nil, err
	}
	if err := common.Read(route, common.Others); err != nil {
		return nil, err
	}
	return d.models.accept(callFrom(ctx), common.Model)
}
