package store

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// strays counts the requests of tests that use a bucket without starting a store.
var strays atomic.Int32

// TestMain keeps every test away from the developer's keys, from Amazon and from an instance's metadata.
func TestMain(m *testing.M) {
	fallback := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		strays.Add(1)
		fail(w, http.StatusBadRequest, "TestStartedNoStore")
	}))
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": fallback.URL, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_ACCESS_KEY_ID": testKey, "AWS_SECRET_ACCESS_KEY": testSecret,
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
	} {
		if err := os.Setenv(name, value); err != nil {
			panic(err)
		}
	}
	status := m.Run()
	if strays.Load() != 0 {
		fmt.Println("a test used an s3:// address without calling newFakeS3")
		status = 1
	}
	os.Exit(status)
}

func TestForgottenStoreStaysOnLoopback(t *testing.T) {
	clearEnvironment(t)
	if !strings.HasPrefix(os.Getenv("AWS_ENDPOINT_URL"), "http://127.0.0.1:") ||
		os.Getenv("AWS_ACCESS_KEY_ID") != testKey || os.Getenv("AWS_EC2_METADATA_DISABLED") != "true" {
		t.Fatal("a test without a store could reach another host")
	}
	testutil.ErrorContains(t, fetchError(t), "TestStartedNoStore")
	strays.Add(-1)
}
