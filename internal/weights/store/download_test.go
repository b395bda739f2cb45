package store

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestDroppedConnectionsResume(t *testing.T) {
	h := newTestHub(t)
	const part = 100_000 // so it takes more attempts than may fail in a row
	h.onDownload(func(_ int, w http.ResponseWriter, r *http.Request) bool {
		sendPart(w, r, h.files[weightsFile], part)
		return true
	})
	h.wantModel(t, mustFetch(t, "org/name", Options{}).Dir)
	for i, got := range h.ranges()[1:] {
		if want := fmt.Sprintf("bytes=%d-", (i+1)*part); got != want {
			t.Errorf("attempt %d asked for %q, want %q", i+1, got, want)
		}
	}
}

func TestLaterRunResumes(t *testing.T) {
	h := newTestHub(t)
	h.onDownload(func(attempt int, w http.ResponseWriter, r *http.Request) bool {
		if attempt == 0 {
			sendPart(w, r, h.files[weightsFile], 1000)
		} else {
			w.WriteHeader(http.StatusBadGateway)
		}
		return true
	})
	_, err := fetch(t, "org/name", Options{})
	testutil.ErrorContains(t, err, "502")
	t.Setenv("HF_HUB_OFFLINE", "1")
	_, err = fetch(t, "org/name", Options{})
	testutil.ErrorContains(t, err, "no complete copy")

	t.Setenv("HF_HUB_OFFLINE", "")
	h.edit(func() { h.intercept, h.requests = nil, nil })
	h.wantModel(t, mustFetch(t, "org/name", Options{}).Dir)
	if got := h.ranges(); !slices.Equal(got, []string{"bytes=1000-"}) {
		t.Errorf("the second run asked for %q", got)
	}
}

func TestLeftoversAreVerified(t *testing.T) {
	for name, leftover := range map[string]func(weights []byte) []byte{
		"whole":    func(weights []byte) []byte { return weights },
		"corrupt":  func([]byte) []byte { return []byte("wrong") },
		"too long": func(weights []byte) []byte { return append(slices.Clone(weights), 0) },
	} {
		t.Run(name, func(t *testing.T) {
			h := newTestHub(t)
			weights := h.files[weightsFile]
			path := newRepoCache(h.cache, repoFolder(h.repo)).blob(fmt.Sprintf("%x.incomplete", sha256.Sum256(weights)))
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, leftover(weights), 0o666)); err != nil {
				t.Fatal(err)
			}
			h.wantModel(t, mustFetch(t, "org/name", Options{}).Dir)
			if downloaded := len(h.ranges()) > 0; downloaded == (name == "whole") {
				t.Errorf("requests for the weights: %q", h.ranges())
			}
		})
	}
}

func TestStorageWithoutRanges(t *testing.T) {
	h := newTestHub(t)
	h.onDownload(func(attempt int, w http.ResponseWriter, r *http.Request) bool {
		if attempt == 0 {
			sendPart(w, r, h.files[weightsFile], 1000)
		} else {
			_, _ = w.Write(h.files[weightsFile])
		}
		return true
	})
	h.wantModel(t, mustFetch(t, "org/name", Options{}).Dir)
	if len(h.ranges()) != 2 {
		t.Errorf("requests for the weights: %q", h.ranges())
	}
}

func TestAlteredContentIsRefused(t *testing.T) {
	for _, file := range []string{configFile, weightsFile} {
		t.Run(file, func(t *testing.T) {
			h := newTestHub(t)
			h.intercept = func(w http.ResponseWriter, r *http.Request) bool {
				if r.Method != http.MethodGet || !strings.HasSuffix(r.URL.Path, "/"+file) {
					return false
				}
				_, _ = w.Write(make([]byte, len(h.files[file])))
				return true
			}
			_, err := fetch(t, "org/name", Options{})
			testutil.ErrorContains(t, err, file+" does not match its checksum")
			if exists(filepath.Join(newRepoCache(h.cache, repoFolder(h.repo)).snapshot(h.commit), file)) {
				t.Error("the altered file was published")
			}
		})
	}
}

func TestStallIsRetried(t *testing.T) {
	h := newTestHub(t)
	h.onDownload(func(attempt int, w http.ResponseWriter, r *http.Request) bool {
		if attempt == 0 {
			sendPart(w, r, h.files[weightsFile], 1000)
			<-r.Context().Done()
		}
		return attempt == 0
	})
	f := newImpatient(t, "org/name", Options{})
	f.stallTimeout = 500 * time.Millisecond
	got, err := f.resolve(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	h.wantModel(t, got.Dir)
}

func TestCancelDuringDownload(t *testing.T) {
	h := newTestHub(t)
	ctx, cancel := context.WithCancel(t.Context())
	h.onDownload(func(_ int, _ http.ResponseWriter, r *http.Request) bool {
		cancel()
		<-r.Context().Done()
		return true
	})
	if _, err := Resolve(ctx, "org/name", Options{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

type writerFunc func(text string)

func (f writerFunc) Write(p []byte) (int, error) {
	f(string(p))
	return len(p), nil
}

func TestConcurrentFetchesDownloadOnce(t *testing.T) {
	h := newTestHub(t)
	// The one that wins the lock is held up until the other waits for it.
	waiting := make(chan struct{})
	h.onDownload(func(int, http.ResponseWriter, *http.Request) bool { <-waiting; return false })
	o := Options{Progress: writerFunc(func(text string) {
		if strings.HasPrefix(text, "waiting") && strings.Contains(text, weightsFile) {
			close(waiting)
		}
	})}
	var both sync.WaitGroup
	for range 2 {
		both.Go(func() {
			if _, err := Resolve(t.Context(), "org/name", o); err != nil {
				t.Error(err)
			}
		})
	}
	both.Wait()
	h.wantModel(t, mustFetch(t, "org/name", Options{}).Dir)
	if len(h.ranges()) != 1 {
		t.Errorf("the weights were downloaded %d times", len(h.ranges()))
	}
}
