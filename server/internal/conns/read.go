package conns

import "time"

const (
	// LargePreamble is what a connection may send towards its next request before that counts. Parsed, tiny
	// headers take forty times their size.
	LargePreamble = 512
	// A trifle is a call that ends without doing work: a probe, or one that is refused or reset. A connection
	// may make ownTrifles in a second. Beyond theirs, all connections together may make sharedTrifles.
	ownTrifles, sharedTrifles = 64, 10_000
)

// Read holds back a flood of trifles, and counts what a transport gathers before there is a call to
// charge: headers, or a TLS handshake.
func (c *Conn) Read(p []byte) (int, error) {
	for c.isInDebt() {
		time.Sleep(10 * pause)
	}
	n, err := c.Conn.Read(p)
	c.Received(n)
	return n, err
}

// Received counts bytes as [Conn.Read] does. It is for those that were read earlier, and held back from the transport.
func (c *Conn) Received(bytes int) {
	if bytes > 0 && c.addPreamble(bytes) {
		c.count.preambles.trim()
	}
}

// Trifle counts a call that was refused before it had a [Use].
func (c *Conn) Trifle() { c.change(c.addTrifle) }

func (c *Conn) addTrifle() {
	if !c.trifles.Allow() {
		c.debt++
	}
}

// isInDebt first pays what it can.
func (c *Conn) isInDebt() bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for c.debt > 0 && c.count.trifles.Allow() {
		c.debt--
	}
	return c.debt > 0 && !c.closed
}

// addPreamble reports whether that has made it large.
func (c *Conn) addPreamble(bytes int) (large bool) {
	c.change(func() {
		if c.spoke = true; c.bodies == 0 && !c.closed {
			c.preamble += bytes
		}
		if large = c.preamble > LargePreamble && c.large == nil; large {
			c.large = c.count.preambles.enter(nil, preambleBytes, c.evict)
		}
	})
	return large
}

func (c *Conn) forgetPreamble() {
	c.large.leave()
	c.preamble, c.large = 0, nil
}
