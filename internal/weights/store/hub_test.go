package store

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json/v2"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	firstCommit  = strings.Repeat("a", 40)
	secondCommit = strings.Repeat("b", 40)
)

// testHub serves one repository as the real hub does: small files itself, and weights by a
// redirect to storage on another port.
type testHub struct {
	api, storage *httptest.Server
	cache        string

	mu     sync.Mutex
	repo   string
	commit string
	files  map[string][]byte
	// intercept may answer any request in the hub's place.
	intercept func(http.ResponseWriter, *http.Request) (handled bool)
	requests  []*http.Request
}

// newTestHub also points the environment at the hub and at an empty cache.
func newTestHub(t *testing.T) *testHub {
	weights := make([]byte, 1<<20+12345)
	_, _ = rand.NewChaCha8([32]byte{}).Read(weights)
	h := &testHub{repo: "org/name", commit: firstCommit, files: map[string][]byte{
		configFile:               []byte(`{"model_type": "llama"}`),
		"generation_config.json": []byte(`{}`),
		tokenizerFile:            []byte(`{"model": {}}`),
		"chat_template.jinja":    {},
		weightsFile:              weights,
		"pytorch_model.bin":      []byte("pickle"),
		"onnx/model.onnx":        []byte("onnx"),
	}}
	h.api, h.storage = httptest.NewServer(h), httptest.NewServer(h)
	t.Cleanup(h.api.Close)
	t.Cleanup(h.storage.Close)
	home := clearEnvironment(t)
	t.Setenv("HF_ENDPOINT", h.api.URL)
	h.cache = filepath.Join(home, ".cache", "huggingface", "hub")
	return h
}

func clearEnvironment(t *testing.T) (home string) {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if strings.HasPrefix(name, "HF_") || strings.HasPrefix(name, "HUGGING") || name == "XDG_CACHE_HOME" {
			t.Setenv(name, "")
		}
	}
	home = t.TempDir()
	t.Setenv("HOME", home)
	return home
}

func (h *testHub) edit(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

// onDownload intercepts the storage's transfers, counted from 0.
func (h *testHub) onDownload(handle func(attempt int, w http.ResponseWriter, r *http.Request) bool) {
	h.edit(func() {
		h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
			return strings.HasPrefix(r.URL.Path, "/storage/") && handle(len(h.ranges())-1, w, r)
		}
	})
}

// ranges lists the Range header of each request to the storage.
func (h *testHub) ranges() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var ranges []string
	for _, r := range h.requests {
		if strings.HasPrefix(r.URL.Path, "/storage/") {
			ranges = append(ranges, r.Header.Get("Range"))
		}
	}
	return ranges
}

func (h *testHub) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h.mu.Lock()
	h.requests = append(h.requests, r)
	repo, commit, files, intercept := h.repo, h.commit, maps.Clone(h.files), h.intercept
	h.mu.Unlock()
	if intercept != nil && intercept(w, r) {
		return
	}
	if revision, ok := strings.CutPrefix(r.URL.EscapedPath(), "/api/models/"+repo+"/revision/"); ok {
		serveListing(w, revision, commit, files)
	} else if name, ok := strings.CutPrefix(r.URL.Path, "/"+repo+"/resolve/"+commit+"/"); ok {
		content := files[name]
		if strings.HasSuffix(name, ".safetensors") {
			w.Header().Set("X-Linked-Etag", fmt.Sprintf(`"%x"`, sha256.Sum256(content)))
			w.Header().Set("X-Linked-Size", strconv.Itoa(len(content)))
			http.Redirect(w, r, h.storage.URL+"/storage/"+name, http.StatusFound)
		} else {
			http.Redirect(w, r, "/small/"+name, http.StatusTemporaryRedirect)
		}
	} else if name, ok := strings.CutPrefix(r.URL.Path, "/small/"); ok {
		w.Header().Set("ETag", fmt.Sprintf(`W/"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(files[name]), files[name]))))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(files[name]))
	} else if name, ok := strings.CutPrefix(r.URL.Path, "/storage/"); ok {
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(files[name]))
	} else {
		refuse(w, http.StatusUnauthorized, "RepoNotFound")
	}
}

func serveListing(w http.ResponseWriter, revision, commit string, files map[string][]byte) {
	if !slices.Contains([]string{"main", "refs%2Fpr%2F1", commit}, revision) {
		refuse(w, http.StatusNotFound, "RevisionNotFound")
		return
	}
	var siblings []map[string]string
	for name := range files {
		siblings = append(siblings, map[string]string{"rfilename": name})
	}
	_ = json.MarshalWrite(w, map[string]any{"sha": commit, "siblings": siblings})
}

func refuse(w http.ResponseWriter, status int, code string) {
	w.Header().Set("X-Error-Code", code)
	w.WriteHeader(status)
}

// sendPart promises the rest of the content, from where the request asks, and sends n bytes of it.
func sendPart(w http.ResponseWriter, r *http.Request, content []byte, n int) {
	offset, status := 0, http.StatusOK
	if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &offset); err == nil {
		status = http.StatusPartialContent
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(content)-offset))
	w.WriteHeader(status)
	_, _ = w.Write(content[offset:min(offset+n, len(content))])
	w.(http.Flusher).Flush()
}

// newImpatient is the fetcher that Resolve would use, without its waits between attempts.
func newImpatient(t *testing.T, model string, o Options) *hubFetcher {
	t.Helper()
	name, ok := parseName(model)
	s, err := readSettings()
	if !ok || err != nil {
		t.Fatalf("name accepted: %v; settings: %v", ok, err)
	}
	s.retryWait = 0
	return newHubFetcher(name, s, o)
}

func fetch(t *testing.T, model string, o Options) (Model, error) {
	t.Helper()
	return newImpatient(t, model, o).resolve(t.Context())
}

func mustFetch(t *testing.T, model string, o Options) Model {
	t.Helper()
	found, err := fetch(t, model, o)
	if err != nil {
		t.Fatal(err)
	}
	return found
}

// wantFiles checks that dir holds exactly the named files, with the hub's content.
func (h *testHub) wantFiles(t *testing.T, dir string, names ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil || len(entries) != len(names) {
		t.Fatalf("the folder holds %v (%v), want %v", entries, err, names)
	}
	for _, name := range names {
		if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || !bytes.Equal(got, h.files[name]) {
			t.Errorf("%s differs from the hub's (%v)", name, err)
		}
	}
}

func (h *testHub) wantModel(t *testing.T, dir string) {
	t.Helper()
	h.wantFiles(t, dir, configFile, "generation_config.json", tokenizerFile, "chat_template.jinja", weightsFile)
}
