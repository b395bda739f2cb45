package store

import (
	"bytes"
	"crypto/md5"
	"encoding/xml"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const (
	testAddress = "s3://models/team/chat"
	testPrefix  = "team/chat/"
	testKey     = "test-key"
	testSecret  = "test-secret"
)

// fakeS3 holds one bucket, "models". It checks neither signatures nor Content-MD5, and lists a few
// keys to a page.
type fakeS3 struct {
	*httptest.Server

	mu       sync.Mutex
	objects  files
	uploads  map[string]map[int][]byte // parts by key, which is also the upload's id
	etag     func(data []byte) string
	requests []*http.Request
	// intercept sees each request, and may call serve to answer it as usual.
	intercept func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc)
}

// newFakeS3 also points the environment at the store and at an empty cache.
func newFakeS3(t *testing.T) *fakeS3 {
	s := &fakeS3{objects: files{}, uploads: map[string]map[int][]byte{}}
	s.etag = func(data []byte) string { return fmt.Sprintf(`"%x"`, md5.Sum(data)) }
	s.Server = httptest.NewServer(s)
	t.Cleanup(func() { s.Close() })
	useStore(t, s.URL)
	return s
}

// restart outwaits the requests that a failed run abandoned.
func (s *fakeS3) restart(t *testing.T) {
	s.Close()
	s.Server = httptest.NewServer(s)
	t.Setenv("AWS_ENDPOINT_URL", s.URL)
}

func useStore(t *testing.T, endpoint string) {
	clearEnvironment(t)
	t.Setenv("AWS_ENDPOINT_URL", endpoint)
}

