// Package share divides a fixed amount, such as bytes of memory or places in a queue, between callers.
//
// While there is room, anyone may take it. Once there is none, a call takes from the callers that hold
// more than its own for their weight. Failing that, it takes from its own caller's largest call, unless
// it is the largest itself. A call that gives way loses all that it holds.
package share

import (
	"cmp"
	"errors"
	"sync"
)

// Caller is whom a call counts against.
type Caller struct {
	Name string
	// Weight is its share beside other callers'. Zero counts as one.
	Weight float64
}

// PerWeight is an amount as it counts against the caller.
func (c Caller) PerWeight(amount int64) float64 { return float64(amount) / cmp.Or(c.Weight, 1) }

// The refusals of [Claim.Grow].
var (
	ErrFull     = errors.New("over its share")
	ErrTooLarge = errors.New("above the capacity")
)

// Pool is the amount to divide. It and its claims are safe for concurrent use.
type Pool struct {
	capacity int64

	mutex    sync.Mutex
	held     int64
	accounts map[string]*account // by name, of the callers that hold anything
}

type account struct {
	Caller
	held   int64
	claims map[*Claim]struct{}
}

// NewPool returns one of which nothing is held.
func NewPool(capacity int64) *Pool {
	return &Pool{capacity: capacity, accounts: map[string]*account{}}
}

// Capacity does not change.
func (p *Pool) Capacity() int64 { return p.capacity }

// Held is the sum of all claims.
func (p *Pool) Held() int64 {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	return p.held
}

// Claim is what one call holds of a pool.
type Claim struct {
	pool    *Pool
	caller  Caller
	giveWay func()

	held   int64
	closed bool
}

// NewClaim returns one that holds nothing. If another call takes what it holds, it is closed, and giveWay
// runs on that call's goroutine. giveWay must end the claim's call, and must not block.
func (p *Pool) NewClaim(caller Caller, giveWay func()) *Claim {
	return &Claim{pool: p, caller: caller, giveWay: giveWay}
}

// Grow takes more, from other calls if need be. After an error it has taken nothing.
func (c *Claim) Grow(amount int64) error { return c.GrowOn(Terms{}, amount) }

// Terms make a call that has yet to start take less than one that is under way.
type Terms struct {
	// Headroom is how much of the capacity must stay free.
	Headroom int64
	// Spared is the most that another call of the same caller may hold without giving way to this one.
	Spared int64
}

// GrowOn is [Claim.Grow] on stricter terms.
func (c *Claim) GrowOn(terms Terms, amount int64) error {
	losers, err := c.grow(terms, amount)
	for _, loser := range losers {
		loser.giveWay()
	}
	return err
}

func (c *Claim) grow(terms Terms, amount int64) (losers []*Claim, _ error) {
	p := c.pool
	p.mutex.Lock()
	defer p.mutex.Unlock()
	switch {
	case c.closed:
		return nil, ErrFull
	case c.held+amount > p.capacity:
		return nil, ErrTooLarge
	}
	limit := max(p.capacity-terms.Headroom, p.held) // an overdraft is not this call's to repay
	c.add(amount)
	if p.held <= limit {
		return nil, nil
	}
	own := p.accounts[c.caller.Name]
	if p.heldBeyond(own) >= float64(p.held-limit) {
		for p.held > limit {
			losers = append(losers, p.heaviestBut(own).largest().close())
		}
		return losers, nil
	}
	if largest := own.largest(); largest.held > max(c.held, terms.Spared) {
		return []*Claim{largest.close()}, nil
	}
	c.add(-amount)
	return nil, ErrFull
}

// Overdraw takes more whether or not there is room, for what is too late to refuse.
func (c *Claim) Overdraw(amount int64) {
	c.pool.mutex.Lock()
	defer c.pool.mutex.Unlock()
	c.add(amount)
}

// Shrink gives back some of what the claim has taken.
func (c *Claim) Shrink(amount int64) { c.Overdraw(-amount) }

// Close gives back everything. The claim then takes nothing more.
func (c *Claim) Close() {
	c.pool.mutex.Lock()
	defer c.pool.mutex.Unlock()
	c.close()
}

func (c *Claim) close() *Claim {
	c.add(-c.held)
	c.closed = true
	return c
}

func (c *Claim) add(amount int64) {
	if c.closed || amount == 0 {
		return
	}
	p, name := c.pool, c.caller.Name
	a := p.accounts[name]
	if a == nil {
		a = &account{claims: map[*Claim]struct{}{}}
		p.accounts[name] = a
	}
	if c.held == 0 {
		a.Caller, a.claims[c] = c.caller, struct{}{} // the newest call has the newest weight
	}
	c.held, a.held, p.held = c.held+amount, a.held+amount, p.held+amount
	if c.held == 0 {
		delete(a.claims, c)
	}
	if len(a.claims) == 0 {
		delete(p.accounts, name)
	}
}

func (a *account) load() float64 { return a.PerWeight(a.held) }

// heldBeyond is what the callers hold above the given one's level.
func (p *Pool) heldBeyond(level *account) (sum float64) {
	for _, a := range p.accounts {
		sum += max(0, a.load()-level.load()) / a.PerWeight(1)
	}
	return sum
}

func (p *Pool) heaviestBut(spared *account) (heaviest *account) {
	for _, a := range p.accounts {
		if a != spared && (heaviest == nil || a.load() > heaviest.load()) {
			heaviest = a
		}
	}
	return heaviest
}

func (a *account) largest() (largest *Claim) {
	for c := range a.claims {
		if largest == nil || c.held > largest.held {
			largest = c
		}
	}
	return largest
}
