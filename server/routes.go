package server

import (
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// Handler answers a request, or returns an error for the server to send.
type Handler func(w *exchange, r *http.Request) error

// ErrorFormat gives the JSON body that reports a failure, as a reply or as a stream's last event.
type ErrorFormat func(*http.Request, *failure) any

// route is a path that the server answers.
type route struct {
	// Path may hold [ModelParameter] once.
	Path   string
	Name   string // in the log
	Method string
	Kind   Kind
	Handle Handler
	// Errors, unless nil, replaces the server's format.
	Errors ErrorFormat
	// ReplyHeaders are the route's own, which a web page may read.
	ReplyHeaders []string
}

// probe is a GET that needs no key.
func probe(path, name string, h Handler) route {
	return route{Path: path, Name: name, Method: http.MethodGet, Kind: Probe, Handle: h}
}

// get is a route that only describes the server or a model.
func get(path, name string, h Handler) route {
	return route{Path: path, Name: name, Method: http.MethodGet, Kind: Routine, Handle: h}
}

// post is a route that does work.
func post(path, name string, h Handler) route {
	return route{Path: path, Name: name, Method: http.MethodPost, Kind: Work, Handle: h}
}

func (t route) serve(w *exchange, r *http.Request, model string) error {
	if r.Method != t.Method && (r.Method != http.MethodHead || t.Method != http.MethodGet) {
		w.Header().Set("Allow", t.Method)
		return newError(codeMethodNotAllowed, "%.200q takes %s, not %.20s", r.URL.Path, t.Method, r.Method)
	}
	if model != "" {
		r.SetPathValue(modelParameter, model)
	}
	return t.Handle(w, r)
}

// routes are matched by hand: model names contain slashes and colons, and http.ServeMux would
// answer some paths with redirects or plain text.
type routes struct {
	exact map[string]route
	named []namedRoute // the first that matches is taken
}

// namedRoute has a model's name between its prefix and suffix.
type namedRoute struct {
	prefix, suffix string
	route
}

// modelParameter is the [http.Request.PathValue] that holds the name.
const modelParameter = "{model}"

func newRoutes(list []route) routes {
	t := routes{exact: map[string]route{}}
	for _, r := range list {
		if prefix, suffix, named := strings.Cut(r.Path, modelParameter); named {
			t.named = append(t.named, namedRoute{prefix, suffix, r})
		} else {
			t.exact[r.Path] = r
		}
	}
	// Without this, "/models/{model}" would take "/models/NAME/ready".
	slices.SortStableFunc(t.named, func(a, b namedRoute) int { return len(b.suffix) - len(a.suffix) })
	return t
}

// tidy removes the spare slashes that come of joining a base URL and a path, and reports whether there
// were any. Those of a model's own name stay.
func tidy(u *url.URL, names []string) bool {
	isUntidy := func(path string) bool { return strings.Contains(path, "//") || strings.HasSuffix(path, "/") }
	if u.Path == "/" || !isUntidy(u.Path) || slices.ContainsFunc(names, func(name string) bool { return isUntidy("/"+name) && strings.Contains(u.Path, name) }) {
		return false
	}
	u.Path, u.RawPath = "/"+strings.Join(strings.FieldsFunc(u.Path, func(r rune) bool { return r == '/' }), "/"), ""
	return true
}

// find also gives the model's name, if the path has one.
func (t *routes) find(method, path string) (_ route, model string, found bool) {
	if r, ok := t.exact[path]; ok {
		return r, "", true
	}
	for _, r := range t.named {
		rest, starts := strings.CutPrefix(path, r.prefix)
		model, ends := strings.CutSuffix(rest, r.suffix)
		// A POST to what could be a model's description is a misspelled route.
		if starts && ends && model != "" && (r.suffix != "" || method != http.MethodPost) {
			return r.route, model, true
		}
	}
	return route{Name: "unknown"}, "", false
}
