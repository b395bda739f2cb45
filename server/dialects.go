package server

import (
	"net/http"
	"strings"

	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/grpcserve"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/oip"
	"github.com/penstock-llm/penstock/server/internal/openai"
	"github.com/penstock-llm/penstock/server/internal/predict"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// dialect is one API. It decodes requests for package serving, and encodes the events that come back.
type dialect interface {
	Routes() []httpserve.Route
	Services() []grpcserve.Service
}

func allDialects(models *serving.Models) []dialect {
	return []dialect{
		predict.New(models),
		openai.New(models),
		oip.New(models),
	}
}

// errorBody is the format of errors where a route declares none, and where there is no route.
// It is KServe's, unless the caller seems to be a client of OpenAI's.
func errorBody(r *http.Request, f *call.Failure) any {
	if expectsOpenAI(r) {
		return openai.ErrorBody(r, f)
	}
	return wire.Object[any]{{"error", f.Message}, {"code", f.Code}}
}

func errNoRoute(r *http.Request) error {
	return call.Errorf(call.CodeRouteNotFound, "there is no route %.200q; generate with POST /v1/models/{name}:predict, "+
		"/v1/completions or /v1/chat/completions", r.URL.Path)
}

// expectsOpenAI goes by the path, unless it is one that KServe and OpenAI share.
func expectsOpenAI(r *http.Request) bool {
	if strings.HasPrefix(r.URL.Path, "/v1/models") {
		isSDK := strings.Contains(strings.ToLower(r.UserAgent()), "openai") || r.Header.Get("X-Stainless-Lang") != ""
		return isSDK && r.Method != http.MethodPost
	}
	return strings.HasPrefix(r.URL.Path, "/openai/") || strings.HasPrefix(r.URL.Path, "/v1/")
}
