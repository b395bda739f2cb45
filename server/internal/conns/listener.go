package conns

import (
	"errors"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// grace is how long a connection gets to begin its request while others wait to be accepted.
	grace = 100 * time.Millisecond
	pause = 2 * time.Millisecond
)

// Listen counts a listener's connections, each of which is a [*Conn].
func (c *Count) Listen(l net.Listener) net.Listener { return &listener{Listener: l, count: c} }

// Crowded says that new connections have to wait, so that others should not be kept alive.
func (c *Count) Crowded() bool { return c.crowded.ongoing() }

type listener struct {
	net.Listener
	count  *Count
	closed atomic.Bool
}

func (l *listener) Close() error {
	l.closed.Store(true)
	return l.Listener.Close()
}

func (l *listener) Accept() (net.Conn, error) {
	c := l.count
	raw, err := l.Listener.Accept()
	for errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) { // something else has taken the descriptors
		c.makeRoom(0)
		raw, err = l.Listener.Accept()
	}
	if err != nil {
		return nil, err
	}
	c.door <- struct{}{} // so that a flood on one port takes turns with the other
	defer func() { <-c.door }()
	for start := time.Now(); c.open.Load() >= int64(c.limit) && !l.closed.Load(); {
		c.makeRoom(time.Since(start))
	}
	return c.newConn(raw), nil
}

// makeRoom closes a connection, or else waits a moment. The idle go first. One in the middle of a body goes
// only if the others are all new, and fewer: otherwise a flood of silent ones would end every upload.
func (c *Count) makeRoom(waited time.Duration) {
	switch {
	case c.idle.evictOne(stallGrace):
	case c.evictStalled(c.opening, waited):
	case c.idle.evictOne(grace):
	case c.uploading.len() > c.idle.len()+c.opening.len() && c.evictStalled(c.uploading, waited):
	case waited >= grace && c.idle.len() > c.spare && c.idle.evictOne(0): // they keep themselves fresh with trifles
	default:
		if c.crowded.note() == 0 {
			c.stalls.Store(0)
			c.options.Logger.Warn("out of file descriptors or of memory for connections, so new ones wait: raise ulimit -n or --request-memory",
				"connections", c.open.Load(), "descriptors", c.options.Descriptors)
		}
		time.Sleep(pause)
	}
}

// evictStalled closes a connection that has paused in a request. Once many have, the crowd is taken for a
// flood and gets less time: a probe would otherwise wait a second for each roomful ahead of it.
func (c *Count) evictStalled(r *room, waited time.Duration) (evicted bool) {
	wait := stallGrace
	if waited >= stallGrace { // they keep themselves fresh with a trickle
		wait = 0
		c.stalls.Store(int64(c.spare))
	} else if c.Crowded() && c.stalls.Load() >= int64(c.spare) {
		wait = grace
	}
	if evicted = r.evictOne(wait); evicted {
		c.stalls.Add(1)
	}
	return evicted
}
