package work

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/penstock-llm/penstock/internal/base/share"
)

// gate lets a number of tickets through at once. The next is from the caller that has had the least
// time for its weight. That caller's tickets are picked in each of the [orders] in turn.
type gate struct {
	mutex    sync.Mutex
	free     int
	accounts map[string]*account // by name; empty unless a ticket waits
	level    float64             // what the caller that was last let through had had, where a newcomer starts
}

type account struct {
	had     float64 // time, for its weight
	turns   int
	waiting []waiter // as they joined
}

type waiter struct {
	cost   time.Duration
	call   int64 // its number
	ticket *ticket
}

// orders let what is cheap, and what comes after a backlog, pass it. The last keeps any ticket from waiting for ever.
var orders = [...]func(a, b waiter) int{cheapestFirst, newestFirst, cheapestFirst, asJoined}

func cheapestFirst(a, b waiter) int { return cmp.Or(cmp.Compare(a.cost, b.cost), newestFirst(a, b)) }
func newestFirst(a, b waiter) int   { return cmp.Compare(b.call, a.call) }
func asJoined(_, _ waiter) int      { return 0 }

// ticket is a place at a gate, and then a passage through it.
type ticket struct {
	gate    *gate
	caller  share.Caller
	granted chan struct{}
	since   time.Time // it was granted
}

func newGate(width int) *gate { return &gate{free: width, accounts: map[string]*account{}} }

// join does not wait. The ticket must leave, whether or not it was granted.
func (g *gate) join(caller share.Caller, cost time.Duration, call int64) *ticket {
	t := &ticket{gate: g, caller: caller, granted: make(chan struct{})}
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.free > 0 {
		g.free--
		t.grant()
		return t
	}
	a := g.account(caller)
	a.waiting = append(a.waiting, waiter{cost, call, t})
	return t
}

func (g *gate) account(caller share.Caller) *account {
	if g.accounts[caller.Name] == nil {
		g.accounts[caller.Name] = &account{had: g.level}
	}
	return g.accounts[caller.Name]
}

func (t *ticket) grant() {
	t.since = time.Now()
	close(t.granted)
}

func (t *ticket) isGranted() bool {
	select {
	case <-t.granted:
		return true
	default:
		return false
	}
}

// leave does nothing to a nil ticket.
func (t *ticket) leave() {
	if t == nil {
		return
	}
	g := t.gate
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if len(g.accounts) == 0 {
		g.free++
		return
	}
	a := g.account(t.caller)
	if !t.isGranted() {
		a.remove(t)
		return
	}
	a.had += t.caller.PerWeight(int64(time.Since(t.since)))
	if next := g.neediest(); next != nil {
		g.level = max(g.level, next.had)
		next.take().grant()
	} else {
		g.free++
		clear(g.accounts)
	}
}

// neediest is nil if no ticket waits. It forgets the callers that neither wait nor are ahead.
func (g *gate) neediest() (neediest *account) {
	for name, a := range g.accounts {
		switch {
		case len(a.waiting) == 0 && a.had <= g.level:
			delete(g.accounts, name)
		case len(a.waiting) > 0 && (neediest == nil || a.had < neediest.had):
			neediest = a
		}
	}
	return neediest
}

func (a *account) take() *ticket {
	t := slices.MinFunc(a.waiting, orders[a.turns%len(orders)]).ticket
	a.turns++
	a.remove(t)
	return t
}

func (a *account) remove(t *ticket) {
	a.waiting = slices.DeleteFunc(a.waiting, func(w waiter) bool { return w.ticket == t })
}
