package store

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestFolder(t *testing.T) {
	h := newTestHub(t)
	t.Chdir(t.TempDir())
	if err := errors.Join(os.MkdirAll("org/name", 0o777), os.WriteFile("weights.gguf", nil, 0o666)); err != nil {
		t.Fatal(err)
	}
	got, err := Resolve(t.Context(), "org/name/", Options{})
	if dir, _ := filepath.Abs("org/name"); err != nil || got != (Model{Dir: dir, Name: "name"}) {
		t.Errorf("got %+v, %v", got, err)
	}
	for model, want := range map[string]string{"org/name": "name", "org/other@v1": "org/other", "gpt2": "gpt2"} {
		if got := Name(model); got != want {
			t.Errorf("%s is named %q, want %q", model, got, want)
		}
	}
	for model, want := range map[string]string{
		"./org/typo":          "there is no folder",
		"/no/such/folder":     "there is no folder",
		"a/b/c":               "there is no folder",
		"":                    "there is no folder",
		"org/other@../../x":   "there is no folder",
		"org/other@":          "there is no folder",
		"org--other":          "there is no folder",
		"weights.gguf":        "is a file",
		"gs://bucket/prefix":  "gs:// addresses are not supported",
		"./weights.gguf/deep": "not a directory",
	} {
		_, err := Resolve(t.Context(), model, Options{})
		testutil.ErrorContains(t, err, want)
	}
	if len(h.requests) != 0 {
		t.Errorf("the hub was asked about a path: %v", h.requests[0].URL)
	}
}

func TestCacheLayout(t *testing.T) {
	h := newTestHub(t)
	var progress bytes.Buffer
	got, err := Resolve(t.Context(), "org/name", Options{Progress: &progress})
	repo := filepath.Join(h.cache, "models--org--name")
	want := Model{Dir: filepath.Join(repo, "snapshots", firstCommit), Name: "org/name", Revision: firstCommit}
	if err != nil || got != want {
		t.Fatalf("got %+v, %v; want %+v", got, err, want)
	}
	h.wantModel(t, got.Dir)
	if ref, _ := os.ReadFile(filepath.Join(repo, "refs", "main")); string(ref) != firstCommit {
		t.Errorf("refs/main holds %q", ref)
	}
	link, _ := os.Readlink(filepath.Join(got.Dir, weightsFile))
	if want := fmt.Sprintf("../../blobs/%x", sha256.Sum256(h.files[weightsFile])); link != want {
		t.Errorf("the weights link to %q, want %q", link, want)
	}
	const lines = "downloading model.safetensors: 0% of 1.1 MB\ndownloading model.safetensors: 100% of 1.1 MB\n"
	if progress.String() != lines {
		t.Errorf("progress was %q", progress.String())
	}
	if byPath, err := Resolve(t.Context(), got.Dir, Options{}); err != nil || byPath != want {
		t.Errorf("the snapshot's own path gave %+v, %v", byPath, err)
	}
}

func TestNames(t *testing.T) {
	for _, model := range []string{"gpt2", "org/name@refs/pr/1", "org/name@" + firstCommit} {
		t.Run(model, func(t *testing.T) {
			h := newTestHub(t)
			h.repo, _, _ = strings.Cut(model, "@")
			online := mustFetch(t, model, Options{})
			h.wantModel(t, online.Dir)
			t.Setenv("HF_HUB_OFFLINE", "1")
			if offline := mustFetch(t, model, Options{}); offline != online || online.Name != h.repo {
				t.Errorf("online %+v, offline %+v", online, offline)
			}
		})
	}
}

func TestIndexChoosesTheShards(t *testing.T) {
	h := newTestHub(t)
	delete(h.files, weightsFile)
	h.files[indexFile] = []byte(`{"weight_map": {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}}`)
	for _, name := range []string{"1.safetensors", "2.safetensors", "consolidated.safetensors"} {
		h.files[name] = []byte(name)
	}
	h.wantFiles(t, mustFetch(t, "org/name", Options{}).Dir,
		configFile, "generation_config.json", tokenizerFile, "chat_template.jinja", indexFile, "1.safetensors", "2.safetensors")
}

