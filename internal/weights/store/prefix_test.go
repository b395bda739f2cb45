package store

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// checkPrefix puts objects of several sizes in an empty prefix, and reads them back.
func checkPrefix(t *testing.T, address string) {
	p, want := &Prefix{smallBucket(t, address)}, files{}
	for i, size := range []int{0, 1, testPart, testPart + 1, 5*testPart - 1} {
		name := fmt.Sprint(i, strings.Repeat("/below", i%2), ".jsonl")
		want[name] = []byte(strings.Repeat("0123456", size)[:size])
		testutil.NoError(t, p.Put(t.Context(), name, want[name]))
	}
	testutil.NoError(t, p.Put(t.Context(), ".probe", nil), p.Remove(t.Context(), ".probe"))
	listed := testutil.Must(p.List(t.Context()))
	testutil.Equal(t, len(listed), len(want), fmt.Sprint(listed))
	for i, o := range listed {
		testutil.Equal(t, o.Name, slices.Sorted(maps.Keys(want))[i])
		body := p.Open(t.Context(), o)
		testutil.Equal(t, bytes.Equal(testutil.Must(io.ReadAll(body)), want[o.Name]), true, o.Name)
		testutil.NoError(t, body.Close())
	}
	testutil.NoError(t, p.Put(t.Context(), listed[1].Name, []byte("y")))
	_, err := io.ReadAll(p.Open(t.Context(), listed[1]))
	testutil.ErrorContains(t, err, "changing the prefix")
}

func TestAPrefixResumesReadsThatBreakOff(t *testing.T) {
	var reads atomic.Int64
	newFakeS3(t).on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if r.Header.Get("Range") == "" || reads.Add(1)%2 == 0 {
			serve(w, r)
			return
		}
		relay(w, r, serve, func(body []byte) []byte { return body[:len(body)/2] })
	})
	checkPrefix(t, testAddress)
	testutil.Equal(t, reads.Load(), 2*(2+5), "reads of a range")
}

func TestAPutFindsTheRegionWithoutListing(t *testing.T) {
	s := newFakeS3(t)
	s.on(func(w http.ResponseWriter, r *http.Request, serve http.HandlerFunc) {
		if !strings.Contains(r.Header.Get("Authorization"), "/eu-north-1/") {
			w.Header().Set("X-Amz-Bucket-Region", "eu-north-1")
			fail(w, http.StatusMovedPermanently, "PermanentRedirect")
			return
		}
		serve(w, r)
	})
	testutil.NoError(t, testutil.Must(OpenPrefix(t.Context(), testAddress)).Put(t.Context(), "a", []byte("1")))
	testutil.Equal(t, s.named(), files{"a": []byte("1")})
	testutil.Equal(t, s.count(func(r *http.Request) bool { return r.Method != http.MethodPut }), 0, "other requests")
}