func (s *fakeS3) edit(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// on replaces the interception, and forgets the requests so far.
func (s *fakeS3) on(intercept func(http.ResponseWriter, *http.Request, http.HandlerFunc)) {
	s.edit(func() { s.intercept, s.requests = intercept, nil })
}

// sync writes files as another tool would.
func (s *fakeS3) sync(model files) {
	s.edit(func() {
		for name, data := range model {
			s.objects[testPrefix+name] = data
		}
	})
}

// named is what a reader of plain folders finds in the prefix.
func (s *fakeS3) named() files {
	found := files{}
	s.edit(func() {
		for key, data := range s.objects {
			if name, ok := strings.CutPrefix(key, testPrefix); ok && !strings.Contains(name, "/") && name != manifestFile {
				found[name] = data
			}
		}
	})
	return found
}

func (s *fakeS3) count(match func(*http.Request) bool) (n int) {
	s.edit(func() {
		for _, r := range s.requests {
			if match(r) {
				n++
			}
		}
	})
	return n
}

func readsWeights(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.HasSuffix(r.URL.Path, ".safetensors")
}

func sendsPart(r *http.Request) bool {
	return r.URL.Query().Has("partNumber") && r.Header.Get("X-Amz-Copy-Source") == ""
}

func (s *fakeS3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.requests = append(s.requests, r)
	intercept := s.intercept
	s.mu.Unlock()
	if intercept != nil {
		intercept(w, r, s.serve)
	} else {
		s.serve(w, r)
	}
}

func (s *fakeS3) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	name, key, _ := strings.Cut(r.URL.Path[1:], "/")
	query := r.URL.Query()
	if origin, _ := url.PathUnescape(r.Header.Get("X-Amz-Copy-Source")); origin != "" {
		var found bool
		if body, found = s.objects[strings.TrimPrefix(origin, "models/")]; !found {
			fail(w, http.StatusNotFound, "NoSuchKey")
			return
		}
	}
	data, found := s.objects[key]
	switch {
	case name != "models":
		fail(w, http.StatusNotFound, "NoSuchBucket")
	case query.Has("list-type"):
		s.list(w, query)
	case query.Has("uploads") || query.Has("uploadId"):
		s.multipart(w, r, key, body)
	case r.Method == http.MethodPut:
		s.objects[key] = body
		w.Header().Set("ETag", s.etag(body))
		fmt.Fprint(w, "<Result></Result>")
	case r.Method == http.MethodDelete:
		delete(s.objects, key)
	case !found:
		fail(w, http.StatusNotFound, "NoSuchKey")
	default:
		w.Header().Set("ETag", s.etag(data))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}

func (s *fakeS3) list(w io.Writer, query url.Values) {
	fmt.Fprint(w, "<Result>")
	defer fmt.Fprint(w, "</Result>")
	listed := 0
	for _, key := range slices.Sorted(maps.Keys(s.objects)) {
		if !strings.HasPrefix(key, query.Get("prefix")) || key < query.Get("continuation-token") {
			continue
		}
		if listed++; listed > 4 {
			fmt.Fprintf(w, "<NextContinuationToken>%s</NextContinuationToken>", key)
			return
		}
		fmt.Fprintf(w, "<Contents><Key>%s</Key><Size>%d</Size><ETag>%s</ETag></Contents>", key, len(s.objects[key]), s.etag(s.objects[key]))
	}
}

func (s *fakeS3) multipart(w http.ResponseWriter, r *http.Request, key string, body []byte) {
	query, parts := r.URL.Query(), s.uploads[key]
	result := ""
	switch {
	case query.Has("uploads") && r.Method == http.MethodPost:
		s.uploads[key] = map[int][]byte{}
		result = "<UploadId>" + key + "</UploadId>"
	case query.Has("uploads"):
		for key := range s.uploads {
			if strings.HasPrefix(key, query.Get("prefix")) {
				result += fmt.Sprintf("<Upload><Key>%s</Key><UploadId>%[1]s</UploadId></Upload>", key)
			}
		}
	case parts == nil:
		fail(w, http.StatusNotFound, "NoSuchUpload")
		return
	case r.Method == http.MethodPut:
		var number, first, last int
		_, _ = fmt.Sscan(query.Get("partNumber"), &number)
		if _, err := fmt.Sscanf(r.Header.Get("X-Amz-Copy-Source-Range"), "bytes=%d-%d", &first, &last); err == nil {
			body = body[first : last+1]
		}
		parts[number] = body
		w.Header().Set("ETag", s.etag(body))
		result = "<ETag>" + s.etag(body) + "</ETag>"
	case r.Method == http.MethodGet:
		for number, data := range parts {
			result += fmt.Sprintf("<Part><PartNumber>%d</PartNumber><ETag>%s</ETag></Part>", number, s.etag(data))
		}
	case r.Method == http.MethodPost:
		var chosen struct {
			Numbers []int `xml:"Part>PartNumber"`
		}
		_ = xml.Unmarshal(body, &chosen)
		s.objects[key] = nil
		for _, number := range chosen.Numbers {
			s.objects[key] = append(s.objects[key], parts[number]...)
		}
		fallthrough
	default:
		delete(s.uploads, key)
	}
	fmt.Fprint(w, "<Result>"+result+"</Result>")
}

func fail(w http.ResponseWriter, status int, code string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, "<Error><Code>%s</Code></Error>", code)
}

// relay answers with what serve would, changed by alter. A shortened body drops the connection.
func relay(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc, alter func(body []byte) []byte) {
	answer := httptest.NewRecorder()
	serve(answer, r)
	maps.Copy(w.Header(), answer.Header())
	w.WriteHeader(answer.Code)
	_, _ = w.Write(alter(answer.Body.Bytes()))
}

const testPart = 1000

// smallBucket is the bucket that Resolve and Publish would use, with small parts and no waits.
func smallBucket(t *testing.T, address string) *bucket {
	t.Helper()
	b, err := openBucket(t.Context(), address)
	testutil.NoError(t, err)
	b.partSize, b.copyLimit, b.retryWait = testPart, 2*testPart, 0
	return b
}

func (f files) fill(dir string) ([]string, error) { return slices.Sorted(maps.Keys(f)), f.write(dir) }

func (f files) equal(other files) bool { return maps.EqualFunc(f, other, bytes.Equal) }

func wantFetched(t *testing.T, want files) Model {
	t.Helper()
	found, err := smallBucket(t, testAddress).resolve(t.Context(), Options{})
	if err != nil || !want.areIn(found.Dir) {
		t.Fatalf("got %q, not the model with %s (%v)", namesIn(found.Dir), want[configFile], err)
	}
	return found
}

func fetchError(t *testing.T) error {
	_, err := smallBucket(t, testAddress).resolve(t.Context(), Options{})
	return err
}