func TestEveryTokenizerFileIsFetched(t *testing.T) {
	h := newTestHub(t)
	names := []string{"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "chat_template.json"}
	for _, name := range names {
		h.files[name] = []byte(name)
	}
	h.wantFiles(t, mustFetch(t, "org/name", Options{}).Dir,
		append(names, configFile, "generation_config.json", tokenizerFile, "chat_template.jinja", weightsFile)...)
}

func TestNewCommitReusesBlobs(t *testing.T) {
	h := newTestHub(t)
	mustFetch(t, "org/name", Options{})
	h.edit(func() { h.commit, h.files[configFile] = secondCommit, []byte(`{"new": true}`) })
	got := mustFetch(t, "org/name", Options{})
	h.wantModel(t, got.Dir)
	if got.Revision != secondCommit || len(h.ranges()) != 1 {
		t.Errorf("got revision %s after %d downloads of the weights", got.Revision, len(h.ranges()))
	}
}

func TestConfigOnly(t *testing.T) {
	h := newTestHub(t)
	h.wantFiles(t, mustFetch(t, "org/name", Options{ConfigOnly: true}).Dir, configFile, "generation_config.json")
	t.Setenv("HF_HUB_OFFLINE", "true")
	mustFetch(t, "org/name", Options{ConfigOnly: true})
	_, err := fetch(t, "org/name", Options{})
	testutil.ErrorContains(t, err, "no complete copy", "HF_HUB_OFFLINE")

	t.Setenv("HF_HUB_OFFLINE", "0")
	whole := mustFetch(t, "org/name", Options{})
	h.edit(func() { h.commit = secondCommit })
	mustFetch(t, "org/name", Options{ConfigOnly: true})
	t.Setenv("HF_HUB_OFFLINE", "1")
	if got := mustFetch(t, "org/name", Options{}); got != whole {
		t.Errorf("a newer config displaced the whole model: %+v", got)
	}
}

func TestCheckComesBeforeTheWeights(t *testing.T) {
	h := newTestHub(t)
	_, err := fetch(t, "org/name", Options{Check: func(dir string) error {
		config, _ := os.ReadFile(filepath.Join(dir, configFile))
		return fmt.Errorf("unusable: %s", config)
	}})
	testutil.ErrorContains(t, err, `unusable: {"model_type"`)
	if len(h.ranges()) != 0 {
		t.Error("the weights were downloaded")
	}
}

func TestCacheStandsInForTheHub(t *testing.T) {
	h := newTestHub(t)
	want := mustFetch(t, "org/name", Options{})
	check := func(when string) {
		t.Helper()
		var progress bytes.Buffer
		f := newImpatient(t, "org/name", Options{Progress: &progress, Fallback: Always})
		f.hub.cachedTimeout, f.hub.metadataTimeout = time.Millisecond, time.Hour
		got, err := f.resolve(t.Context())
		if err != nil || got != want || !strings.Contains(progress.String(), "cached copy") {
			t.Errorf("when the hub %s: got %+v, %v, and the note %q", when, got, err, progress.String())
		}
	}
	h.edit(func() {
		h.intercept = func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true }
	})
	check("hangs")
	h.api.Close()
	check("is down")

	if err := os.RemoveAll(filepath.Join(h.cache, "models--org--name", "blobs")); err != nil {
		t.Fatal(err)
	}
	_, err := fetch(t, "org/name", Options{})
	testutil.ErrorContains(t, err, "cannot reach "+h.api.URL, "check the network")
}

