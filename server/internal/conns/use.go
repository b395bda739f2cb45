package conns

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/penstock-llm/penstock/internal/base/share"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
)

const (
	// patience is how long after connections run short new work waits for one, which lets a burst of
	// short requests through. From then on it is refused at once, or probes would wait behind it.
	patience = 500 * time.Millisecond
	// stallGrace is how long a client may pause in a call without losing its place to others.
	stallGrace = time.Second
)

var errIdle = tooMany("too many calls are open that wait for their clients, and this one had waited longest")

// ErrKeyless is the refusal of a keyless call.
func (c *Count) ErrKeyless() error {
	return tooMany(fmt.Sprintf("probes and other calls without a key are at their limit of %d", c.keyless.capacity/keylessCallBytes))
}

func tooMany(what string) error {
	return &frontend.Error{Code: engine.CodeQueueFull, Retryable: true, Message: what + ": try again later"}
}

// Use is a request or a stream on a connection. It may have to give way whenever it has no work.
// Its methods are safe for concurrent use.
type Use struct {
	conn    *Conn
	caller  share.Caller
	room    *room
	giveWay func(error)

	// The connection's mutex guards these.
	cost                         int64
	calls                        int
	blocked, uploading, decoding bool
	hasBody                      bool // so what its connection sends is not taken for headers
	worked, evicted, closed      bool
	seat                         *seat
}

// HeaderBytes is about what a request's headers take once they are parsed.
func HeaderBytes(header map[string][]string) (bytes int64) {
	const perValue = 96
	for name, values := range header {
		for _, value := range values {
			bytes += int64(len(name) + len(value) + perValue)
		}
	}
	return bytes
}

// Keyless counts a probe, or a call that is being refused, as the bytes that it holds. It leaves its
// connection idle. giveWay must end the call with the given error, and must not block.
func (c *Conn) Keyless(bytes int64, giveWay func(error)) *Use {
	u := &Use{conn: c, room: c.count.keyless, cost: max(bytes, keylessCallBytes), giveWay: giveWay}
	u.change(c.beginUse)
	return u
}

// Keyed is [Conn.Keyless] for a call that has been let in.
func (c *Conn) Keyed(caller share.Caller, bytes int64, giveWay func(error)) *Use {
	u := &Use{conn: c, caller: caller, room: c.count.waiting, cost: bytes, giveWay: giveWay}
	u.change(func() {
		c.beginUse()
		u.hasBody = true
	})
	return u
}

func (c *Conn) beginUse() {
	c.opened = true
	c.forgetPreamble()
}

// HasKeylessShare says that no more keyless calls fit, and that this connection has its share of them.
func (c *Conn) HasKeylessShare() bool {
	full, hasShare := c.count.keyless.pressure(c, keylessCallBytes)
	return full && hasShare
}

// Crowded says that another use might push one of its kind out.
func (u *Use) Crowded() bool {
	full, _ := u.room.pressure(nil, keylessCallBytes)
	return full
}

// change edits the use's state. Unless it then has work, it is last in line to give way.
func (u *Use) change(edit func()) {
	u.conn.change(func() {
		u.tally(-1)
		edit()
		u.tally(1)
		u.evicted = u.seat.leave() || u.evicted
		if u.seat = nil; u.calls == 0 && !u.decoding && !u.evicted && !u.closed {
			u.seat = u.room.enter(u.owner(), u.cost, u.evict)
		}
	})
	u.room.trim()
}

// tally adds the use to its connection's counts, or with -1 takes it out of them.
func (u *Use) tally(sign int) {
	c := u.conn
	delete(c.working, u)
	if u.closed {
		return
	}
	if u.calls > 0 && sign > 0 {
		c.working[u] = struct{}{}
	}
	if u.calls > 0 && u.blocked {
		c.blocked += sign
	}
	if u.uploading {
		c.uploads += sign
	}
	if u.hasBody {
		c.bodies += sign
	}
}

// owner is the connection for keyless calls: the kubelet may share its address with strangers, but not that.
func (u *Use) owner() any {
	if u.room == u.conn.count.keyless {
		return u.conn
	}
	return u.caller.Name
}

func (u *Use) evict() {
	u.conn.count.evictedCalls.Inc()
	if u.room == u.conn.count.keyless {
		u.giveWay(u.conn.count.ErrKeyless())
	} else {
		u.giveWay(errIdle)
	}
}

// Close ends the use, and any work that it has. It may be called again.
func (u *Use) Close() {
	u.change(func() {
		if !u.closed && !u.worked {
			u.conn.addTrifle()
		}
		u.closed = true
	})
}

// Hold adds bytes that nothing else counts, until the use ends.
func (u *Use) Hold(bytes int64) { u.change(func() { u.cost += bytes }) }

// ExpectBody says that more of a body is awaited. Each call counts as progress.
func (u *Use) ExpectBody() {
	u.change(func() {
		u.uploading = true
		if u.conn.room == u.conn.count.uploading {
			u.conn.moveTo(nil)
		}
	})
}

// DiscardBody says that the rest of a body is read and dropped, which leaves the connection idle.
func (u *Use) DiscardBody() { u.change(func() { u.uploading, u.hasBody = false, true }) }

// SetDecoding says whether a whole message waits for the server, and not the use for its client.
func (u *Use) SetDecoding(decoding bool) {
	u.change(func() { u.decoding, u.uploading = decoding, false })
}

// SetBlocked says whether a reply waits for the client to read.
func (u *Use) SetBlocked(blocked bool) { u.change(func() { u.blocked = blocked }) }

// BeginWork is for a request that has arrived whole. It fails if its caller has its share of the working
// connections, and otherwise lasts until [Use.EndWork] or [Use.Close].
func (u *Use) BeginWork(ctx context.Context) error {
	count := u.conn.count
	u.change(func() { u.calls, u.uploading, u.worked = u.calls+1, false, true })
	for !u.conn.takePlace(u.caller) {
		if count.unread.evictOne(stallGrace) {
			continue
		}
		if count.busy.note() >= patience || ctx.Err() != nil {
			u.EndWork()
			return count.errBusy()
		}
		time.Sleep(pause)
	}
	return nil
}

// EndWork undoes a [Use.BeginWork] that succeeded.
func (u *Use) EndWork() { u.change(func() { u.calls-- }) }

func (c *Count) errBusy() error {
	return tooMany(fmt.Sprintf("all of the %d connections that may do work are busy, and this caller has its share", c.working.Capacity()))
}

// takePlace makes the connection one of those that work, if it is not one already and there is a place.
func (c *Conn) takePlace(caller share.Caller) (taken bool) {
	c.change(func() {
		if taken = c.claim != nil || c.closed; taken {
			return
		}
		var claim *share.Claim
		claim = c.count.working.NewClaim(caller, func() { go c.oust(claim) }) // the winner holds its own mutex
		if taken = claim.Grow(1) == nil; taken {
			c.claim, c.ousted = claim, false
		}
	})
	return taken
}

// oust ends the connection's work, for another caller's sake.
func (c *Conn) oust(lost *share.Claim) {
	var losers []*Use
	c.change(func() {
		if c.claim == lost {
			c.claim, c.ousted, losers = nil, true, slices.Collect(maps.Keys(c.working))
		}
	})
	for _, u := range losers {
		u.giveWay(c.count.errBusy())
	}
}
