package deploy

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestAPasswordInTheCandidatesURLIsUsedButNotShown(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"max_model_len": 8}`) }))
	defer server.Close()
	r := run{Cluster: &Cluster{Service: Service{Name: "chat"}}, http: server.Client()}
	got, err := r.awaitRoute(t.Context(), strings.Replace(server.URL, "//", "//me:sesame@", 1))
	testutil.NoError(t, err)
	if !strings.Contains(got.url, "sesame") || strings.Contains(got.shown, "sesame") || !strings.HasSuffix(got.shown, "/chat-candidate:predict") {
		t.Errorf("got %+v", got)
	}
}
