package conns

import (
	"cmp"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/internal/base/share"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

func TestASlowReaderIsNotCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 30 * time.Second
		server, client := net.Pipe()
		sent := make(chan error, 1)
		go func() {
			_, err := New(Options{WriteTimeout: timeout, Memory: 1 << 30, Metrics: prometheus.NewRegistry()}).newConn(server).Write(make([]byte, 40))
			sent <- cmp.Or(err, server.Close())
		}()
		for range 40 {
			time.Sleep(timeout / 2)
			testutil.Equal(t, testutil.Must(client.Read(make([]byte, 1))), 1, "bytes")
		}
		testutil.NoError(t, <-sent)
	})
}

// Over gRPC, a message is read whether or not its handler has started.
func TestAMessageIsNotTakenForHeaders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		count := New(Options{Memory: 1 << 30, Metrics: prometheus.NewRegistry()})
		server, client := net.Pipe()
		go func() { _, _ = client.Write(make([]byte, 12<<10)) }()
		conn := count.newConn(server)
		use := conn.Keyed(share.Caller{}, 0, nil)
		testutil.Must(conn.Read(make([]byte, 6<<10)))
		testutil.Equal(t, count.preambles.len(), 0, "large preambles beside a call")
		use.Close()
		testutil.Must(conn.Read(make([]byte, 6<<10)))
		testutil.Equal(t, count.preambles.len(), 1, "large preambles after it")
	})
}
