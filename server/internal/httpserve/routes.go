package httpserve

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/server/internal/call"
)

// Handler answers a request, or returns an error for the server to send.
type Handler func(w *Exchange, r *http.Request) error

// ErrorFormat gives the JSON body that reports a failure, as a reply or as a stream's last event.
type ErrorFormat func(*http.Request, *call.Failure) any

// Route is a path that the server answers.
type Route struct {
	// Path may hold [ModelParameter] once.
	Path   string
	Name   string // in the log
	Method string
	Kind   call.Kind
	Handle Handler
	// Errors, unless nil, replaces the server's format.
	Errors ErrorFormat
	// ReplyHeaders are the route's own, which a web page may read.
	ReplyHeaders []string

	isPage bool
}

// Probe is a GET that needs no key.
func Probe(path, name string, h Handler) Route {
	return Route{Path: path, Name: name, Method: http.MethodGet, Kind: call.Probe, Handle: h}
}

// Page is a [Probe] for people, which a link on any site may open. So it must say nothing of this server, and refuse to be framed.
func Page(path, name string, h Handler) Route {
	page := Probe(path, name, h)
	page.isPage = true
	return page
}

// Get is a route that only describes the server or a model.
func Get(path, name string, h Handler) Route {
	return Route{Path: path, Name: name, Method: http.MethodGet, Kind: call.Routine, Handle: h}
}

// Post is a route that does work.
func Post(path, name string, h Handler) Route {
	return Route{Path: path, Name: name, Method: http.MethodPost, Kind: call.Work, Handle: h}
}

func (t Route) serve(w *Exchange, r *http.Request, model string) error {
	if r.Method != t.Method && (r.Method != http.MethodHead || t.Method != http.MethodGet) {
		w.Header().Set("Allow", t.Method)
		return call.Errorf(call.CodeMethodNotAllowed, "%.200q takes %s, not %.20s", r.URL.Path, t.Method, r.Method)
	}
	if model != "" {
		r.SetPathValue(ModelParameter, model)
	}
	return t.Handle(w, r)
}

// routes are matched by hand: model names contain slashes and colons, and http.ServeMux would
// answer some paths with redirects or plain text.
type routes struct {
	exact map[string]Route
	named []namedRoute // the first that matches is taken
}

// namedRoute has a model's name between its prefix and suffix.
type namedRoute struct {
	prefix, suffix string
	Route
}

// ModelParameter is the [http.Request.PathValue] that holds the name.
const ModelParameter = "{model}"

func newRoutes(list []Route) routes {
	t := routes{exact: map[string]Route{}}
	for _, r := range list {
		if prefix, suffix, named := strings.Cut(r.Path, ModelParameter); named {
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
func (t *routes) find(method, path string) (_ Route, model string, found bool) {
	if r, ok := t.exact[path]; ok {
		return r, "", true
	}
	for _, r := range t.named {
		rest, starts := strings.CutPrefix(path, r.prefix)
		model, ends := strings.CutSuffix(rest, r.suffix)
		// A POST to what could be a model's description is a misspelled route.
		if starts && ends && model != "" && (r.suffix != "" || method != http.MethodPost) {
			return r.Route, model, true
		}
	}
	return Route{Name: "unknown"}, "", false
}
