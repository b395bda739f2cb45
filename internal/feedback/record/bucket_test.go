package record

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// dropBox is a bucket that can't be read. It keeps what it is sent, whatever its answer.
type dropBox struct {
	objects sync.Map
	status  atomic.Int64
}

func newDropBox(t *testing.T, status int) *dropBox {
	d := &dropBox{}
	d.status.Store(int64(status))
	server := httptest.NewServer(d)
	t.Cleanup(server.Close)
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL": server.URL, "AWS_ENDPOINT_URL_S3": server.URL, "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret",
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_PROFILE": "", "HOME": t.TempDir(),
	} {
		t.Setenv(name, value)
	}
	return d
}

func (d *dropBox) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if body, _ := io.ReadAll(r.Body); r.Method == http.MethodPut {
		d.objects.Store(r.URL.Path, string(body))
	} else {
		d.objects.Delete(r.URL.Path)
	}
	w.WriteHeader(int(d.status.Load()))
}

// holding has the objects whose paths start with a prefix.
func (d *dropBox) holding(prefix string) (texts []string) {
	for path, text := range d.objects.Range {
		if strings.HasPrefix(fmt.Sprint(path), prefix) {
			texts = append(texts, fmt.Sprint(text))
		}
	}
	return texts
}

func TestABucketGetsAnObjectForEachBatch(t *testing.T) {
	box, b := newDropBox(t, http.StatusOK), &bucket{address: "s3://b/p/", kind: Calls}
	testutil.NoError(t, b.check(t.Context()))
	testutil.Equal(t, box.holding("/"), nil, "objects after the check")
	for range 2 {
		testutil.Equal(t, testutil.Must(b.write(t.Context(), []byte("1\n"))), 2)
	}
	testutil.Equal(t, box.holding("/b/p/calls-"), []string{"1\n", "1\n"})
}

func TestABatchThatIsSentAgainIsStoredOnce(t *testing.T) {
	box := newDropBox(t, http.StatusForbidden)
	w := writingTo(t, "s3://b/p")
	testutil.WaitFor(t, "the check to fail", func() bool { return strings.Count(w.log.String(), "check that the keys") == 2 })
	testutil.NoError(t, w.AddChoice(&Choice{ID: "a"}))
	w.Hurry()
	testutil.WaitFor(t, "the first attempt", func() bool { return len(box.holding("/b/p/feedback-")) == 1 })
	box.status.Store(http.StatusOK)
	w.Close(t.Context())
	testutil.Equal(t, w.counts(Feedback), [2]int{1, 0})
	testutil.Equal(t, len(box.holding("/b/p/feedback-")), 1, "objects")
}
