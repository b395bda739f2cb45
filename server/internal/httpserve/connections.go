package httpserve

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	acceptPause = 20 * time.Millisecond
	// crowdedFor is how long after running out of descriptors connections are not kept alive. One that
	// has been idle as long is unlikely to have a request on its way, and is closed.
	crowdedFor = time.Second
)

// connections closes idle ones when the process runs out of file descriptors, so that new ones, probes
// among them, don't wait in the kernel's backlog for good.
type connections struct {
	logger       *slog.Logger
	writeTimeout time.Duration
	idleSince    sync.Map     // net.Conn to time.Time
	crowdedUntil atomic.Int64 // in Unix nanoseconds
}

// track is an [http.Server.ConnState].
func (c *connections) track(conn net.Conn, state http.ConnState) {
	if state == http.StateIdle {
		c.idleSince.Store(conn, time.Now())
	} else {
		c.idleSince.Delete(conn)
	}
}

func (c *connections) crowded() bool { return time.Now().UnixNano() < c.crowdedUntil.Load() }

func (c *connections) closeIdle() {
	if !c.crowded() {
		c.logger.Warn("out of file descriptors, so new connections wait: raise the limit (ulimit -n)")
	}
	c.crowdedUntil.Store(time.Now().Add(crowdedFor).UnixNano())
	for conn, since := range c.idleSince.Range {
		if time.Since(since.(time.Time)) > crowdedFor {
			_ = conn.(net.Conn).SetReadDeadline(time.Now()) // its own goroutine then closes it
		}
	}
}

// listener waits out a shortage of file descriptors, where a plain one would fail.
type listener struct {
	net.Listener
	connections *connections
}

func (l listener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if !errors.Is(err, syscall.EMFILE) && !errors.Is(err, syscall.ENFILE) {
			return conn, err
		}
		l.connections.closeIdle()
		time.Sleep(acceptPause)
	}
}

// timeoutListener's connections fail when their client takes no data for a while.
type timeoutListener struct{ listener }

func (l timeoutListener) Accept() (net.Conn, error) {
	conn, err := l.listener.Accept()
	if err != nil {
		return nil, err
	}
	_ = conn.SetWriteDeadline(time.Now()) // a write must never be without one
	return timeoutConn{conn, l.connections.writeTimeout}, nil
}

type timeoutConn struct {
	net.Conn
	timeout time.Duration
}

// Write fails only if a whole timeout passes with no byte taken. It waits a tenth of that at a time:
// the kernel wakes a writer only once much of its buffer is free, so one long wait would mistake a
// slow client for a stalled one. The first try keeps the previous deadline, which saves setting one
// for each token.
func (c timeoutConn) Write(p []byte) (written int, err error) {
	const tries = 10
	for fruitless := 0; fruitless <= tries; fruitless++ {
		var n int
		n, err = c.Conn.Write(p[written:])
		if written += n; !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
		if n > 0 {
			fruitless = 0
		}
		_ = c.Conn.SetWriteDeadline(time.Now().Add(c.timeout / tries)) // if it is closed, Write says so
	}
	_ = c.Close() // or each later write would wait as long
	return written, err
}

// SetWriteDeadline keeps net/http from clearing Write's own.
func (timeoutConn) SetWriteDeadline(time.Time) error { return nil }

// CloseWrite lets net/http end a reply before it closes a connection with unread data.
func (c timeoutConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}
