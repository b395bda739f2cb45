package server

import (
	"net/http"
	"strings"
)

// dialect is one API. It decodes requests for package serving, and encodes the events that come back.
type dialect interface {
	Routes() []route
	Services() []Service
}

func allDialects(models *Models) []dialect {
	return []dialect{
		NewPredict(models),
		NewOpenAI(models),
		NewV2(models),
	}
}

// errorBody is the format of errors where a route declares none, and where there is no route.
// It is KServe's, unless the caller seems to be a client of OpenAI's.
func errorBody(r *http.Request, f *failure) any {
	if expectsOpenAI(r) {
		return ErrorBody(r, f)
	}
	return object[any]{{"error", f.message}, {"code", f.code}}
}

func errNoRoute(r *http.Request) error {
	return newError(codeRouteNotFound, "there is no route %.200q; generate with POST /v1/models/{name}:predict, "+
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
