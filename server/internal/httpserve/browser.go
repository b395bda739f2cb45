package httpserve

import (
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/server/internal/call"
)

// origins are those whose web pages the operator lets in.
type origins []string

func (o origins) allow(origin string) bool {
	return slices.Contains(o, "*") || slices.Contains(o, origin)
}

// share adds the CORS headers for an allowed page. It reports a preflight, to which they are the whole answer.
func (o origins) share(reply http.Header, r *http.Request, exposedHeaders string) (preflight bool) {
	if len(o) > 0 {
		reply.Add("Vary", "Origin")
	}
	origin := r.Header.Get("Origin")
	if origin == "" || !o.allow(origin) {
		return false
	}
	reply.Set("Access-Control-Allow-Origin", origin)
	if r.Method != http.MethodOptions || r.Header.Get("Access-Control-Request-Method") == "" {
		reply.Set("Access-Control-Expose-Headers", exposedHeaders)
		return false
	}
	reply.Set("Access-Control-Allow-Methods", "GET, HEAD, POST")
	reply["Access-Control-Allow-Headers"] = r.Header.Values("Access-Control-Request-Headers")
	reply.Set("Access-Control-Allow-Private-Network", "true")
	reply.Set("Access-Control-Max-Age", "600")
	return true
}

// check refuses a request that a browser sent for a web page that is not allowed. Other clients pass.
// A server that is exposed beyond loopback can't know its own names, so it takes any Host for one of them.
func (o origins) check(r *http.Request, exposed bool) error {
	origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	switch {
	case origin != "":
		page, err := url.Parse(origin)
		if err != nil || page.Host == "" { // a file or a sandboxed frame, which any page can make
			origin = "*"
		} else if isLoopbackName(page.Host) || exposed && (page.Host == r.Host || site == "same-origin") {
			return nil
		}
	case site == "cross-site": // an image, a frame or a link, which doesn't say whose it is
		origin = "*"
	// After DNS rebinding, a page's GET has neither header.
	case exposed || isLoopbackName(r.Host) || site == "" && !isBrowser(r):
		return nil
	case o.allow("https://" + r.Host):
		return nil
	default:
		origin = "http://" + r.Host
	}
	if o.allow(origin) {
		return nil
	}
	return call.Errorf(call.CodeForbidden, "without an API key, web pages from elsewhere are refused; to let this one in, start the server with --cors-origin %.200q", origin)
}

// asTyped makes a request that follows a link look as if the user had typed its address.
func asTyped(r *http.Request) *http.Request {
	if r.Header.Get("Sec-Fetch-Site") == "cross-site" && r.Header.Get("Sec-Fetch-Mode") == "navigate" {
		r = r.Clone(r.Context())
		r.Header.Set("Sec-Fetch-Site", "none")
	}
	return r
}

// isBrowser goes by the Referer too, since a page can change its User-Agent. PowerShell claims to be Mozilla, and is not.
func isBrowser(r *http.Request) bool {
	return r.Referer() != "" || strings.HasPrefix(r.UserAgent(), "Mozilla/") && !strings.Contains(r.UserAgent(), "PowerShell")
}

// isLoopbackName is true of a host, with or without a port, that no DNS server decides.
func isLoopbackName(host string) bool {
	name := strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
	return name == "localhost" || strings.HasSuffix(name, ".localhost") || net.ParseIP(name).IsLoopback()
}

// RefuseForeignPages guards a handler that listens on loopback and takes no key, as the server guards its own routes.
func (s *Server) RefuseForeignPages(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := s.options.Origins.check(r, false); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}
