package server

import (
	"net/http"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/server/internal/playground"
)

func TestThePlaygroundIsTheSameOnEveryServerAndNeedsNoKey(t *testing.T) {
	loading, keyed := listen(t), locked(t, fixture.Tiny(t, "llama"))
	for _, route := range playground.Routes() {
		got := keyed.browse(t, "GET", route.Path, chrome)
		testutil.Equal(t, []any{got.Status, string(got.Body)}, []any{http.StatusOK, string(loading.Get(route.Path).Body)}, route.Path)
		testutil.Contains(t, got.Header.Get("Content-Security-Policy"), "default-src 'none'", "frame-ancestors 'none'")
		testutil.Contains(t, got.Header.Get("Content-Type"), "/")
	}
	testutil.Contains(t, string(keyed.browse(t, "GET", "/playground/?from=mail", chrome).Body), "<title>penstock playground")
}

func TestALinkFromAnotherSiteOpensOnlyThePlayground(t *testing.T) {
	const link = "Sec-Fetch-Site: cross-site|Sec-Fetch-Mode: navigate|" + chrome
	h := listen(t)
	for _, path := range allPaths() {
		if got := h.browse(t, "GET", path, link).Status; (got != http.StatusForbidden) != (path == "/playground") {
			t.Errorf("a link to %s gave %d", path, got)
		}
	}
	for _, headers := range []string{"Sec-Fetch-Site: cross-site|Sec-Fetch-Mode: no-cors", link + "|Host: rebound.test", link + "|Origin: https://other.test"} {
		testutil.Equal(t, h.browse(t, "GET", "/playground", headers).Status, http.StatusForbidden, headers)
	}
}
