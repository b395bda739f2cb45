package server

import (
	"cmp"
	"context"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
)

// The files load_*_test.go put a server under bursts, soaks and hostile inputs, and benchmark all that it does outside the kernels.

type addresses struct{ HTTP, GRPC string }

// running is a server in this process.
type running struct {
	addresses
	server *Server
	engine *engine.Engine
	stop   func() error
}

type setup struct {
	dir    string
	engine engine.Options
	server Options
	// smallBuffers lets a short reply to a stalled HTTP reader block.
	smallBuffers bool
}

func (s setup) serve(backend kernels.Backend) running {
	s.server.Names = []string{testModel}
	front := New(s.server)
	e := testutil.Must(engine.Open(backend, s.dir, s.engine))
	check(front.SetModel(&loader.Model{Engines: []*engine.Engine{e}}))
	httpListener, grpcListener := testutil.Must(net.Listen("tcp", "127.0.0.1:0")), testutil.Must(net.Listen("tcp", "127.0.0.1:0"))
	if s.smallBuffers {
		httpListener = smallBufferListener{httpListener}
	}
	served := make(chan error, 1)
	go func() { served <- front.Serve(httpListener, grpcListener) }()
	return running{addresses{httpListener.Addr().String(), grpcListener.Addr().String()}, front, e, func() error {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		err := cmp.Or(front.Shutdown(ctx), <-served)
		return cmp.Or(err, backend.Close())
	}}
}

// start serves on the CPU, with faults, until the test ends.
func (s setup) start(t *testing.T, faults faulty) running {
	faults.Backend = testutil.Must(cpu.New(cpu.Options{Threads: 1}))
	r := s.serve(faults)
	t.Cleanup(func() {
		if err := r.stop(); err != nil {
			t.Errorf("shutting down: %v", err)
		}
	})
	return r
}

type smallBufferListener struct{ net.Listener }

func (l smallBufferListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		_ = conn.(*net.TCPConn).SetWriteBuffer(8 << 10) // it fails if the client has left already
	}
	return conn, err
}

func (r running) waitIdle(t testing.TB) {
	t.Helper()
	testutil.WaitFor(t, "every request to end, and to free its pages and memory", func() bool {
		s := r.engine.Stats()
		return s.Running+s.Waiting+s.PagesUsed == 0 && r.server.budget.Held() == 0
	})
}

// tinyWithContext is a tiny model that takes longer sequences.
func tinyWithContext(t testing.TB, tokens int) string {
	dir := fixture.Copy(t, fixture.Tiny(t, "llama"))
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(config map[string]any) { config["max_position_embeddings"] = tokens })
	return dir
}

// patience only turns a hang into a message.
const patience = 2 * time.Minute

func check(err error) {
	if err != nil {
		panic(err)
	}
}
