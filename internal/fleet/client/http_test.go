package client

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

func TestAFieldThatIsSetToNothingIsSent(t *testing.T) {
	echo := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.Copy(w, r.Body) }))
	defer echo.Close()

	request := &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{{BotName: new("Ada"), UserName: new("")}, {Text: new("")}}}
	body := testutil.Must(endpoint{client: echo.Client(), url: echo.URL}.open(t.Context(), request))
	defer body.Close()
	testutil.Equal(t, string(testutil.Must(io.ReadAll(body))), `{"instances":[{"bot_name":"Ada","user_name":""},{"text":""}]}`)
}
