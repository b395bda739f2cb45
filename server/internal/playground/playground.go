// Package playground serves a page in which to chat with the model and inspect its replies. The page is the
// same on every server: it learns of the model, with its user's key, from the routes that any client calls.
//
// The folder page is served as it is written. There app.js holds the conversation, connection.js the key and the
// model's card, settings.js reads the form, api.js calls the server, and transcript.js and inspector.js draw.
package playground

import (
	"embed"
	"net/http"
	"path"
	"strings"

	"github.com/penstock-llm/penstock/server/internal/httpserve"
)

//go:embed page
var page embed.FS

// policy lets the page reach only its own origin, and makes it an error to turn a string into markup.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// The host's table of types can't be relied on, and a browser refuses a module that has the wrong one.
var contentTypes = map[string]string{
	".html": "text/html; charset=utf-8",
	".css":  "text/css; charset=utf-8",
	".js":   "text/javascript; charset=utf-8",
	".svg":  "image/svg+xml",
}

// Routes are the page and its files. None needs a key.
func Routes() []httpserve.Route {
	routes := []httpserve.Route{httpserve.Page("/playground", "playground", withoutSlash(serve("index.html")))}
	files, _ := page.ReadDir("page") // it is embedded
	for _, file := range files {
		if name := file.Name(); name != "index.html" {
			routes = append(routes, httpserve.Probe("/playground/"+name, "playground", serve(name)))
		}
	}
	return routes
}

// withoutSlash redirects "/playground/", from which the page's relative addresses would lead astray.
func withoutSlash(next httpserve.Handler) httpserve.Handler {
	return func(w *httpserve.Exchange, r *http.Request) error {
		if asked, _, _ := strings.Cut(r.RequestURI, "?"); !strings.HasSuffix(asked, "/") {
			return next(w, r)
		}
		w.Header().Set("Location", "../playground") // relative too, which http.Redirect's is not
		w.WriteHeader(http.StatusFound)
		return nil
	}
}

func serve(name string) httpserve.Handler {
	content, _ := page.ReadFile("page/" + name) // it is embedded
	return func(w *httpserve.Exchange, _ *http.Request) error {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache")
		return w.WriteBody(http.StatusOK, contentTypes[path.Ext(name)], content)
	}
}
