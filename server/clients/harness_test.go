//go:build clients

// Package clients_test runs other people's clients, unmodified, against the built program.
package clients_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json/v2"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

var penstock string // the program's path

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "penstock-clients")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	penstock = filepath.Join(dir, "penstock")
	if out, err := exec.Command("go", "build", "-o", penstock, "../../cmd/penstock").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, out))
	}
	m.Run()
}

// server is a running penstock. Key and Cert are empty unless it is secured.
type server struct {
	Model string `json:"model"`
	URL   string `json:"url"`
	GRPC  string `json:"grpc"`
	Key   string `json:"key"`
	Cert  string `json:"cert"`

	client *http.Client
}

var listening = regexp.MustCompile(`(?s)msg=listening http=(\S+) grpc=(\S+).*msg=ready`)

// serve starts a server, which must exit cleanly when the test ends. A secured one has TLS and a key.
func serve(t *testing.T, dir, name string, secured bool, flags ...string) server {
	t.Helper()
	s, scheme := server{Model: name, client: &http.Client{Transport: &http.Transport{}}}, "http://"
	flags = append([]string{"serve", dir, "--name", name, "--device=cpu", "--threads=1", "--http-port=0", "--grpc-port=0"}, flags...)
	if secured {
		cert, key, roots := selfSigned(t)
		s.Key, s.Cert, scheme = rand.Text(), cert, "https://"
		s.client.Transport = &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, ForceAttemptHTTP2: true}
		flags = append(flags, "--api-key", s.Key, "--tls-cert", cert, "--tls-key", key)
	}
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	testutil.NoError(t, err)
	defer log.Close()
	process := command(t, penstock, flags...)
	process.Stderr = log
	process.Cancel = func() error { return process.Process.Signal(syscall.SIGTERM) }
	testutil.NoError(t, process.Start())
	exited := make(chan struct{})
	go func() {
		_ = process.Wait() // its error would only say that the test's context ended
		close(exited)
	}()
	t.Cleanup(func() {
		<-exited
		if !process.ProcessState.Success() {
			t.Errorf("the server ended with %v:\n%s", process.ProcessState, testutil.ReadFile(t, log.Name()))
		}
	})
	for {
		if match := listening.FindStringSubmatch(testutil.ReadFile(t, log.Name())); match != nil {
			s.URL, s.GRPC = scheme+match[1], match[2]
			return s
		}
		select {
		case <-exited:
			t.Fatal("the server did not start")
		case <-time.After(10 * time.Millisecond):
		}
	}
}

// selfSigned gives the files of a certificate for loopback and of its key, and a pool that trusts it.
func selfSigned(t *testing.T) (certFile, keyFile string, roots *x509.CertPool) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	testutil.NoError(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "penstock test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	testutil.NoError(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	testutil.NoError(t, err)
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	roots = x509.NewCertPool()
	roots.AppendCertsFromPEM(cert)
	return writeFile(t, cert), writeFile(t, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})), roots
}

// call is plain HTTP, which the clients are compared with.
func (s server) call(t *testing.T, method, path string, body []byte) []byte {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, s.URL+path, bytes.NewReader(body))
	testutil.NoError(t, err)
	request.Header.Set("Authorization", "Bearer "+s.Key)
	response, err := s.client.Do(request)
	testutil.NoError(t, err)
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	testutil.NoError(t, err)
	if response.StatusCode != http.StatusOK {
		t.Fatalf("%s: %s: %s", path, response.Status, reply)
	}
	return reply
}

type object = map[string]any

func (s server) post(t *testing.T, path string, body object, reply any) {
	t.Helper()
	testutil.NoError(t, json.Unmarshal(s.call(t, http.MethodPost, path, testutil.Must(json.Marshal(body))), reply))
}

// tool gives the path of a program that make installs.
func tool(t *testing.T, name string) string {
	t.Helper()
	path, err := filepath.Abs(filepath.Join("../../.tools", name))
	testutil.NoError(t, err)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v; make integration-clients and make slow-clients install what they need", err)
	}
	return path
}

// command prepares a process that sees none of the user's settings, keys or proxies.
func command(t *testing.T, program string, args ...string) *exec.Cmd {
	process := exec.CommandContext(t.Context(), program, args...)
	process.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "DO_NOT_TRACK=1", "AWS_EC2_METADATA_DISABLED=true"}
	return process
}

func mustRun(t *testing.T, process *exec.Cmd) string {
	t.Helper()
	out, err := process.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", filepath.Base(process.Path), err, out)
	}
	return string(out)
}

func wantFailure(t *testing.T, process *exec.Cmd, message ...string) {
	t.Helper()
	out, err := process.CombinedOutput()
	testutil.Equal(t, err != nil, true, "failed")
	testutil.Contains(t, string(out), message...)
}

func writeFile(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	testutil.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}
