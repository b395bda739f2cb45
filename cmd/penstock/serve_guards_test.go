package main

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// certificateFlags borrow httptest's certificate for loopback, and its client trusts it.
func certificateFlags(t *testing.T) ([]string, *http.Client) {
	t.Helper()
	lender := httptest.NewTLSServer(nil)
	t.Cleanup(lender.Close)
	key, err := x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey)
	path := filepath.Join(t.TempDir(), "both.pem")
	if err == nil {
		err = os.WriteFile(path, append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}),
			pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return []string{"--tls-cert", path, "--tls-key", path}, lender.Client()
}

func TestKeyAndTLS(t *testing.T) {
	t.Parallel()
	flags, client := certificateFlags(t)
	command := penstock(t, append([]string{"serve", scripted(t)}, flags...)...)
	command.Env = append(command.Env, "PENSTOCK_API_KEY=sesame\n")
	s := startServing(t, command)
	if example := s.await("Try:"); strings.Contains(example, "sesame") {
		t.Errorf("the key is in %s", example)
	} else {
		testutil.Contains(t, example, "https://", "$PENSTOCK_API_KEY")
	}

	for key, want := range map[string]int{"sesame": http.StatusOK, "barley": http.StatusUnauthorized} {
		request, _ := http.NewRequest(http.MethodGet, "https://"+s.http+"/v1/models", nil)
		request.Header.Set("Authorization", "Bearer "+key)
		reply, err := client.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		if reply.Body.Close(); reply.StatusCode != want {
			t.Errorf("%s gave %d", key, reply.StatusCode)
		}
	}
	s.want("GET", "/health", "", http.StatusBadRequest, "HTTPS")

	roots := client.Transport.(*http.Transport).TLSClientConfig.RootCAs
	connection, err := grpc.NewClient(s.grpc, grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots})))
	if err != nil {
		t.Fatal(err)
	}
	defer connection.Close()
	if _, err := health.NewHealthClient(connection).Check(t.Context(), &health.HealthCheckRequest{}); err != nil {
		t.Error(err)
	}
	s.signal(syscall.SIGTERM)
	s.wantCleanExit()
}

func TestBadAccessFlags(t *testing.T) {
	t.Parallel()
	for flag, want := range map[string]string{"--api-key=": "not empty", "--api-key=a\nb": "printable", "--tls-cert=x": "--tls-key", "--client-timeout=0": "positive"} {
		if r := run(t, penstock(t, "serve", "x", flag)); r.status != exitUsage || !strings.Contains(r.stderr, want) {
			t.Errorf("%q gave %+v", flag, r)
		}
	}
	wantFailure(t, penstock(t, "serve", "x", "--tls-cert=nowhere.pem", "--tls-key=nowhere.pem"), "--tls-cert", "nowhere.pem")
}

func (s *serving) dial(request string) net.Conn {
	s.t.Helper()
	conn, err := net.Dial("tcp", s.http)
	if err == nil {
		s.t.Cleanup(func() { conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(time.Minute)) // only turns a hang into a message
		_, err = io.WriteString(conn, request)
	}
	if err != nil {
		s.t.Fatal(err)
	}
	return conn
}

func rawPost(body string) string {
	return fmt.Sprintf("POST /v1/completions HTTP/1.1\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
}

// serveWithDescriptors starts a server on which no client times out.
func serveWithDescriptors(t *testing.T, limit int) *serving {
	t.Helper()
	command := penstock(t, "serve", scripted(t), "--client-timeout=1h")
	shell := exec.Command("sh", "-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, limit), "sh")
	command.Path, command.Args = shell.Path, append(shell.Args, command.Args...)
	s := startServing(t, command)
	s.await("msg=ready")
	return s
}

func TestRunningOutOfDescriptors(t *testing.T) {
	t.Parallel()
	s := serveWithDescriptors(t, 40)

	// No client closes its connection, and the first ones fill every descriptor with idle ones.
	var conns []net.Conn
	for range 120 {
		conns = append(conns, s.dial(rawPost(`{"prompt": "hi", "max_tokens": 1}`)))
	}
	for i, conn := range conns {
		reply, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil || reply.StatusCode != http.StatusOK {
			t.Fatalf("connection %d got %v, %v", i, reply, err)
		}
		reply.Body.Close()
	}
	s.await("out of file descriptors")
	s.want("GET", "/health", "", http.StatusOK)
}

func TestSilentConnectionsCannotTakeEveryDescriptor(t *testing.T) {
	t.Parallel()
	s := serveWithDescriptors(t, 256)
	for _, address := range []string{s.grpc, s.http} {
		for range 260 {
			conn := testutil.Must(net.Dial("tcp", address))
			defer conn.Close()
		}
		s.want("GET", "/health", "", http.StatusOK)
		s.want("POST", "/v1/completions", `{"prompt": "hi", "max_tokens": 1}`, http.StatusOK)
		connection := testutil.Must(grpc.NewClient(s.grpc, grpc.WithTransportCredentials(insecure.NewCredentials())))
		defer connection.Close()
		testutil.Must(health.NewHealthClient(connection).Check(t.Context(), &health.HealthCheckRequest{}))
	}
	s.want("GET", "/metrics", "", http.StatusOK, "penstock_connections_capacity 171")
}

func TestAStalledReaderCannotDelayTheExit(t *testing.T) {
	t.Parallel()
	s := startServing(t, penstock(t, "serve", longContext(t), "--kv-pages=4000", "--drain-timeout=1ms", "--client-timeout=1h"))
	s.await("msg=ready")
	// Each choice's first chunk echoes the prompt's logprobs: more in all than the sockets hold.
	s.dial(rawPost(`{"prompt": [` + strings.Repeat("9,", 300) + `9], "echo": true, "logprobs": 20, "n": 128, "max_tokens": 500, "ignore_eos": true, "stream": true}`))
	for begun := regexp.MustCompile(`generated_tokens_total\S+ \d{3}`); ; time.Sleep(10 * time.Millisecond) {
		if _, read := s.send("GET", "/metrics", ""); begun.MatchString(read()) {
			break
		}
	}
	s.signal(syscall.SIGTERM)
	s.await("cut short")
	s.wantCleanExit()
}

func TestPprofHasItsOwnPort(t *testing.T) {
	t.Parallel()
	s := startServing(t, penstock(t, "serve", scripted(t), "--pprof-port=0"))
	profiles := &serving{t: t, http: regexp.MustCompile(`127.0.0.1:\d+`).FindString(s.await("msg=profiling"))}
	profiles.want("GET", "/debug/pprof/goroutine?debug=1", "", http.StatusOK, "goroutine profile")
	profiles.want("GET", "/debug/pprof/cmdline", "", http.StatusNotFound)
	s.want("GET", "/debug/pprof/", "", http.StatusNotFound)
}

func TestHeapLimit(t *testing.T) {
	t.Parallel()
	const gib = 1 << 30
	model := func(device string) engine.Info {
		return engine.Info{Device: device, WeightBytes: gib, Pages: 4, PageBytes: gib}
	}
	for want, models := range map[int64][]engine.Info{
		8 * gib: {model("cuda:0")}, 4 * gib: {model("cpu")}, 128 << 20: {model("cpu"), model("cpu")},
	} {
		if got := heapLimit(10*gib, models); got != want {
			t.Errorf("got %d for %v, want %d", got, models, want)
		}
	}
}
