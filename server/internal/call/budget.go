package call

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/internal/base/share"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
)

const (
	// largeCallBytes is the size from which a new call must leave the most headroom.
	largeCallBytes = 1 << 20
	// sparedRatio is how many times the size of a new call its caller's others may be without giving way to it.
	sparedRatio = 8
)

var errBudgetFull = &frontend.Error{
	Code: engine.CodeQueueFull, Retryable: true,
	Message: "open requests hold all the bytes of --request-memory, and this one is over its share: try again later",
}

// Budget is the memory for all open calls. They may hold three eighths of the server's. As much is for
// connections, and the rest for garbage.
type Budget struct {
	pool *share.Pool
}

// NewBudget takes the server's memory, and registers its gauges.
func NewBudget(bytes int64, metrics prometheus.Registerer) *Budget {
	b := &Budget{share.NewPool(bytes / 8 * 3)}
	gauge := func(name, help string, value func() int64) {
		metrics.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(value()) }))
	}
	gauge("request_memory_bytes", "Memory that open requests hold.", b.Held)
	gauge("request_memory_capacity_bytes", "The most that they may hold.", b.pool.Capacity)
	return b
}

// Held is what all open calls are charged.
func (b *Budget) Held() int64 { return b.pool.Held() }

// perCall is the most that one call may hold beside its body.
func (b *Budget) perCall() int64 { return b.pool.Capacity() / 3 }

// perBody is the most that a body is charged, so that even the least budget admits the largest, and the most beside it.
func (b *Budget) perBody() int64 { return b.pool.Capacity() / 12 * 5 }

func (b *Budget) errTooLarge() error {
	return Errorf(CodeTooLarge, "the request's prompts and reply would take more than the limit of %d MiB for one request; "+
		"ask for fewer prompts, choices, tokens or logprobs, or start the server with more --request-memory", b.perCall()>>20)
}

// termsFor a new call of some size leave from a sixteenth to a quarter of the pool free. Running calls can
// thus grow, and calls that fill the pool still leave room for smaller ones.
func (b *Budget) termsFor(size int64) share.Terms {
	sixteenth := b.pool.Capacity() / 16
	large := min(1, float64(size)/largeCallBytes)
	return share.Terms{Headroom: sixteenth + int64(large*float64(3*sixteenth)), Spared: sparedRatio * size}
}
