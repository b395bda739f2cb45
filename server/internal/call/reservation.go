package call

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/penstock-llm/penstock/internal/base/share"
)

const (
	// callBytes is what any open call holds: its goroutines' stacks, its contexts, its records. Its connection is counted apart.
	callBytes = 12 << 10
	// stepBytes is the least that a running call takes from the pool at once, so that a token rarely has to.
	stepBytes = 2 << 10
	// stallGrace is how long a call that has given way gets to end before its client is cut off.
	stallGrace = 250 * time.Millisecond
)

// Reservation is what one call holds of a [Budget]. It is safe for concurrent use. A probe is under no
// bound, nor is any call before or after it runs.
type Reservation struct {
	// HeaderBytes is what the request's headers hold. The transport sets it before the call runs.
	HeaderBytes int64

	budget *Budget
	caller *share.Caller           // nil under no bound
	cancel context.CancelCauseFunc // ends the call
	lost   atomic.Pointer[error]   // why it gave way
	cutOff atomic.Pointer[func(error)]
	ended  atomic.Bool

	mutex    sync.Mutex
	claim    *share.Claim
	taken    int64 // by the claim
	body     bodyCharge
	rest     int64 // all that is not the body
	expected int64 // the size that it may reach
}

// Admit adds bytes for work that has yet to start. It is refused while there is still room for other calls to grow.
func (r *Reservation) Admit(bytes int) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.rest += int64(bytes)
	return r.admit()
}

// Expect refuses a call that could not hold that many more bytes, and tells later admissions how large it may grow.
func (r *Reservation) Expect(bytes int64) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	if r.rest+bytes > r.budget.perCall() {
		return r.budget.errTooLarge()
	}
	r.expected = r.need() + bytes
	return nil
}

// Charge adds bytes for work that is under way or, if negative, gives them back. If they don't fit, the call gives way.
func (r *Reservation) Charge(bytes int) error {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.rest += int64(bytes)
	err := r.settle(share.Terms{}, stepBytes)
	if err != nil {
		r.open().Close()
		r.giveWay(err)
	}
	return err
}

// Refund gives back bytes.
func (r *Reservation) Refund(bytes int) { _ = r.Charge(-bytes) } // it fails only if the call has given way already

func (r *Reservation) need() int64 { return min(r.body.bytes(), r.budget.perBody()) + r.rest }

func (r *Reservation) admit() error {
	return r.settle(r.budget.termsFor(max(r.need(), r.expected)), 0)
}

// settle has the claim cover what the call holds, and take some to spare if it must grow.
func (r *Reservation) settle(terms share.Terms, spare int64) error {
	if r.caller == nil || r.ended.Load() {
		return nil
	}
	switch short := r.need() - r.taken; {
	case r.Err() != nil:
		return r.Err()
	case r.rest > r.budget.perCall():
		return r.budget.errTooLarge()
	case short > 0:
		if r.open().GrowOn(terms, short+spare) != nil {
			return errBudgetFull
		}
		r.taken += short + spare
	case short < -2*spare:
		r.claim.Shrink(-short)
		r.taken += short
	}
	return nil
}

// open waits for the first charge, by which time the caller is known.
func (r *Reservation) open() *share.Claim {
	if r.claim == nil {
		r.claim = r.budget.pool.NewClaim(*r.caller, func() { r.giveWay(errBudgetFull) })
	}
	return r.claim
}

// Err is why the call has given way, if it has.
func (r *Reservation) Err() error {
	if err := r.lost.Load(); err != nil {
		return *err
	}
	return nil
}

// OnStall says how to cut off a client that keeps a call from ending once it has given way.
func (r *Reservation) OnStall(cutOff func(error)) { r.cutOff.Store(&cutOff) }

// giveWay runs on any goroutine, which may hold any reservation's mutex.
func (r *Reservation) giveWay(why error) {
	if !r.lost.CompareAndSwap(nil, &why) {
		return
	}
	r.cancel(why)
	time.AfterFunc(stallGrace, func() {
		if cutOff := r.cutOff.Load(); cutOff != nil && !r.ended.Load() {
			(*cutOff)(why)
		}
	})
}

// begin gives the context that ends when the call gives way.
func (r *Reservation) begin(ctx context.Context, c *Call) context.Context {
	ctx, r.cancel = context.WithCancelCause(ctx)
	if c.Kind != Probe {
		r.caller = &c.Caller
	}
	if r.taken = r.need(); r.taken > 0 { // the message of a forked call, which its stream has given back
		r.open().Overdraw(r.taken)
	}
	return ctx
}

// handOver moves the body to the reservation of a call that has yet to run.
func (r *Reservation) handOver(to *Reservation) {
	to.body = r.body
	to.cutOff.Store(r.cutOff.Load())
	r.Release()
}

func (r *Reservation) end() {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	r.ended.Store(true)
	if r.claim != nil {
		r.claim.Close()
	}
}
