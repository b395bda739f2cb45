package store

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/internal/base/progress"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// wantTidy checks that the bucket holds the model, its manifest, and nothing else.
func (s *fakeS3) wantTidy(t *testing.T, model files) {
	t.Helper()
	named := s.named()
	s.edit(func() {
		if !named.equal(model) || len(s.objects) != len(model)+1 || len(s.uploads) != 0 {
			t.Errorf("the bucket holds %d objects and %d uploads for a model of %d files", len(s.objects), len(s.uploads), len(model))
		}
	})
	wantFetched(t, model)
}

// A store that stops answering sees the same as one whose client was killed.
func TestPublishCutOffAtEveryRequest(t *testing.T) {
	old, next, force := newModel(1, 2*testPart+1), newModel(2, 2*testPart+1), PublishOptions{Force: true}
	old["added_tokens.json"] = []byte("[]")
	for name, prepare := range map[string]func(t *testing.T, s *fakeS3){
		"empty": func(*testing.T, *fakeS3) {},
		"published": func(t *testing.T, _ *fakeS3) {
			testutil.NoError(t, Publish(t.Context(), testAddress, force, old.write))
		},
	} {
		t.Run(name, func(t *testing.T) {
			for allowed, finished := 0, false; !finished; allowed++ {
				s := newFakeS3(t)
				prepare(t, s)
				var writes atomic.Int32
				s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
					if r.Method != http.MethodGet { // reading changes nothing
						writes.Add(1)
					}
					if int(writes.Load()) > allowed {
						panic(http.ErrAbortHandler)
					}
					serve(w, r)
				})
				finished = smallBucket(t, testAddress).publish(t.Context(), force, next.fill) == nil
				s.restart(t)
				s.on(nil)

				found, err := Resolve(t.Context(), testAddress, Options{})
				switch {
				case err != nil && name == "empty" && !finished:
					testutil.ErrorContains(t, err, "no complete model")
				case err != nil || !next.areIn(found.Dir) && (finished || !old.areIn(found.Dir)):
					t.Fatalf("after %d writes the prefix serves %q (%v)", allowed, namesIn(found.Dir), err)
				}
				if named := s.named(); named[configFile] != nil && !named.equal(old) && !named.equal(next) {
					t.Fatalf("after %d writes other readers find a mixture", allowed)
				}
				if got, err := IsPublished(t.Context(), testAddress); err != nil || got != (s.named().equal(old) || s.named().equal(next)) {
					t.Fatalf("after %d writes IsPublished gave %v, %v", allowed, got, err)
				}
				testutil.NoError(t, Publish(t.Context(), testAddress, force, next.write))
				if !s.named().equal(next) {
					t.Fatalf("a second run did not repair the prefix after %d writes", allowed)
				}
				s.Close()
			}
		})
	}
}

func TestUploadResumes(t *testing.T) {
	s, model := newFakeS3(t), newModel(1, 20*testPart)
	refuse := func(match func(*http.Request) bool) {
		s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
			if match(r) {
				fail(w, http.StatusInsufficientStorage, "StorageFull")
			} else {
				serve(w, r)
			}
		})
	}
	publish := func(f files) error { return smallBucket(t, testAddress).publish(t.Context(), PublishOptions{}, f.fill) }
	refuse(func(r *http.Request) bool { return r.Method == http.MethodPost && r.URL.Query().Has("uploadId") })
	testutil.ErrorContains(t, publish(newModel(2, 3*testPart)), "make room")
	testutil.ErrorContains(t, publish(model), "uploading model.safetensors", "make room")
	s.edit(func() {
		for _, parts := range s.uploads {
			delete(parts, 7)
			parts[9] = make([]byte, testPart)
		}
	})
	refuse(func(r *http.Request) bool { return strings.HasSuffix(r.URL.Path, manifestFile) })
	testutil.ErrorContains(t, publish(model), "make room")
	if n := s.count(sendsPart); n != 2 {
		t.Errorf("%d parts were sent, of which one was missing and one wrong", n)
	}
	s.on(nil)
	testutil.NoError(t, publish(model))
	if n := s.count(sendsPart); n != 0 {
		t.Errorf("%d parts of a staged file were sent again", n)
	}
	s.wantTidy(t, model)
}

func TestEveryAnswerIsLostOnce(t *testing.T) {
	s, model := newFakeS3(t), newModel(1, 3*testPart)
	var seen sync.Map
	s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if _, again := seen.LoadOrStore(r.Method+r.RequestURI, true); !again {
			serve(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		}
		serve(w, r)
	})
	testutil.NoError(t, smallBucket(t, testAddress).publish(t.Context(), PublishOptions{}, model.fill))
	s.on(nil)
	s.wantTidy(t, model)
}

func TestAlteredUpload(t *testing.T) {
	for _, size := range []int{testPart, 3 * testPart} {
		s, model := newFakeS3(t), newModel(1, size)
		var faults atomic.Int32
		s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
			if r.ContentLength == testPart && faults.Add(-1) >= 0 {
				r.Body = io.NopCloser(bytes.NewReader(make([]byte, testPart)))
			}
			serve(w, r)
		})
		faults.Store(100)
		err := smallBucket(t, testAddress).publish(t.Context(), PublishOptions{}, model.fill)
		testutil.ErrorContains(t, err, "model.safetensors", "does not match its checksum")
		s.restart(t)
		faults.Store(1)
		testutil.NoError(t, smallBucket(t, testAddress).publish(t.Context(), PublishOptions{}, model.fill))
		s.wantTidy(t, model)
	}
}

