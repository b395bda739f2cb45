package store

import (
	"io"
	"net/http"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestAPrefixListsItsSubfolders(t *testing.T) {
	s := newFakeS3(t)
	s.sync(files{"a": []byte("top"), "day/": nil, "day/1/b": []byte("below")})
	prefix, got := testutil.Must(OpenPrefix(t.Context(), testAddress)), map[string]string{}
	for _, o := range testutil.Must(prefix.List(t.Context())) {
		got[o.Name] = string(testutil.Must(io.ReadAll(prefix.Open(t.Context(), o))))
	}
	testutil.Equal(t, got, map[string]string{"a": "top", "day/1/b": "below"})
	testutil.Equal(t, s.count(func(r *http.Request) bool { return r.URL.Query().Has("delimiter") }), 0)
}
