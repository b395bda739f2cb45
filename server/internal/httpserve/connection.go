package httpserve

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/penstock-llm/penstock/internal/base/share"
	"github.com/penstock-llm/penstock/server/internal/conns"
)

// serverBufferBytes is the size of net/http's buffer. Longer reads bypass it, and end with their body.
const serverBufferBytes = 4 << 10

// listener makes a [connection] of each [conns.Conn].
type listener struct {
	net.Listener
	tls       *tls.Config
	pipelined *share.Pool
}

func (l listener) Accept() (net.Conn, error) {
	raw, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &connection{Conn: raw, counted: raw.(*conns.Conn), pipelined: l.pipelined}
	if l.tls == nil {
		return c, nil
	}
	secure := tls.Server(raw, l.tls)
	c.Conn = secure
	return tlsConnection{c, secure}, nil
}

// tlsConnection has the methods by which net/http knows one.
type tlsConnection struct {
	*connection
	tls *tls.Conn
}

func (c tlsConnection) HandshakeContext(ctx context.Context) error {
	return c.tls.HandshakeContext(ctx)
}
func (c tlsConnection) ConnectionState() tls.ConnectionState { return c.tls.ConnectionState() }

// connection notices that its client has left, whatever that sent first.
//
// While a handler runs, net/http reads one byte with no deadline, and cancels the request if that fails.
// After a byte it reads no more, and so misses the close. Here that read returns only errors, and what
// it takes meanwhile is kept for the next request.
type connection struct {
	net.Conn
	counted     *conns.Conn
	pipelined   *share.Pool
	hasDeadline atomic.Bool

	mutex   sync.Mutex
	ahead   bytes.Buffer
	claim   *share.Claim // on the bytes of ahead
	dropped bool         // some were, so no more requests can be read
}

type connectionKey struct{}

// withConnection is an [http.Server.ConnContext].
func withConnection(ctx context.Context, conn net.Conn) context.Context {
	if secure, ok := conn.(tlsConnection); ok {
		conn = secure.connection
	}
	return context.WithValue(ctx, connectionKey{}, conn)
}

func (c *connection) SetReadDeadline(t time.Time) error {
	c.hasDeadline.Store(time.Until(t) > 0) // one in the past only interrupts a read
	return c.Conn.SetReadDeadline(t)
}

func (c *connection) Read(p []byte) (int, error) {
	if len(p) == 1 && !c.hasDeadline.Load() {
		return 0, c.readAhead(p)
	}
	if len(p) <= serverBufferBytes { // what net/http buffers beyond a request is parsed with no read to count
		p = p[:min(len(p), conns.LargePreamble)]
	}
	if n, err := c.takeAhead(p); n > 0 || err != nil {
		c.counted.Received(n)
		return n, err
	}
	return c.Conn.Read(p)
}

// readAhead reads until that fails. It can't stop once there is too much, since a close waits behind unread data.
func (c *connection) readAhead(buffer []byte) error {
	for total := 0; total <= maxDiscardBytes; {
		n, err := c.Conn.Read(buffer)
		if total += n; n > 0 {
			c.keep(buffer[:n])
		}
		if err != nil {
			return err
		}
		if len(buffer) == 1 { // most clients send nothing, and need no buffer
			buffer = make([]byte, 4<<10)
		}
	}
	return io.ErrShortBuffer
}

func (c *connection) keep(data []byte) {
	c.mutex.Lock()
	if c.claim == nil {
		c.claim = c.pipelined.NewClaim(share.Caller{}, c.drop)
	}
	claim, before := c.claim, c.ahead.Cap()
	if !c.dropped {
		c.ahead.Write(data)
	}
	grown := c.ahead.Cap() - before
	c.mutex.Unlock()
	if grown > 0 && claim.Grow(int64(grown)) != nil {
		c.drop()
	}
}

func (c *connection) takeAhead(p []byte) (n int, err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.dropped {
		return 0, io.EOF
	}
	if n, _ = c.ahead.Read(p); c.ahead.Len() == 0 {
		c.release()
	}
	return n, nil
}

// drop lets the current request finish, and then ends the connection.
func (c *connection) drop() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.dropped = true
	c.release()
}

func (c *connection) release() {
	if c.claim != nil {
		c.claim.Close()
	}
	c.ahead, c.claim = bytes.Buffer{}, nil
}

func (c *connection) Close() error {
	c.drop()
	return c.Conn.Close()
}

// CloseWrite lets net/http end a reply before it closes a connection with unread data.
func (c *connection) CloseWrite() error { return c.Conn.(interface{ CloseWrite() error }).CloseWrite() }
