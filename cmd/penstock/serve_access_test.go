package main

import (
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestServingBeyondLoopbackNeedsAKeyOrNoAuth(t *testing.T) {
	t.Parallel()
	for _, host := range []string{"0.0.0.0", "::", "[::]", "::ffff:0.0.0.0"} {
		wantFailure(t, penstock(t, "serve", "./nowhere", "--host", host), "PENSTOCK_API_KEY", "--no-auth")
	}
	image := penstock(t, "--model_name=chat", "--model_dir=./nowhere")
	image.Env = append(image.Env, "PENSTOCK_HOST=0.0.0.0", "PENSTOCK_APIKEY=misspelt")
	if r := run(t, image); r.status != exitFailure || !strings.Contains(r.stderr, "--no-auth") || strings.Contains(r.stderr, "listening") {
		t.Errorf("KServe's arguments gave %+v", r)
	}

	dir := scripted(t)
	for flags, want := range map[string]int{
		"--host=localhost":                     http.StatusOK,
		"--host=0.0.0.0 --no-auth":             http.StatusOK,
		"--host=0.0.0.0 --api-key=k":           http.StatusUnauthorized,
		"--host=0.0.0.0 --api-key=k --no-auth": http.StatusUnauthorized,
	} {
		s := startServing(t, penstock(t, append([]string{"serve", dir}, strings.Fields(flags)...)...))
		s.await("msg=ready")
		_, port, _ := net.SplitHostPort(s.http)
		s.http = "localhost:" + port
		s.want("GET", "/v1/models", "", want)
	}
}

func TestABadKeyInTheVariableIsRefusedAndNotShown(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]string{"": "PENSTOCK_API_KEY is empty", " \n": "not empty", "sésame": "printable ASCII", "$(sesame)": "a variable's name", "${sesame}": "a variable's name"} {
		for flags, status := range map[string]int{"--host=127.0.0.1": exitUsage, "--no-auth": exitUsage, "--api-key=k": exitFailure} {
			command := penstock(t, "serve", "./nowhere", flags)
			command.Env = append(command.Env, "PENSTOCK_API_KEY="+value)
			r := run(t, command)
			if r.status != status || strings.Contains(r.stderr, want) != (status == exitUsage) || strings.Contains(r.stderr, "same") {
				t.Errorf("%q with %s gave %+v", value, flags, r)
			}
		}
	}
}

func TestCORSOriginReachesTheServerAndItsProfiles(t *testing.T) {
	t.Parallel()
	s := startServing(t, penstock(t, "serve", scripted(t), "--pprof-port=0", "--cors-origin=HTTPS://Chat.test:443/"))
	profiles := regexp.MustCompile(`http://\S+`).FindString(s.await("msg=profiling"))
	for _, url := range []string{profiles, "http://" + s.http + "/metrics"} {
		for origin, want := range map[string]int{"https://chat.test": http.StatusOK, "https://other.test": http.StatusForbidden} {
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
			request.Header.Set("Origin", origin)
			reply, err := http.DefaultClient.Do(request)
			if err != nil {
				t.Fatal(err)
			}
			if reply.Body.Close(); reply.StatusCode != want {
				t.Errorf("%s gave %s %d", url, origin, reply.StatusCode)
			}
		}
	}
}

func TestAFileOfKeysGuardsTheServerOrStopsIt(t *testing.T) {
	t.Parallel()
	file := testutil.TempFile(t, "keys.yaml", "- name: chat\n  key: *sesame\n")
	r := run(t, penstock(t, "serve", "./nowhere", "--api-keys", file, "--no-auth"))
	if r.status != exitFailure || !strings.HasPrefix(r.stderr, "penstock: "+file+":2: ") || strings.Contains(r.stderr, "sesame") {
		t.Errorf("a broken file gave %+v", r)
	}
	unset := penstock(t, "serve", "./nowhere")
	unset.Env = append(unset.Env, "PENSTOCK_API_KEYS=")
	testutil.Contains(t, run(t, unset).stderr, "PENSTOCK_API_KEYS is empty")
	testutil.Contains(t, run(t, penstock(t, "serve", "./nowhere", "--api-keys=")).stderr, "must name a file")

	command := penstock(t, "serve", scripted(t), "--host=0.0.0.0")
	command.Env = append(command.Env, "PENSTOCK_API_KEYS="+testutil.WriteFile(t, file, "- {name: chat, key: sesame}"))
	s := startServing(t, command)
	testutil.Contains(t, s.await("Playground: "), "Playground: http", "/playground")
	testutil.Contains(t, s.await("Try: "), "Authorization: Bearer")
	_, port, _ := net.SplitHostPort(s.http)
	s.http = "localhost:" + port
	s.want("GET", "/v1/models", "", http.StatusUnauthorized)
	testutil.Contains(t, mustRun(t, penstock(t, "check", "http://"+s.http, "--requests=1", "--api-key=sesame")).stderr, "request 1 took")
	s.await("caller=chat")
	testutil.WriteFile(t, file, "")
	testutil.Contains(t, s.await("last good one"), file, "empty")
}
