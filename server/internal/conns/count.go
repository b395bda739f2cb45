// Package conns counts what clients hold open on both ports, and makes the idle give way to probes and new work.
//
//	count.go     the limits, and their metrics
//	listener.go  which connection closes for a new one
//	conn.go      a connection, and what it waits for
//	read.go      what it may send that is not work
//	use.go       a request or a stream on one
//	room.go      the order in which those that wait give way
package conns

import (
	"log/slog"
	"math"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/penstock-llm/penstock/internal/base/share"
)

// About what things take, by which they are held to their parts of the memory.
const (
	connectionBytes  = 32 << 10
	keylessCallBytes = 20 << 10 // or more, with large headers
	preambleBytes    = 128 << 10
	// maxKeylessCalls holds however much memory there is.
	maxKeylessCalls = 1024
)

// Options configure a [Count].
type Options struct {
	// Descriptors is how many the process may have open.
	Descriptors int
	// Memory is the server's budget. Connections may take three eighths of it, and the rest that is counted here less than a fifth, but for short bursts.
	Memory int64
	// WriteTimeout is how long a client may take no data.
	WriteTimeout time.Duration
	Logger       *slog.Logger
	Metrics      prometheus.Registerer
}

// Descriptors is the process's limit, which Go has raised to the hard one.
func Descriptors() int {
	limit := syscall.Rlimit{Cur: math.MaxInt32}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // it fails only for a wrong argument
	return int(min(limit.Cur, math.MaxInt32))
}

// Count is of one server. Its methods are safe for concurrent use.
type Count struct {
	// Pipelined is for the bytes that clients send ahead of their replies.
	Pipelined *share.Pool

	options Options
	// Of limit connections, spare may do no work, so that probes and refusals always get through.
	limit, spare int
	open         atomic.Int64
	door         chan struct{} // holds a value while a listener makes room
	working      *share.Pool
	trifles      *rate.Limiter

	// Connections, by what they wait for: a request, the rest of their first one or of a handshake, a body, or their reader.
	idle, opening, uploading, unread *room
	preambles                        *room // those in the middle of large headers
	// Calls that do no work, and the unsent replies of those that have ended.
	keyless, waiting, abandoned *room

	// The times when a connection, and when work, found no place.
	crowded, busy shortage
	stalls        atomic.Int64 // the opening and uploading connections that were closed since it became crowded

	evictedConnections, evictedCalls prometheus.Counter
}

// New registers the metrics.
func New(o Options) *Count {
	reserved := min(max(16, o.Descriptors/3), 512) // for files, and for connections to a reward server
	limit := max(4, min(o.Descriptors-reserved, int(o.Memory/8*3/connectionBytes)))
	spare := max(2, limit/16)
	c := &Count{
		options: o, limit: limit, spare: spare, door: make(chan struct{}, 1), working: share.NewPool(int64(limit - spare)),
		idle: newRoom(0), opening: newRoom(0), uploading: newRoom(0), unread: newRoom(0), preambles: newRoom(o.Memory/32).allowing(8, grace),
		keyless: newRoom(min(maxKeylessCalls*keylessCallBytes, o.Memory/32)),
		waiting: newRoom(o.Memory/16).allowing(2, stallGrace), abandoned: newRoom(o.Memory / 64),
		Pipelined: share.NewPool(o.Memory / 32), trifles: rate.NewLimiter(sharedTrifles, sharedTrifles/2),
	}
	c.register()
	return c
}

func (c *Count) register() {
	gauge := func(name, help string, read func() int) prometheus.Collector {
		return prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) })
	}
	c.evictedConnections = prometheus.NewCounter(prometheus.CounterOpts{Name: "connections_evicted_total", Help: "Connections closed to make room."})
	c.evictedCalls = prometheus.NewCounter(prometheus.CounterOpts{Name: "idle_calls_evicted_total", Help: "Idle or keyless calls ended to make room."})
	c.options.Metrics.MustRegister(c.evictedConnections, c.evictedCalls,
		gauge("connections_open", "Connections on both ports.", func() int { return int(c.open.Load()) }),
		gauge("connections_working", "Connections with a request in progress.", func() int { return int(c.working.Held()) }),
		gauge("connections_capacity", "The most connections that may be open.", func() int { return c.limit }),
		gauge("idle_calls_open", "Keyless calls, and others that wait for a message or a body.", func() int { return c.keyless.len() + c.waiting.len() }),
	)
}

// shortage is a run of moments at which something was lacking, none of them more than a second after the last.
type shortage struct{ first, last atomic.Int64 } // in Unix nanoseconds

func (s *shortage) ongoing() bool { return time.Now().UnixNano()-s.last.Load() < int64(time.Second) }

// note adds a moment, and gives how long the shortage has lasted.
func (s *shortage) note() time.Duration {
	now := time.Now().UnixNano()
	if !s.ongoing() {
		s.first.Store(now)
	}
	s.last.Store(now)
	return time.Duration(now - s.first.Load())
}
