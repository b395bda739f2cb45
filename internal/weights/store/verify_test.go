package store

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/json/v2"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// harms are what a crash or a full disk does to a file.
var harms = map[string]func(data []byte) []byte{
	"cut":    func(data []byte) []byte { return data[:len(data)/2] },
	"zeroed": func(data []byte) []byte { return append(data[:len(data)-1], 0) },
}

func harm(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	data, err := os.ReadFile(path)
	testutil.NoError(t, err, os.WriteFile(path, change(data), 0o666))
}

// serve resolves and loads a model as a server does.
func serve(t *testing.T, model string, load func() error) error {
	found, err := Resolve(t.Context(), model, Options{Overlap: true, Fallback: Always})
	if err != nil {
		return err
	}
	return Load(t.Context(), load, found)
}

func loads() error { return nil }

func wantRefusedByAll(t *testing.T, model string, want ...string) {
	t.Helper()
	_, err := Resolve(t.Context(), model, Options{})
	testutil.ErrorContains(t, err, want...)
	testutil.ErrorContains(t, serve(t, model, loads), want...)
	testutil.ErrorContains(t, serve(t, model, func() error { return errors.New("a symptom") }), want...)
}

func TestDamageIsRefusedAndDownloadedAgain(t *testing.T) {
	model := newModel(1, 100)
	hub := func(t *testing.T) *testHub {
		h := newTestHub(t)
		h.files = model
		return h
	}
	for source, prepare := range map[string]func(t *testing.T) string{
		"hub":    func(t *testing.T) string { return hub(t).repo },
		"mirror": func(t *testing.T) string { return hub(t).mirror("1-2", false, nil).repo },
		"published prefix": func(t *testing.T) string {
			newFakeS3(t)
			testutil.NoError(t, Publish(t.Context(), testAddress, PublishOptions{}, model.write))
			return testAddress
		},
		"synced prefix": func(t *testing.T) string { newFakeS3(t).sync(model); return testAddress },
		"multipart prefix": func(t *testing.T) string {
			s := newFakeS3(t)
			s.etag = func([]byte) string { return `"abc-2"` }
			s.sync(model)
			return testAddress
		},
	} {
		t.Run(source, func(t *testing.T) {
			name := prepare(t)
			found, err := Resolve(t.Context(), name, Options{})
			testutil.NoError(t, err)
			for _, file := range namesIn(found.Dir) {
				for _, change := range harms {
					harm(t, filepath.Join(found.Dir, file), change)
					wantRefusedByAll(t, name, file, "`penstock download "+name+"`")
					wantRefusedByAll(t, found.Dir, file, "penstock download")
					t.Setenv("HF_HUB_OFFLINE", "1")
					wantRefusedByAll(t, name, file)
					t.Setenv("HF_HUB_OFFLINE", "")

					_, err = Resolve(t.Context(), name, Options{Repair: true})
					testutil.NoError(t, err, serve(t, name, loads))
					wantResolved(t, name, model)
				}
			}
		})
	}
}

func TestDamagedPublishedFolderIsRefused(t *testing.T) {
	model := newModel(1, 100)
	for file := range model {
		for _, change := range harms {
			dest := t.TempDir()
			testutil.NoError(t, Publish(t.Context(), dest, PublishOptions{}, model.write), serve(t, dest, loads))
			harm(t, filepath.Join(dest, file), change)
			wantRefusedByAll(t, dest, file, manifestFile)
		}
	}
}

func TestDamagedBlobIsNotTakenIntoANewCommit(t *testing.T) {
	h := newTestHub(t)
	harm(t, filepath.Join(mustFetch(t, h.repo, Options{}).Dir, weightsFile), harms["zeroed"])
	h.edit(func() { h.commit = secondCommit })
	wantRefusedByAll(t, h.repo, "model.safetensors does not match its checksum")
	h.wantModel(t, mustFetch(t, h.repo, Options{Repair: true}).Dir)
}

func TestLostBlobIsNotAnAbsentTemplate(t *testing.T) {
	h := newTestHub(t)
	blob, err := filepath.EvalSymlinks(filepath.Join(mustFetch(t, h.repo, Options{}).Dir, "chat_template.jinja"))
	testutil.NoError(t, err, os.Remove(blob))
	t.Setenv("HF_HUB_OFFLINE", "1")
	wantRefusedByAll(t, h.repo, "chat_template.jinja is missing")
}