func TestRefusedPrefixes(t *testing.T) {
	s := newFakeS3(t)
	refused := func(dest string, o PublishOptions, want ...string) {
		t.Helper()
		testutil.ErrorContains(t, Publish(t.Context(), dest, o, neverWrite(t)), want...)
	}
	s.sync(files{"notes.txt": nil})
	refused(testAddress, PublishOptions{Force: true}, "notes.txt")
	s.sync(newModel(1, 100))
	refused(testAddress, PublishOptions{Force: true}, "did not publish")
	s.edit(func() { clear(s.objects) })
	testutil.NoError(t, Publish(t.Context(), testAddress, PublishOptions{}, newModel(1, 100).write))
	refused(testAddress, PublishOptions{}, "replace it with --force")
	for _, dest := range []string{testAddress + "/", testAddress + "/int8", "s3://models/team"} {
		refused(dest, PublishOptions{Force: true, Source: testAddress}, "overlaps the source")
	}
	testutil.NoError(t, Publish(t.Context(), testAddress+"-int8", PublishOptions{Source: testAddress}, newModel(2, 100).write))
	wantNames(t, filepath.Dir(smallBucket(t, testAddress).cache().dir))

	s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if r.Method == http.MethodGet {
			serve(w, r)
		} else {
			fail(w, http.StatusForbidden, "AccessDenied")
		}
	})
	refused("s3://models/new", PublishOptions{}, "trial upload", "AccessDenied", "policy")
}

func TestNeighboursAreLeftAlone(t *testing.T) {
	s, neighbours := newFakeS3(t), files{}
	for _, prefix := range []string{"team/chat0/", "team/chat/int8/", "team/chat0/" + stagedFolder, "team/chat."} {
		for name, data := range newModel(1, 100) {
			neighbours[prefix+name] = data
		}
	}
	s.edit(func() { maps.Copy(s.objects, neighbours) })
	for _, address := range []string{testAddress, testAddress + "/", "s3://models", "s3://models/"} {
		testutil.NoError(t, smallBucket(t, address).publish(t.Context(), PublishOptions{Force: true}, newModel(2, 3*testPart).fill))
	}
	s.edit(func() {
		for key, data := range neighbours {
			if !bytes.Equal(s.objects[key], data) {
				t.Errorf("%s was changed", key)
			}
		}
	})
}

func TestAbortedCopyIsNotTakenForDone(t *testing.T) {
	s, next := newFakeS3(t), newModel(2, 3*testPart)
	testutil.NoError(t, Publish(t.Context(), testAddress, PublishOptions{}, newModel(1, 3*testPart).write))
	var once sync.Once
	s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if r.Method == http.MethodPost && r.URL.Query().Get("uploadId") == testPrefix+weightsFile {
			once.Do(func() {
				s.edit(func() { clear(s.uploads) })
				panic(http.ErrAbortHandler)
			})
		}
		serve(w, r)
	})
	testutil.ErrorContains(t, smallBucket(t, testAddress).publish(t.Context(), PublishOptions{Force: true}, next.fill), weightsFile, "--force")
	wantFetched(t, next)
	if s.named()[configFile] != nil {
		t.Error("other readers find a model without its weights")
	}
}

func TestOvertakenRunSparesTheOther(t *testing.T) {
	s, other, dir := newFakeS3(t), newModel(2, 100), t.TempDir()
	testutil.NoError(t, Publish(t.Context(), dir, PublishOptions{}, other.write))
	record, err := os.ReadFile(filepath.Join(dir, manifestFile))
	testutil.NoError(t, err)
	s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if r.Method == http.MethodPut && strings.HasSuffix(r.URL.Path, weightsFile) {
			// Another host gets as far as its manifest.
			for _, data := range other {
				s.sync(files{fmt.Sprintf("%s%x", stagedFolder, sha256.Sum256(data)): data})
			}
			s.sync(files{manifestFile: record})
		}
		serve(w, r)
	})
	testutil.ErrorContains(t, Publish(t.Context(), testAddress, PublishOptions{}, newModel(1, 100).write), "another run")
	wantFetched(t, other)
}

// A part is a thousandth of a large file, so eight of them could take gigabytes.
func TestPartsAreNotHeldInMemory(t *testing.T) {
	const size = 32 << 20
	s, dir := newFakeS3(t), t.TempDir()
	testutil.NoError(t, files{weightsFile: make([]byte, size)}.write(dir))
	s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if sendsPart(r) {
			_, _ = io.Copy(io.Discard, r.Body)
		} else {
			serve(w, r)
		}
	})
	b := smallBucket(t, testAddress)
	b.partSize = size / 2
	allocated := testutil.AllocatedBy(func() {
		testutil.NoError(t, b.upload(t.Context(), filepath.Join(dir, weightsFile), weightsFile, size, progress.New(nil).Transfer("", 0, size)))
	})
	if allocated > size/4 {
		t.Errorf("uploading %d bytes allocated %d", size, allocated)
	}
}
