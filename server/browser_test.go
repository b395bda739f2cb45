package server

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const chrome = "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36"

// browse sends a request whose headers, Host among them, are separated by "|".
func (h *harness) browse(t *testing.T, method, path, headers string) response {
	t.Helper()
	request := testutil.Must(http.NewRequestWithContext(t.Context(), method, h.URL+path, strings.NewReader(`{"prompt": "hi", "max_tokens": 1}`)))
	for header := range strings.SplitSeq(headers, "|") {
		if name, value, _ := strings.Cut(header, ": "); name == "Host" {
			request.Host = value
		} else {
			request.Header.Add(name, value)
		}
	}
	reply, err := h.HTTP.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	return response{Status: reply.StatusCode, Header: reply.Header, Body: testutil.Must(io.ReadAll(reply.Body))}
}

// seeminglyExposed listens on loopback, but its listeners report the address of every interface.
type seeminglyExposed struct{ loopback }

func (n seeminglyExposed) listen() net.Listener { return wildcardListener{n.loopback.listen()} }

func (n seeminglyExposed) dial(ctx context.Context, address string) (net.Conn, error) {
	return n.loopback.dial(ctx, strings.Replace(address, "0.0.0.0", "127.0.0.1", 1))
}

type wildcardListener struct{ net.Listener }

func (l wildcardListener) Addr() net.Addr {
	return &net.TCPAddr{IP: net.IPv4zero, Port: l.Listener.Addr().(*net.TCPAddr).Port}
}

func TestWhichPagesGetInWithoutAKey(t *testing.T) {
	servers := map[bool]*harness{}
	for exposed, n := range map[bool]network{false: loopback{}, true: seeminglyExposed{}} {
		servers[exposed] = listenOn(t, Options{CORSOrigins: []string{"https://chat.test"}}, n).load(t, fixture.Tiny(t, "llama"), engine.Options{})
	}
	const always, ifExposed, never = 0, 1, 2
	for headers, admitted := range map[string]int{
		"Host: proxied.test|X-Forwarded-For: 127.0.0.1":                     always,
		"Host: proxied.test|Sec-Fetch-Mode: cors|User-Agent: node":          always,
		"Host: proxied.test|User-Agent: Mozilla/5.0 (Windows) PowerShell/7": always,
		"Host: localhost:8080|Sec-Fetch-Site: none|" + chrome:               always,
		"Host: [::1]:8080|Origin: http://[::1]:8080":                        always,
		"Origin: http://localhost:3000|Sec-Fetch-Site: cross-site":          always,
		"Origin: https://chat.test|Sec-Fetch-Site: cross-site":              always,
		"Host: chat.test|Sec-Fetch-Site: same-origin":                       always,

		"Host: other.test:8080|Origin: http://other.test:8080":   ifExposed,
		"Host: other.test:8080|Sec-Fetch-Site: same-origin":      ifExposed,
		"Host: other.test|X-Forwarded-For: 127.0.0.1|" + chrome:  ifExposed,
		"Host: other.test|User-Agent: Mozilla/5.0":               ifExposed,
		"Host: other.test|Referer: http://other.test/":           ifExposed,
		"Host: localhost.other.test|" + chrome:                   ifExposed,
		"Origin: https://other.test|Sec-Fetch-Site: same-origin": ifExposed,

		"Origin: https://other.test":           never,
		"Origin: http://chat.test":             never,
		"Origin: https://chat.test.other.test": never,
		"Origin: http://127.0.0.1.other.test":  never,
		"Origin: null":                         never,
		"Sec-Fetch-Site: cross-site":           never,
	} {
		for exposed, h := range servers {
			want := http.StatusForbidden
			if admitted == always || admitted == ifExposed && exposed {
				want = http.StatusOK
			}
			if got := h.browse(t, "POST", "/v1/completions", headers); got.Status != want {
				t.Errorf("%s, exposed %v: got %d, want %d", headers, exposed, got.Status, want)
			}
		}
	}
}

func TestEveryRouteRefusesAForeignPage(t *testing.T) {
	h := listen(t)
	for _, path := range append(allPaths(), "/nowhere") {
		for _, method := range []string{"GET", "POST", "OPTIONS"} {
			got := h.browse(t, method, path, "Origin: https://other.test|Access-Control-Request-Method: POST")
			testutil.Equal(t, []any{got.Status, got.Header.Get("Access-Control-Allow-Origin")}, []any{http.StatusForbidden, ""}, method+" "+path)
			if body := string(got.Body); !strings.Contains(body, "FORBIDDEN") || !strings.Contains(body, `--cors-origin \"https://other.test\"`) {
				t.Errorf("%s %s gave %s", method, path, body)
			}
		}
	}
}

func TestAPageWithNoOriginIsToldAFlagThatWorks(t *testing.T) {
	h := listen(t)
	for _, origin := range []string{"null", "file://"} {
		if body := string(h.browse(t, "GET", "/", "Origin: "+origin).Body); !strings.Contains(body, `--cors-origin \"*\"`) {
			t.Errorf("%s gave %s", origin, body)
		}
	}
}

func TestCORS(t *testing.T) {
	const page, key = "Origin: https://chat.test", "|Authorization: Bearer " + testKey
	const asks = "|Access-Control-Request-Method: POST|Access-Control-Request-Headers: authorization,x-stainless-os"
	for _, allowed := range []string{"https://chat.test", "*"} {
		h := listenWith(t, Options{APIKey: testKey, CORSOrigins: []string{allowed}}).load(t, fixture.Tiny(t, "llama"), engine.Options{})
		got := h.browse(t, "OPTIONS", "/v1/completions", page+asks)
		testutil.Equal(t, []any{got.Status, got.Header.Get("Access-Control-Allow-Origin"), got.Header.Get("Access-Control-Allow-Headers")}, []any{http.StatusNoContent, "https://chat.test", "authorization,x-stainless-os"}, "the preflight")

		for headers, want := range map[string]int{page: http.StatusUnauthorized, page + asks: http.StatusUnauthorized, page + key: http.StatusOK} {
			got = h.browse(t, "POST", "/v1/completions", headers)
			testutil.Equal(t, []any{got.Status, got.Header.Get("Access-Control-Allow-Origin"), got.Header.Get("Vary")}, []any{want, "https://chat.test", "Origin"}, headers)
			testutil.Equal(t, strings.HasPrefix(got.Header.Get("Access-Control-Expose-Headers"), "X-Request-Id, X-Penstock-Ignored, Retry-After"), true, "exposed")
		}
		// A gateway may do CORS itself, and pass the Origin on.
		got = h.browse(t, "POST", "/v1/completions", "Origin: https://other.test"+key)
		testutil.Equal(t, []any{got.Status, got.Header.Get("Access-Control-Allow-Origin") != ""}, []any{http.StatusOK, allowed == "*"}, "another page")
	}
}