func TestRepairSparesAFileThatSomebodyPutThere(t *testing.T) {
	h := newTestHub(t)
	dir, edited := mustFetch(t, h.repo, Options{}).Dir, files{configFile: []byte("edited")}
	testutil.NoError(t, os.Remove(filepath.Join(dir, configFile)), edited.write(dir))
	_, err := fetch(t, h.repo, Options{Repair: true})
	testutil.ErrorContains(t, err, configFile, "move it out")
	if got, _ := os.ReadFile(filepath.Join(dir, configFile)); string(got) != "edited" {
		t.Errorf("the file became %s", got)
	}
}

func TestFolderReplacedWhileLoading(t *testing.T) {
	dest, model := t.TempDir(), newModel(1, 100)
	testutil.NoError(t, Publish(t.Context(), dest, PublishOptions{}, model.write))
	model[configFile] = []byte("{}") // so the weights' checksum still holds
	testutil.ErrorContains(t, serve(t, dest, func() error { return Publish(t.Context(), dest, PublishOptions{Force: true}, model.write) }), "replaced")
}

func TestOnlyServingFallsBack(t *testing.T) {
	h := newTestHub(t)
	old := mustFetch(t, h.repo, Options{})
	check := func(cause string, needed Fallback) {
		t.Helper()
		for _, o := range []Options{{}, {Repair: true}, {Fallback: IfUnreachable}, {Fallback: Always}} {
			if got, err := fetch(t, h.repo, o); o.Fallback < needed {
				testutil.ErrorContains(t, err, cause, old.Dir)
			} else if got != old {
				t.Errorf("%+v gave %+v, %v", o, got, err)
			}
		}
	}
	h.edit(func() { h.commit, h.files[weightsFile] = secondCommit, []byte("new") })
	h.onDownload(func(_ int, w http.ResponseWriter, _ *http.Request) bool { refuse(w, 500, ""); return true })
	check("500", Always)
	h.api.Close()
	check("cannot reach", IfUnreachable)
	if got := mustFetch(t, h.repo+"@"+firstCommit, Options{}); got != old {
		t.Errorf("a pinned commit gave %+v", got)
	}
}

func TestOnlyServingDoesWithoutTheStore(t *testing.T) {
	s, model := newFakeS3(t), newModel(1, 100)
	s.sync(model)
	cached := wantFetched(t, model).Dir
	s.Close()
	testutil.ErrorContains(t, fetchError(t), "cannot reach", cached)
}

func TestAdapterReachesTheCheck(t *testing.T) {
	adapter, model := files{adapterFile: []byte("{}")}, newModel(1, 100)
	refuseAdapter := func(dir string) error {
		if exists(filepath.Join(dir, adapterFile)) {
			return errors.New("an adapter")
		}
		return nil
	}
	for source, prepare := range map[string]func(t *testing.T) string{
		"hub, cached without it": func(t *testing.T) string {
			h := newTestHub(t)
			mustFetch(t, h.repo, Options{})
			h.edit(func() { maps.Copy(h.files, adapter) })
			return h.repo
		},
		"synced prefix": func(t *testing.T) string {
			s := newFakeS3(t)
			s.sync(model)
			s.sync(adapter)
			return testAddress
		},
		"published prefix": func(t *testing.T) string {
			s := newFakeS3(t)
			testutil.NoError(t, Publish(t.Context(), testAddress, PublishOptions{}, model.write))
			wantFetched(t, model)
			s.sync(adapter)
			return testAddress
		},
	} {
		t.Run(source, func(t *testing.T) {
			name := prepare(t)
			config, err := Resolve(t.Context(), name, Options{ConfigOnly: true})
			testutil.NoError(t, err)
			testutil.ErrorContains(t, refuseAdapter(config.Dir), "an adapter")
			_, err = Resolve(t.Context(), name, Options{Check: refuseAdapter, Fallback: Always})
			testutil.ErrorContains(t, err, "an adapter")
		})
	}
}

func TestTemplateAddedToAPublishedPrefixIsFetched(t *testing.T) {
	s, model := newFakeS3(t), newModel(1, 100)
	testutil.NoError(t, Publish(t.Context(), testAddress, PublishOptions{}, model.write))
	before := wantFetched(t, model)
	model["chat_template.jinja"] = []byte("added")
	s.sync(model)
	if wantFetched(t, model).Revision == before.Revision {
		t.Error("the revision stayed the same")
	}
}

func TestNamedTemplatesAreFetched(t *testing.T) {
	const name = templateFolder + "/tool_use.jinja"
	h := newTestHub(t)
	h.files[name], h.files[templateFolder+"/../../x.jinja"] = []byte("tools"), nil
	dir := mustFetch(t, h.repo, Options{}).Dir
	if got, err := os.ReadFile(filepath.Join(dir, name)); string(got) != "tools" {
		t.Errorf("got %q, %v", got, err)
	}
	wantNames(t, filepath.Dir(dir), firstCommit)
}

