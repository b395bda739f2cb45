package store

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestPrefixOfAnotherTool(t *testing.T) {
	s, model := newFakeS3(t), newModel(1, 20*testPart+1)
	model["chat_template.jinja"] = nil
	s.sync(model)
	s.sync(files{"": nil, "..": nil, "../../escaped": nil, "sub/" + configFile: nil, "pytorch_model.bin": nil})
	config, err := Resolve(t.Context(), testAddress, Options{ConfigOnly: true})
	testutil.NoError(t, err)
	wantNames(t, config.Dir, configFile)
	_, err = Resolve(t.Context(), testAddress, Options{Check: func(string) error { return errors.New("unusable") }})
	testutil.ErrorContains(t, err, "unusable")
	if s.count(readsWeights) != 0 {
		t.Error("the weights were downloaded before they were wanted")
	}

	first := wantFetched(t, model)
	if first.Name != "chat" || Name(testAddress+"/") != "chat" || Name("s3://models") != "models" {
		t.Errorf("the model is named %q", first.Name)
	}
	if again := wantFetched(t, model); again != first || s.count(readsWeights) != 21 {
		t.Errorf("got %+v and then %+v, in %d requests for 21 ranges", first, again, s.count(readsWeights))
	}
	next := newModel(2, 20*testPart+1)
	next["chat_template.jinja"] = nil
	s.sync(next)
	second := wantFetched(t, next)
	if second.Revision == first.Revision || !model.areIn(first.Dir) {
		t.Error("the new model disturbed the old one's folder")
	}

	s.Close()
	var notes bytes.Buffer
	got, err := smallBucket(t, testAddress).resolve(t.Context(), Options{Progress: &notes, Fallback: IfUnreachable})
	if err != nil || got != second || !strings.Contains(notes.String(), "cached copy") {
		t.Errorf("with the store down: got %+v, %v, and the note %q", got, err, notes.String())
	}
	_, err = smallBucket(t, "s3://models/other").resolve(t.Context(), Options{})
	testutil.ErrorContains(t, err, "cannot reach "+s.URL)
}

func TestRangesAreParallel(t *testing.T) {
	s, model := newFakeS3(t), newModel(1, parallelParts*testPart)
	s.sync(model)
	var arrived sync.WaitGroup
	arrived.Add(parallelParts)
	s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if readsWeights(r) {
			arrived.Done()
			arrived.Wait()
		}
		serve(w, r)
	})
	wantFetched(t, model)
}

func TestBrokenRangesResume(t *testing.T) {
	s, model := newFakeS3(t), newModel(1, 5*testPart)
	s.sync(model)
	from := func(r *http.Request) (offset int) {
		_, _ = fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &offset)
		return offset
	}
	s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if from(r) >= 3*testPart {
			panic(http.ErrAbortHandler)
		}
		relay(w, r, serve, func(body []byte) []byte {
			if readsWeights(r) {
				return body[:300]
			}
			return body
		})
	})
	testutil.ErrorContains(t, fetchError(t), "model.safetensors broke off", "run again")
	s.on(nil)
	wantFetched(t, model)
	if s.count(func(r *http.Request) bool { return readsWeights(r) && from(r) < 3*testPart }) != 0 {
		t.Error("the second run did not resume")
	}
}

func TestPrefixChangesDuringDownload(t *testing.T) {
	s, next := newFakeS3(t), newModel(2, 20*testPart)
	s.etag = func(data []byte) string { return fmt.Sprintf(`"%x-3"`, data[len(data)-2:]) } // no checksum
	s.sync(newModel(1, 20*testPart))
	var ranges atomic.Int32
	s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if readsWeights(r) && ranges.Add(1) == 12 {
			s.sync(next)
		}
		serve(w, r)
	})
	wantFetched(t, next)
}

func TestEncryptedObjectsHaveNoMD5(t *testing.T) {
	s, model := newFakeS3(t), newModel(1, 3*testPart)
	md5Of := s.etag
	s.etag = func(data []byte) string { return md5Of(append([]byte("encrypted"), data...)) }
	s.sync(model)
	testutil.ErrorContains(t, fetchError(t), "does not match its checksum")
	s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		w.Header().Set("X-Amz-Server-Side-Encryption", "aws:kms")
		serve(w, r)
	})
	wantFetched(t, model)
	testutil.NoError(t, smallBucket(t, testAddress+"-copy").publish(t.Context(), PublishOptions{}, model.fill))
}

func TestDamagedPrefix(t *testing.T) {
	index := func(shard string) files {
		return files{indexFile: fmt.Appendf(nil, `{"weight_map": {"a": %q}}`, shard), "../x.safetensors": nil}
	}
	for _, c := range []struct {
		want    string
		change  files
		deleted []string
	}{
		{"model.safetensors does not match its checksum", files{weightsFile: make([]byte, 100)}, nil},
		{"model.safetensors has 99 bytes", files{weightsFile: make([]byte, 99)}, nil},
		{"lists tokenizer.json, which is missing", nil, []string{tokenizerFile}},
		{"upgrade penstock", files{manifestFile: []byte(`{"format_version": 2}`)}, nil},
		{"penstock.json is damaged", files{manifestFile: nil}, nil},
		{"not a file of the model", files{manifestFile: []byte(strings.Replace(firstFormat, "config", "../config", 1))}, nil},
		{"no complete model there", nil, []string{manifestFile, configFile}},
		{"has no model.safetensors", nil, []string{manifestFile, weightsFile}},
		{"names b.safetensors, which the prefix lacks", index("b.safetensors"), []string{manifestFile, weightsFile}},
		{"not a safetensors file beside it", index("../x.safetensors"), []string{manifestFile, weightsFile}},
	} {
		t.Run(c.want, func(t *testing.T) {
			s, old := newFakeS3(t), newModel(1, 100)
			testutil.NoError(t, Publish(t.Context(), testAddress, PublishOptions{}, old.write))
			wantFetched(t, old) // which must not stand in
			testutil.NoError(t, Publish(t.Context(), testAddress, PublishOptions{Force: true}, newModel(2, 100).write))
			s.sync(c.change)
			for _, name := range c.deleted {
				s.edit(func() { delete(s.objects, testPrefix+name) })
			}
			testutil.ErrorContains(t, fetchError(t), testAddress, c.want)
		})
	}
}

// `aws s3 sync` deletes nothing, so a model in one file may lie over a sharded one.
func TestSingleFileWinsOverALeftoverIndex(t *testing.T) {
	s, model := newFakeS3(t), newModel(1, 100)
	model[indexFile] = []byte(`{"weight_map": {"a": "old.safetensors"}}`)
	s.sync(files{"old.safetensors": []byte("old")})
	s.sync(model)
	wantFetched(t, model)
	s.Close()
	_, err := smallBucket(t, testAddress).resolve(t.Context(), Options{Fallback: Always})
	testutil.NoError(t, err)
}