func TestRefusals(t *testing.T) {
	without := func(file string) func(*testHub) { return func(h *testHub) { delete(h.files, file) } }
	index := func(shard string) func(*testHub) {
		return func(h *testHub) {
			delete(h.files, weightsFile)
			h.files[indexFile] = fmt.Appendf(nil, `{"weight_map": {"a": %q}}`, shard)
			h.files["../../../../escaped.safetensors"] = []byte("x")
		}
	}
	answer := func(path string, write func(http.ResponseWriter)) func(*testHub) {
		return func(h *testHub) {
			h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				if !strings.Contains(r.URL.Path, path) {
					return false
				}
				write(w)
				return true
			}
		}
	}
	for name, c := range map[string]struct {
		model string
		setUp func(*testHub)
		want  []string
	}{
		"unknown":      {"org/typo", func(*testHub) {}, []string{"not a folder here", "no such model", "spelling", "HF_TOKEN"}},
		"bad revision": {"org/name@v9", func(*testHub) {}, []string{`no branch, tag or commit "v9"`, "leave out"}},
		"gated": {"org/name", answer("/resolve/", func(w http.ResponseWriter) { refuse(w, 401, "GatedRepo") }),
			[]string{"is gated", "accept its terms", "HF_TOKEN"}},
		"overloaded": {"org/name", answer("/", func(w http.ResponseWriter) { refuse(w, 503, "") }),
			[]string{"503", "try again later"}},
		"only .bin":    {"org/name", without(weightsFile), []string{"no model.safetensors", "save_pretrained"}},
		"no tokenizer": {"org/name", without(tokenizerFile), []string{"no tokenizer.json", "save_pretrained"}},
		"no config":    {"org/name", without(configFile), []string{"no config.json", "transformers format"}},
		"adapter": {"org/name", func(h *testHub) { h.files = map[string][]byte{"adapter_config.json": nil} },
			[]string{"only an adapter", "merge"}},
		"missing shard":  {"org/name", index("gone.safetensors"), []string{"gone.safetensors", "lacks"}},
		"pickled shard":  {"org/name", index("pytorch_model.bin"), []string{"not a safetensors file"}},
		"escaping shard": {"org/name", index("../../../../escaped.safetensors"), []string{"not a safetensors file beside it"}},
		"escaping commit": {"org/name", func(h *testHub) { h.commit = "../../../escaped" },
			[]string{"did not answer as a Hugging Face hub"}},
		"escaping etag": {"org/name", answer("/resolve/", func(w http.ResponseWriter) {
			w.Header().Set("ETag", `"../../../escaped"`)
			w.Header().Set("Content-Length", "0")
		}), []string{"no usable ETag"}},
		"login page": {"org/name", answer("/", func(w http.ResponseWriter) { fmt.Fprint(w, "<html>") }),
			[]string{"HF_ENDPOINT"}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newTestHub(t)
			c.setUp(h)
			_, err := fetch(t, c.model, Options{})
			testutil.ErrorContains(t, err, c.want...)
			if beside, _ := os.ReadDir(filepath.Dir(h.cache)); len(beside) > 1 || len(h.ranges()) > 0 {
				t.Errorf("%d downloads of weights, and beside the cache lie %v", len(h.ranges()), beside)
			}
		})
	}
}

func TestUnwritableCache(t *testing.T) {
	newTestHub(t)
	t.Setenv("HF_HOME", os.DevNull)
	_, err := fetch(t, "org/name", Options{})
	testutil.ErrorContains(t, err, "cannot write to the model cache", "HF_HOME")
}

func TestTokenGoesOnlyToTheHub(t *testing.T) {
	h := newTestHub(t)
	t.Setenv("HF_TOKEN", "test-token")
	mustFetch(t, "org/name", Options{})
	for _, r := range h.requests {
		want := "Bearer test-token"
		if "http://"+r.Host == h.storage.URL {
			want = ""
		}
		if got := r.Header.Get("Authorization"); got != want {
			t.Errorf("%s%s got Authorization %q, want %q", r.Host, r.URL, got, want)
		}
	}
	if len(h.ranges()) == 0 {
		t.Error("nothing was redirected to the storage")
	}
}

func TestSettings(t *testing.T) {
	home := clearEnvironment(t)
	for _, dir := range []string{".cache/huggingface", "xdg/huggingface", "hf"} {
		path := filepath.Join(home, dir)
		if err := errors.Join(os.MkdirAll(path, 0o777), os.WriteFile(path+"/token", []byte("saved in "+dir+"\n"), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	// Each variable overrides those before it.
	for _, c := range []struct{ variable, value, cache, token string }{
		{"HF_ENDPOINT", "", ".cache/huggingface/hub", "saved in .cache/huggingface"},
		{"XDG_CACHE_HOME", home + "/xdg", "xdg/huggingface/hub", "saved in xdg/huggingface"},
		{"HF_HOME", "~/hf", "hf/hub", "saved in hf"},
		{"HF_HUB_CACHE", home + "/models", "models", "saved in hf"},
		{"HF_TOKEN_PATH", home + "/absent", "models", ""},
		{"HF_TOKEN", "given", "models", "given"},
	} {
		t.Setenv(c.variable, c.value)
		s, err := readSettings()
		if err != nil || s.cacheDir != filepath.Join(home, c.cache) || s.token != c.token {
			t.Errorf("with %s: cache %s, token %q, error %v", c.variable, s.cacheDir, s.token, err)
		}
	}
	t.Setenv("HF_HUB_ETAG_TIMEOUT", "1e30")
	if s, _ := readSettings(); s.metadataTimeout < time.Hour {
		t.Errorf("a huge timeout became %v", s.metadataTimeout)
	}
	t.Setenv("HF_ENDPOINT", "mirror.example")
	_, err := readSettings()
	testutil.ErrorContains(t, err, "HF_ENDPOINT", "https://")
}
