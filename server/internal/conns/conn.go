package conns

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/penstock-llm/penstock/internal/base/share"
)

// writeTries is how many waits a write's timeout is cut into.
const writeTries = 30

// Conn is a counted connection. Its writes fail when its client takes no data for a while.
type Conn struct {
	net.Conn
	count  *Count
	writes atomic.Int64 // twice those that have ended, and one more during one

	mutex  sync.Mutex
	closed bool
	// The uses that have work, and how many of those wait for their reader. All do, while a write is stalled.
	working map[*Use]struct{}
	blocked int
	stalled bool
	uploads int          // the uses in the middle of a body
	bodies  int          // the uses that what it sends may be for
	spoke   bool         // it has sent something
	opened  bool         // it has had a use, or finished a handshake after which it may be idle
	claim   *share.Claim // its place among the working connections
	ousted  bool         // another caller has taken that place
	room    *room        // where it has its seat, if anywhere
	seat    *seat

	preamble int   // the bytes that it has sent while idle, since its last request or reply
	large    *seat // once those are many
	trifles  *rate.Limiter
	debt     int // the trifles beyond those that it is allowed
}

func (c *Count) newConn(raw net.Conn) *Conn {
	_ = raw.SetWriteDeadline(time.Now()) // a write must never be without one
	c.open.Add(1)
	conn := &Conn{Conn: raw, count: c, working: map[*Use]struct{}{}, trifles: rate.NewLimiter(ownTrifles, ownTrifles)}
	conn.change(func() {})
	return conn
}

// change edits the connection's state, and then seats it by what it waits for.
func (c *Conn) change(edit func()) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	edit()
	if c.closed || len(c.working) == 0 {
		if c.claim != nil {
			c.claim.Close()
		}
		c.claim, c.ousted = nil, false
	}
	if room := c.waitsIn(); room != c.room {
		c.moveTo(room)
	}
}

func (c *Conn) waitsIn() *room {
	switch works := len(c.working) > 0 && !c.ousted; {
	case c.closed:
		return nil
	case works && (c.stalled || c.blocked == len(c.working)):
		return c.count.unread
	case works:
		return nil
	case c.uploads > 0:
		return c.count.uploading
	case c.spoke && !c.opened:
		return c.count.opening
	}
	return c.count.idle
}

// Opened says that what the connection sends from now on need not be the start of a request.
func (c *Conn) Opened() { c.change(func() { c.opened = true }) }

// moveTo puts the connection last in a room, which may be nil.
func (c *Conn) moveTo(room *room) {
	c.seat.leave()
	if c.room, c.seat = room, nil; room != nil {
		c.seat = room.enter(nil, 0, c.evict)
	}
}

func (c *Conn) evict() {
	if wasOpen, _ := c.close(); wasOpen {
		c.count.evictedConnections.Inc()
	}
}

// Close may be called from any goroutine, and interrupts reads and writes.
func (c *Conn) Close() error {
	_, err := c.close()
	return err
}

func (c *Conn) close() (wasOpen bool, err error) {
	c.change(func() {
		wasOpen, c.closed = !c.closed, true
		c.forgetPreamble()
	})
	if err = c.Conn.Close(); wasOpen {
		c.count.open.Add(-1)
	}
	return wasOpen, err
}

// Write fails only if a whole timeout passes with no byte taken. It waits a little of that at a time:
// the kernel wakes a writer only once much of its buffer is free, so one long wait would mistake a
// slow client for a stalled one. The first try keeps the previous deadline, which saves setting one
// for each token.
func (c *Conn) Write(p []byte) (written int, err error) {
	c.writes.Add(1)
	defer c.change(func() {
		c.writes.Add(1)
		c.stalled = false
		c.forgetPreamble()
	})
	for fruitless := 0; fruitless <= writeTries; fruitless++ {
		var n int
		n, err = c.Conn.Write(p[written:])
		if written += n; !errors.Is(err, os.ErrDeadlineExceeded) {
			return written, err
		}
		if n > 0 {
			fruitless = 0
		}
		c.change(func() { c.stalled = fruitless > 0 })
		_ = c.Conn.SetWriteDeadline(time.Now().Add(c.count.options.WriteTimeout / writeTries)) // if it is closed, Write says so
	}
	_ = c.Close() // or each later write would wait as long
	return written, err
}

// SetWriteDeadline keeps a transport from clearing Write's own.
func (*Conn) SetWriteDeadline(time.Time) error { return nil }

// SetDeadline is for reads alone, for the same reason.
func (c *Conn) SetDeadline(t time.Time) error { return c.SetReadDeadline(t) }

// CloseWrite lets net/http end a reply before it closes a connection with unread data.
func (c *Conn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}

// Abandon counts the bytes that a transport keeps for a stream that has ended, while it is unsent or the
// current write is blocked. If that is still so when there are too many such, the connection closes.
func (c *Conn) Abandon(bytes int64, unsent func() bool) {
	write := c.writes.Load()
	kept := func() bool { return unsent() || write%2 == 1 && c.writes.Load() == write }
	if !kept() {
		return
	}
	c.count.abandoned.enter(c, bytes, func() {
		if kept() {
			c.evict()
		}
	})
	c.count.abandoned.trim()
}