// mirror gives every file the same ETag, and sends the altered ones in place of those that it lists.
func (h *testHub) mirror(etag string, listsHashes bool, altered files) *testHub {
	h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
		if strings.HasPrefix(r.URL.Path, "/api/") {
			var siblings []map[string]any
			for name, data := range h.files {
				file := map[string]any{"rfilename": name}
				if listsHashes && r.URL.Query().Has("blobs") {
					file["size"], file["blobId"] = len(data), fmt.Sprintf("%x", sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(data), data)))
					if isWeights(name) {
						file["blobId"], file["lfs"] = firstCommit, map[string]any{"size": len(data), "sha256": fmt.Sprintf("%x", sha256.Sum256(data))}
					}
				}
				siblings = append(siblings, file)
			}
			_ = json.MarshalWrite(w, map[string]any{"sha": h.commit, "siblings": siblings})
			return true
		}
		name := filepath.Base(r.URL.Path)
		data, isAltered := altered[name]
		if !isAltered || r.Method == http.MethodHead && !listsHashes {
			data = h.files[name]
		}
		w.Header().Set("ETag", etag)
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		_, _ = w.Write(data)
		return true
	}
	return h
}

func TestMirrorWithItsOwnETags(t *testing.T) {
	model := newModel(1, len(`{"seed": 1}`)) // two files of one size and one ETag
	for _, etag := range []string{"5f3a-1b", strings.Repeat("c", 32), strings.Repeat("c", 40), ""} {
		for _, listsHashes := range []bool{true, false} {
			if !listsHashes && (etag == "" || isChecksum(etag)) {
				continue
			}
			h := newTestHub(t)
			h.files = model
			for _, file := range []string{configFile, weightsFile} {
				wrong := [][]byte{append(slices.Clone(model[file]), 0)}
				if listsHashes {
					wrong = append(wrong, model[file][1:], make([]byte, len(model[file])))
				}
				for _, data := range wrong {
					h.edit(func() { h.mirror(etag, listsHashes, files{file: data}) })
					_, err := fetch(t, h.repo, Options{Repair: true})
					testutil.ErrorContains(t, err, file, "HF_ENDPOINT")
				}
			}
			h.edit(func() { h.mirror(etag, listsHashes, nil) })
			wantResolved(t, h.repo, model)
		}
	}
}

func TestWrongBytesCachedUnderAMirrorsETag(t *testing.T) {
	h := newTestHub(t).mirror("5f3a-1b", true, nil)
	cache := newRepoCache(h.cache, repoFolder(h.repo))
	testutil.NoError(t, files{"5f3a-1b": make([]byte, len(h.files[weightsFile]))}.write(cache.blob("")), cache.link(h.commit, weightsFile, "5f3a-1b"))
	wantRefusedByAll(t, h.repo, "model.safetensors does not match its checksum")
	h.wantModel(t, mustFetch(t, h.repo, Options{Repair: true}).Dir)
}

func TestDefaultTemplateInASubfolderIsNotLost(t *testing.T) {
	s, dir := newFakeS3(t), t.TempDir()
	s.sync(newModel(1, 100))
	s.sync(files{defaultTemplate: nil})
	testutil.ErrorContains(t, fetchError(t), defaultTemplate, "move")
	testutil.NoError(t, files{"default.jinja": nil}.write(filepath.Join(dir, templateFolder)))
	_, err := ModelFiles(dir)
	testutil.ErrorContains(t, err, defaultTemplate, "move")
}

func TestArchitectureIsCheckedFirst(t *testing.T) {
	h, o := newTestHub(t), Options{Check: func(string) error { return errors.New("unsupported") }}
	h.files = files{configFile: []byte("{}")}
	newFakeS3(t).sync(h.files)
	t.Setenv("HF_ENDPOINT", h.api.URL)
	for _, model := range []string{h.repo, testAddress, t.TempDir()} {
		_, err := Resolve(t.Context(), model, o)
		testutil.ErrorContains(t, err, "unsupported")
	}
}

func TestPrefixOverwrittenUnderItsManifest(t *testing.T) {
	s, model := newFakeS3(t), newModel(1, 100)
	testutil.NoError(t, Publish(t.Context(), testAddress, PublishOptions{}, model.write))
	wantFetched(t, model)
	s.sync(files{weightsFile: newModel(2, 100)[weightsFile]})
	wantRefusedByAll(t, testAddress, "model.safetensors does not match its checksum")

	s.sync(model)
	s.edit(func() { s.etag = func([]byte) string { return `"new-1"` } })
	wantFetched(t, model)
	s.on(nil)
	if wantFetched(t, model); s.count(readsWeights) != 0 {
		t.Error("unchanged weights were read again")
	}
}
