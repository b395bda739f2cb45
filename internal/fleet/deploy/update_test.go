package deploy

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestTheLiveServiceIsPutBackThroughAnOutage(t *testing.T) {
	s, err := NewService(readSubmission(t, shippable), "models")
	testutil.NoError(t, err)
	version := func(name string) release {
		return release{name, s.newObject("v1", "ConfigMap", name, live, name), s.newObject("serving.kserve.io/v1beta1", "InferenceService", s.Name, live, name)}
	}
	before, next := version("old").service, version("new")
	stored, err := before.MarshalJSON()
	testutil.NoError(t, err)
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var mu sync.Mutex
	writes, outage := 0, 0
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		if outage > 0 {
			outage--
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		if r.Method == http.MethodPut {
			stored, _ = io.ReadAll(r.Body) // the last check shows what arrived
			if writes++; writes == 1 {
				outage = 2
				interrupt()
			}
		}
		_, _ = w.Write(stored) // it will do for a ConfigMap too
	}))
	defer api.Close()
	c, err := s.Connect(&rest.Config{Host: api.URL})
	testutil.NoError(t, err)
	err = c.rollOut(ctx, before, next, 0, func(string) {}, func() error { return nil })
	mu.Lock()
	defer mu.Unlock()
	if err == nil || writes != 2 || !strings.Contains(string(stored), `"penstock/version":"old"`) {
		t.Errorf("got %v after %d writes, and the service %s", err, writes, stored)
	}
}
