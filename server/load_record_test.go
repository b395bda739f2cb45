package server

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// BenchmarkRecordChat7 sends the same conversations to a server that records and to one that doesn't, in
// turns. It gives the difference in their processes' CPU time, once every line is in the store.
func BenchmarkRecordChat7(b *testing.B) {
	bucket := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer bucket.Close()
	for name, value := range map[string]string{
		"AWS_ENDPOINT_URL_S3": bucket.URL, "AWS_ACCESS_KEY_ID": "key", "AWS_SECRET_ACCESS_KEY": "secret", "AWS_EC2_METADATA_DISABLED": "true",
	} {
		b.Setenv(name, value)
	}
	for _, store := range [][2]string{{"folder", b.TempDir()}, {"bucket", "s3://bucket/record"}} {
		b.Run(store[0], func(b *testing.B) {
			const clients, each = 15, 3
			plain, plainClient, w := pacedServerWith(b, processSettings{})
			recording, recordingClient, _ := pacedServerWith(b, processSettings{Record: store[1], Profile: *serverProfile})
			plainStart, recordingStart := plain.usage().CPU, recording.usage().CPU
			for b.Loop() {
				bodies := w.chat7Bodies(clients*each, writer.conversation)
				drain(b, plainClient, predictPath, bodies, clients)
				drain(b, recordingClient, predictPath, bodies, clients)
			}
			requests := b.N * clients * each
			testutil.WaitFor(b, "the last batch", func() bool {
				time.Sleep(time.Second) // a scrape costs CPU too
				return strings.Contains(string(recordingClient.Get("/metrics").Body), fmt.Sprintf("record_lines_total{kind=\"calls\"} %d\n", requests))
			})
			without, with := plain.usage().CPU-plainStart, recording.usage().CPU-recordingStart
			b.ReportMetric(without.Seconds()*1000/float64(requests), "CPU-ms/request")
			b.ReportMetric((with-without).Seconds()*1000/float64(requests), "added-CPU-ms/request")
		})
	}
}
