package server

import (
	"context"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// stepTime is how long a step takes on the test's clock.
const stepTime = 250 * time.Millisecond

// onOwnClock runs a test of an [endless] model, with the default timeouts, over pipes. Time passes
// only while everything waits, so a timeout costs nothing, and a busy machine can't set one off.
func onOwnClock(t *testing.T, test func(*testing.T, *harness), adjust ...func(*engine.Options)) {
	t.Helper()
	onOwnClockWith(t, Options{}, test, adjust...)
}

func onOwnClockWith(t *testing.T, options Options, test func(*testing.T, *harness), adjust ...func(*engine.Options)) {
	t.Helper()
	dir, o := endlessModel(t), engine.Options{KVPages: 1 << 14}
	for _, adjust := range adjust {
		adjust(&o)
	}
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Minute) }) // gRPC's goroutines linger for some seconds
		h := listenOn(t, options, pipes{})
		h.gate.pace = stepTime
		test(t, h.load(t, dir, o))
	})
}

func endlessModel(t *testing.T) string {
	return fixture.Scripted(t, fixture.Script{Pieces: []string{"hi"}, Context: 1 << 13})
}

type network interface {
	listen() net.Listener
	dial(ctx context.Context, address string) (net.Conn, error)
}

type loopback struct{}

func (loopback) listen() net.Listener { return testutil.Must(net.Listen("tcp", "127.0.0.1:0")) }

func (loopback) dial(ctx context.Context, address string) (net.Conn, error) {
	return dialTCP(ctx, address)
}

// pipes are a network in memory.
type pipes map[string]*pipeListener

func (p pipes) listen() net.Listener {
	l := &pipeListener{address: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 1 + len(p)}, arrivals: make(chan net.Conn)}
	l.open, l.shut = context.WithCancel(context.Background())
	p[l.address.String()] = l
	return l
}

func (p pipes) dial(_ context.Context, address string) (net.Conn, error) {
	client, near := net.Pipe()
	far, server := net.Pipe()
	select {
	case p[address].arrivals <- server:
		go relay(near, far)
		go relay(far, near)
		return client, nil
	case <-p[address].open.Done():
		return nil, net.ErrClosed
	}
}

// relay buffers one write, since both ends of HTTP/2 write before they read.
func relay(to, from net.Conn) {
	_, _ = io.Copy(to, from)
	_ = to.Close()
}

type pipeListener struct {
	address  net.Addr
	arrivals chan net.Conn
	open     context.Context
	shut     context.CancelFunc
}

func (l *pipeListener) Addr() net.Addr { return l.address }

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.arrivals:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Close() error {
	l.shut()
	return nil
}
