package bench

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/penstock-llm/penstock/internal/base/progress"
	"github.com/penstock-llm/penstock/internal/fleet/client"
)

// Profile runs each level in turn and retries nothing. It stops with an error at a level in which
// every request failed. Even with an error, the summary holds all that was measured.
func Profile(ctx context.Context, o Options) (Summary, error) {
	summary := Summary{
		FormatVersion: formatVersion, Label: o.Label, Started: time.Now().UTC().Truncate(time.Second), Workload: o.Workload,
		Conversations: len(o.Conversations), ThinkTime: o.ThinkTime.Seconds(), LatencyTarget: o.LatencyTarget.Seconds(),
	}
	if err := o.validate(); err != nil {
		return summary, err
	}
	c, err := o.Access.connect(ctx, o.URL, o.Workload.Stream, o.RequestTimeout)
	if err != nil {
		return summary, err
	}
	defer c.Close()
	summary.URL, summary.Route, summary.Model = c.URL, c.Route, c.Model
	summary.Server, _ = c.Card(ctx) // a server that can't describe itself can still be measured
	script, err := newScript(ctx, c, o, summary.Server.Variants)
	if err != nil {
		return summary, err
	}
	if o.OnStart != nil {
		o.OnStart(summary)
	}
	return sweep(ctx, o, summary, func(at *session) client.Reply {
		reply := script.record(at, c.Send(ctx, script.next(at)))
		if o.OnPrediction != nil && reply.Failure == nil {
			o.OnPrediction(reply.Prediction, reply.Latency)
		}
		return reply
	})
}

// sweep adds the levels to a summary.
func sweep(ctx context.Context, o Options, summary Summary, send func(*session) client.Reply) (Summary, error) {
	if o.Warmup > 0 {
		warmup := run{send: send, samples: o.Warmup, sessions: make([]session, 1), progress: progress.Start(o.Progress, "warm-up", o.Warmup, "requests")}
		warmup.measure(ctx, load{clients: 1})
	}

	for _, load := range o.loads() {
		samples := o.samplesAt(load)
		r := run{send: send, samples: samples, thinkTime: o.ThinkTime, timeLimit: o.LevelTime, sessions: make([]session, load.clients)}
		if o.Workload.Ongoing {
			r.fillCache()
		}
		r.progress = progress.Start(o.Progress, load.String(), samples, "requests")
		level := r.measure(ctx, load)
		if level.Samples < r.samples {
			if level.Samples > 0 {
				summary.Interrupted = &level
			}
			return summary, ctx.Err()
		}
		summary.add(level)
		if o.OnLevel != nil {
			if err := o.OnLevel(summary); err != nil {
				return summary, err
			}
		}
		if level.Errors == level.Samples {
			return summary, fmt.Errorf("every request failed at %v; the first with %w", load, r.replies[0].Failure)
		}
		// A server that sheds its load might never pass the target.
		if o.Auto && (level.Mean > summary.LatencyTarget || 2*level.Errors > level.Samples) {
			break
		}
	}
	return summary, nil
}

// run sends the requests of one level.
type run struct {
	send      func(*session) client.Reply
	sessions  []session // one for each client
	thinkTime time.Duration
	timeLimit time.Duration // zero is none
	progress  *progress.Bar

	mu             sync.Mutex
	samples, taken int
	replies        []client.Reply
	slowest        time.Duration
	started, ended time.Time // when the level began, and when its last reply arrived
}

// fillCache plays one unmeasured turn of each client's conversation.
func (r *run) fillCache() {
	var all sync.WaitGroup
	for i := range r.sessions {
		all.Go(func() { r.send(&r.sessions[i]) })
	}
	all.Wait()
}

func (r *run) measure(ctx context.Context, l load) Level {
	defer r.progress.Finish()
	r.started = time.Now()
	if l.rate > 0 {
		r.openLoop(ctx, l.rate)
	} else {
		r.closedLoop(ctx)
	}
	return summarize(l, r.replies, cmp.Or(r.ended, r.started).Sub(r.started))
}

// request sends one request and records its reply. A failure caused by the end of the run is not recorded.
func (r *run) request(ctx context.Context, at *session) {
	reply := r.send(at)
	reply.Prediction = nil // a long run would keep every text
	if reply.Failure != nil && ctx.Err() != nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replies, r.ended, r.slowest = append(r.replies, reply), time.Now(), max(r.slowest, reply.Latency)
	r.progress.Add(reply.Failure != nil)
}

// take claims the next request, if the level has one.
func (r *run) take() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	// Another round may take two latencies: one until its last request starts, and one for that request.
	late := r.timeLimit > 0 && time.Since(r.started)+2*(r.thinkTime+r.slowest) > r.timeLimit
	if late && r.taken > 0 && r.taken%len(r.sessions) == 0 {
		r.samples = r.taken
	}
	if r.taken == r.samples {
		return false
	}
	r.taken++
	return true
}

func (r *run) closedLoop(ctx context.Context) {
	var all sync.WaitGroup
	for i := range r.sessions {
		all.Go(func() {
			pause := r.thinkTime / time.Duration(len(r.sessions)) * time.Duration(i) // so that they don't move in step
			for r.take() && sleep(ctx, pause) {
				r.request(ctx, &r.sessions[i])
				pause = r.thinkTime
			}
		})
	}
	all.Wait()
}

// openLoop never waits for a reply. An arrival continues a conversation whose client has finished
// thinking, or else starts one.
func (r *run) openLoop(ctx context.Context, rate float64) {
	ready := make(chan *session, maxLoad)
	var all sync.WaitGroup
	defer all.Wait()
	due := time.Now() // arrivals keep to their schedule even if one is sent late
	for range r.samples {
		due = due.Add(time.Duration(rand.ExpFloat64() / rate * float64(time.Second)))
		if !sleep(ctx, time.Until(due)) {
			return
		}
		at := &session{}
		select {
		case at = <-ready:
		default:
		}
		all.Go(func() {
			r.request(ctx, at)
			time.AfterFunc(r.thinkTime, func() {
				select {
				case ready <- at:
				default: // more are waiting than could ever be served
				}
			})
		})
	}
}

// sleep returns false if the context has ended.
func sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
