package deploy

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/internal/weights/store"
)

func TestAFoldersAddressFollowsItsModelAndProfile(t *testing.T) {
	address := func(dir string, profile submission.Profile) string {
		a := artifact{source: dir, format: profile.Format()}
		testutil.NoError(t, a.identify(t.Context()))
		return a.address()
	}
	first, dir := address(fixture.Tiny(t, "llama"), "int8"), fixture.Copy(t, fixture.Tiny(t, "llama"))
	testutil.NoError(t, os.WriteFile(filepath.Join(dir, "submission.json"), nil, 0o600))
	if address(dir, "int8") != first || address(dir, "fp8") == first {
		t.Error("the address depends on the folder's place or other files, or not on the profile")
	}
	a := artifact{source: dir}
	testutil.NoError(t, a.identify(t.Context()))
	weights, err := os.ReadFile(filepath.Join(dir, "model.safetensors"))
	testutil.NoError(t, err)
	weights[len(weights)-2]++
	testutil.NoError(t, os.WriteFile(filepath.Join(dir, "model.safetensors"), weights, 0o600))
	if address(dir, "int8") == first {
		t.Error("one changed weight kept the address")
	}
	if err := a.write(t.Context(), t.TempDir(), nil); err == nil || !strings.Contains(err.Error(), "changed while") {
		t.Errorf("new weights were written for the old address: %v", err)
	}
}

func TestAShardThatWouldNotBeHashedIsRefused(t *testing.T) {
	for shard, refused := range map[string]bool{"./a.safetensors": false, "weights/a.safetensors": true, "a.bin": true} {
		dir := t.TempDir()
		testutil.NoError(t, os.WriteFile(filepath.Join(dir, "model.safetensors.index.json"), fmt.Appendf(nil, `{"weight_map": {"w": %q}}`, shard), 0o600))
		if _, err := digestFolder(t.Context(), dir); (err != nil) != refused {
			t.Errorf("%s gave %v", shard, err)
		}
	}
}

func TestACopyHoldsOnlyWhatCanBePublished(t *testing.T) {
	source := fixture.Copy(t, fixture.Tiny(t, "llama"))
	for _, stray := range []string{"diffusion.safetensors.index.json", "model (1).safetensors", "train.py"} {
		testutil.NoError(t, os.WriteFile(filepath.Join(source, stray), nil, 0o600))
	}
	testutil.NoError(t, store.Publish(t.Context(), filepath.Join(t.TempDir(), "copy"), store.PublishOptions{},
		func(dir string) error { return copyModel(t.Context(), dir, source) }))
}

func TestEveryProfileIsWritten(t *testing.T) {
	for source, names := range map[string][]submission.Profile{
		fixture.Tiny(t, "llama"):                          {"none", "int8", "fp8", "int4"},
		fixture.Classifier(t, "llama-1").Dir:              {"int4"},
		fixture.Testdata(t, "quantized", "penstock-int8"): {"int8"},
	} {
		for _, profile := range names {
			a, dir := artifact{source: source, format: profile.Format()}, t.TempDir()
			testutil.NoError(t, a.identify(t.Context()))
			testutil.NoError(t, a.write(t.Context(), dir, nil))
			if config, err := model.ReadConfig(dir); err != nil || config.Quantization.Format != profile.Format() {
				t.Errorf("%s in %s: got %+v, %v", source, profile, config, err)
			}
		}
	}
}

// startHub serves a folder under every name, at the commit that is stored.
func startHub(t *testing.T, dir string, commit *atomic.Value) *httptest.Server {
	hub := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.URL.Path, "/api/") {
			fmt.Fprintf(w, `{"sha": %q, "siblings": [{"rfilename": "config.json"}, {"rfilename": "tokenizer.json"}, {"rfilename": "model.safetensors"}]}`, commit.Load())
			return
		}
		file := filepath.Join(dir, path.Base(r.URL.Path))
		data, _ := os.ReadFile(file) // ServeFile reports it
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(data)))
		http.ServeFile(w, r, file)
	}))
	t.Cleanup(hub.Close)
	for name, value := range map[string]string{"HF_ENDPOINT": hub.URL, "HF_HOME": t.TempDir(), "HF_HUB_CACHE": t.TempDir(), "HF_HUB_OFFLINE": "", "HF_TOKEN": "test"} {
		t.Setenv(name, value)
	}
	return hub
}

func TestAMovedBranchIsNeverTakenFromTheCache(t *testing.T) {
	var commit atomic.Value
	hub := startHub(t, fixture.Tiny(t, "llama"), &commit)
	addresses, a := map[string]bool{}, artifact{source: "org/name"}
	for _, digit := range []string{"a", "b"} {
		commit.Store(strings.Repeat(digit, 40))
		testutil.NoError(t, a.identify(t.Context()))
		testutil.NoError(t, a.write(t.Context(), t.TempDir(), nil))
		addresses[a.address()] = true
	}
	pinned := artifact{source: "org/name@" + strings.Repeat("b", 40)}
	testutil.NoError(t, pinned.identifyOffline(t.Context()))
	if len(addresses) != 2 || pinned.address() != a.address() {
		t.Errorf("two commits gave %v, and the second, pinned, %s", addresses, pinned.address())
	}
	hub.Close()
	if err := a.identify(t.Context()); err == nil || !strings.Contains(err.Error(), "cannot reach") {
		t.Errorf("with the hub down, got %v", err)
	}
}
