// Package openai is the dialect of OpenAI's completions and chat, with vLLM's routes for classifying and tokenizing.
package openai

import (
	"context"
	"net/http"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/grpcserve"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// Dialect answers OpenAI's routes, and those that vLLM adds for classifying and tokenizing.
type Dialect struct{ models *serving.Models }

// New returns the dialect.
func New(models *serving.Models) Dialect { return Dialect{models} }

// Routes are the dialect's HTTP routes.
func (d Dialect) Routes() []httpserve.Route {
	routes := []httpserve.Route{
		httpserve.Post("/v1/completions", "completions", d.completions),
		httpserve.Post("/v1/chat/completions", "chat", d.chat),
		httpserve.Post("/openai/v1/completions", "completions", d.completions),
		httpserve.Post("/openai/v1/chat/completions", "chat", d.chat),
		httpserve.Post("/classify", "classify", d.classify),
	}
	for i := range routes {
		routes[i].Errors = ErrorBody
	}
	return append(routes,
		httpserve.Post("/tokenize", "tokenize", d.tokenize),
		httpserve.Post("/detokenize", "detokenize", d.detokenize),
		httpserve.Get("/tokenizer_info", "tokenizer info", d.describeTokenizer),
	)
}

// Services is empty: OpenAI has no gRPC.
func (Dialect) Services() []grpcserve.Service { return nil }

// ErrorBody is the [httpserve.ErrorFormat] that OpenAI's clients parse.
func ErrorBody(_ *http.Request, f *call.Failure) any {
	detail := struct {
		Message string      `json:"message"`
		Type    string      `json:"type"`
		Param   *string     `json:"param"`
		Code    engine.Code `json:"code"`
	}{Message: f.Message, Type: "invalid_request_error", Code: f.Code}
	if f.Field != "" {
		detail.Param = &f.Field
	}
	switch httpStatus, _ := f.Statuses(); {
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
	Model           string         `json:"model"`
	Others          params.Members `json:",embed"`
	serving.Request `json:"-"`
}

// accept reads a decoded request's parameters as a route does, and gives the model that it names, as its variant has it.
func (d Dialect) accept(ctx context.Context, route params.Route, request *openAIRequest) (*serving.Model, error) {
	if err := request.Read(ctx, route, request.Others); err != nil {
		return nil, err
	}
	request.Others = nil // or they would last as long as the call
	m, err := d.models.Accept(call.From(ctx), request.Model)
	if err != nil {
		return nil, err
	}
	return m.Choose(call.From(ctx), &request.Request)
}

// versionMembers say whose settings gave a reply.
func versionMembers(m *serving.Model) wire.Object[any] {
	if m.Variant == "" {
		return wire.Object[any]{{"version", m.Version}}
	}
	return wire.Object[any]{{"version", m.Version}, {"variant", m.Variant}}
}

// readGeneration decodes the body of a route that generates text into request, of which common is a part.
func (d Dialect) readGeneration(w *httpserve.Exchange, r *http.Request, route params.Route, request any, common *openAIRequest) (*serving.Model, error) {
	if err := w.ReadJSON(r, request); err != nil {
		return nil, err
	}
	m, err := d.accept(r.Context(), route, common)
	if err == nil && m.Classifies() {
		return nil, wire.Invalid("model", "is a sequence classifier, which generates no text; get its scores from the predict route or /classify")
	}
	return m, err
}
