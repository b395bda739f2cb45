package server

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// Holding the device sends the first event alone, so that the stream takes several writes.
func TestAStreamIsFramedAsItsClientExpects(t *testing.T) {
	h := scripted(t, "red", " fox", " runs")
	const body = `{"prompt": "a", "stream": true}`
	for start, requests := range map[string]int{
		"HTTP/1.1": 2, "HTTP/1.1\r\nConnection: close": 1, "HTTP/1.0": 1, "HTTP/1.0\r\nConnection: keep-alive": 1,
	} {
		conn := testutil.Must(net.Dial("tcp", strings.TrimPrefix(h.URL, "http://")))
		replies := bufio.NewReader(conn)
		for range requests {
			h.gate.hold(reaches(2))
			testutil.Must(fmt.Fprintf(conn, "POST /v1/completions %s\r\nHost: test\r\nContent-Length: %d\r\n\r\n%s", start, len(body), body))
			reply, err := http.ReadResponse(replies, nil)
			if err != nil {
				t.Fatal(err)
			}
			h.gate.open()
			completionsStream.Read(response{Status: reply.StatusCode, Header: reply.Header, Body: testutil.Must(io.ReadAll(reply.Body))}).Says(t, "red fox runs", "stop")
			_ = reply.Body.Close()
		}
		_ = conn.Close()
	}
}
