package conns

import "time"

const (
	// largePreamble is what a connection may send towards its next request before that counts. Parsed, tiny
	// headers take forty times their size.
	largePreamble = 512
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
	if c.addPreamble(n) {
		c.count.preambles.trim()
	}
	return n, err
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
func (c *Conn) addPreamble(bytes int) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.room == c.count.idle {
		c.preamble += bytes
	}
	if c.preamble <= largePreamble || c.large != nil {
		return false
	}
	c.large = c.count.preambles.enter(nil, preambleBytes, c.evict)
	return true
}

func (c *Conn) forgetPreamble() {
	c.large.leave()
	c.preamble, c.large = 0, nil
}
