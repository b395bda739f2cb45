package bench

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/penstock-llm/penstock/internal/fleet/client"
)

// simulate sweeps a pretend server on a pretend clock. Its calls are counted from 0.
func simulate(t *testing.T, o Options, server func(call int, at *session) client.Reply) (summary Summary, err error) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int64
		summary = Summary{LatencyTarget: o.LatencyTarget.Seconds(), ThinkTime: o.ThinkTime.Seconds()}
		summary, err = sweep(t.Context(), o, summary, func(at *session) client.Reply { return server(int(calls.Add(1))-1, at) })
	})
	return summary, err
}

func take(d time.Duration) client.Reply {
	time.Sleep(d)
	return client.Reply{Latency: d}
}

func oneSecond(int, *session) client.Reply { return take(time.Second) }

func refused() client.Reply {
	return client.Reply{Failure: &client.Failure{Cause: "QUEUE_FULL", Detail: "later"}}
}

func wantNear(t *testing.T, what string, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func loadsOf(s Summary) (loads []string) {
	for _, l := range s.Levels {
		loads = append(loads, l.label())
	}
	return loads
}

func TestLevelTimeKeepsWholeRounds(t *testing.T) {
	for limit, rounds := range map[time.Duration]int{time.Nanosecond: 1, 4500 * time.Millisecond: 3, time.Minute: 6} {
		summary, err := simulate(t, Options{Concurrency: []int{4}, Samples: 24, LevelTime: limit}, oneSecond)
		if err != nil || summary.Interrupted != nil || summary.Levels[0].Samples != 4*rounds || summary.Levels[0].Throughput != 4 {
			t.Errorf("in %v, want %d rounds: got %+v, %v", limit, rounds, summary, err)
		}
	}
}

func TestClosedLoop(t *testing.T) {
	var calls atomic.Int64
	summary, err := simulate(t, Options{Concurrency: []int{1, 4}, Samples: 12, Warmup: 3}, func(int, *session) client.Reply {
		calls.Add(1)
		return take(time.Second)
	})
	if err != nil || calls.Load() != 27 {
		t.Fatalf("got %v after %d calls", err, calls.Load())
	}
	for _, l := range summary.Levels {
		wantNear(t, "throughput", l.Throughput, float64(l.Concurrency), 1e-9)
	}
}

func TestThinkTimeIsNotLatency(t *testing.T) {
	summary, _ := simulate(t, Options{Concurrency: []int{8}, Samples: 800, ThinkTime: 3 * time.Second}, oneSecond)
	wantNear(t, "throughput", summary.Levels[0].Throughput, 2, 0.01)
	wantNear(t, "latency", summary.Levels[0].Mean, 1, 1e-9)
}

func TestArrivalsArePoissonAndWaitForNoReply(t *testing.T) {
	const samples = 4000
	arrivals := make([]time.Time, samples)
	summary, _ := simulate(t, Options{Rates: []float64{20}, Samples: samples}, func(call int, _ *session) client.Reply {
		arrivals[call] = time.Now()
		return take(time.Second)
	})
	long := 0
	for i := 1; i < samples; i++ {
		if arrivals[i].Sub(arrivals[i-1]) > time.Second/20 {
			long++
		}
	}
	// Each tolerance is at least six standard deviations.
	wantNear(t, "the share of gaps above the mean", float64(long)/samples, 1/math.E, 0.05)
	wantNear(t, "throughput", summary.Levels[0].Throughput, 20, 2.2)
	wantNear(t, "requests in flight", float64(summary.Levels[0].Concurrency), 20, 2)
}

func TestArrivalsContinueConversationsThatHaveThought(t *testing.T) {
	var continued atomic.Int64
	_, _ = simulate(t, Options{Rates: []float64{5}, Samples: 500, ThinkTime: 2 * time.Second}, func(_ int, at *session) client.Reply {
		if now := int(time.Now().UnixMilli() % 1e9); at.sent == 0 {
			at.sent = now
		} else if now-at.sent < 3000 {
			t.Errorf("a conversation went on after %d ms", now-at.sent)
		} else {
			at.sent = now
			continued.Add(1)
		}
		return take(time.Second)
	})
	if continued.Load() < 400 {
		t.Errorf("only %d of 500 requests continued a conversation", continued.Load())
	}
}

// inTurn is a server that takes one request at a time.
func inTurn(each time.Duration) func(int, *session) client.Reply {
	var freeAt atomic.Int64
	return func(int, *session) client.Reply {
		freeAt.CompareAndSwap(0, time.Now().UnixNano())
		return take(time.Until(time.Unix(0, freeAt.Add(int64(each)))))
	}
}

func TestFewSamplesDoNotRaiseTheTargetFigure(t *testing.T) {
	o := Options{Concurrency: []int{1}, Samples: 40, Auto: true, LatencyTarget: 3700 * time.Millisecond}
	summary, _ := simulate(t, o, inTurn(time.Second/10))
	wantNear(t, "the target figure", *summary.ThroughputAtTarget, 10, 1e-6)
}

func TestAutoStopsPastTheTarget(t *testing.T) {
	summary, err := simulate(t, Options{Concurrency: []int{1}, Auto: true, LatencyTarget: 3700 * time.Millisecond}, inTurn(time.Second/2))
	if err != nil || !slices.Equal(loadsOf(summary), []string{"1", "2", "4", "8"}) {
		t.Fatalf("got %v, %v", loadsOf(summary), err)
	}
	wantNear(t, "the target figure", *summary.ThroughputAtTarget, 2, 0.05)

	summary, _ = simulate(t, Options{Rates: []float64{3000}, Samples: 2, Auto: true, LatencyTarget: time.Hour}, oneSecond)
	if got := loadsOf(summary); !slices.Equal(got, []string{"3000/s", "6000/s", "12000/s"}) {
		t.Errorf("a server that never slows got %v", got)
	}
}

func TestAutoStopsAtAServerThatShedsLoad(t *testing.T) {
	var open atomic.Int64
	summary, err := simulate(t, Options{Concurrency: []int{1}, Auto: true, LatencyTarget: time.Hour}, func(int, *session) client.Reply {
		defer open.Add(-1)
		if open.Add(1) > 2 {
			return refused()
		}
		return take(time.Second)
	})
	if err != nil || !slices.Equal(loadsOf(summary), []string{"1", "2", "4"}) {
		t.Errorf("got %v, %v", loadsOf(summary), err)
	}
}

func TestLevelWithoutSuccessEndsTheSweep(t *testing.T) {
	summary, err := simulate(t, Options{Concurrency: []int{1, 2}, Samples: 2}, func(int, *session) client.Reply { return refused() })
	if err == nil || err.Error() != "every request failed at concurrency 1; the first with QUEUE_FULL: later" {
		t.Errorf("got %v", err)
	}
	if len(summary.Levels) != 1 || summary.Levels[0].Latency != nil {
		t.Errorf("got %+v", summary)
	}
}

func TestInterruptLosesNothing(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	calls, saved := 0, 0
	o := Options{Concurrency: []int{1, 1, 1}, Samples: 3, OnLevel: func(Summary) error { saved++; return nil }}
	summary, err := sweep(ctx, o, Summary{}, func(*session) client.Reply {
		if calls++; calls == 6 {
			interrupt()
			return refused()
		}
		return client.Reply{Latency: time.Second}
	})
	if !errors.Is(err, context.Canceled) || len(summary.Levels) != 1 || saved != 1 {
		t.Errorf("got %d levels, %d saved, and %v", len(summary.Levels), saved, err)
	}
	if l := summary.Interrupted; l == nil || l.Samples != 2 || l.Errors != 0 {
		t.Errorf("the unfinished level is %+v", l)
	}
}

func TestProgressInALog(t *testing.T) {
	var log strings.Builder
	_, _ = simulate(t, Options{Concurrency: []int{1}, Samples: 8, Progress: &log}, func(call int, _ *session) client.Reply {
		if take(time.Second); call == 0 {
			return refused()
		}
		return client.Reply{Latency: time.Second}
	})
	if want := "concurrency 1: 0 of 8 requests\nconcurrency 1: 5 of 8 requests, 1 failed, about 3s left\n"; log.String() != want {
		t.Errorf("got %q", log.String())
	}
}

func TestNamedWorkloads(t *testing.T) {
	for name, want := range map[string]struct {
		Workload
		clients, samples int
	}{
		"chat7":  {Workload{InputTokens: 1400, OutputTokens: 70, BestOf: 7}, 8, 200},
		"turns":  {Workload{InputTokens: 1400, OutputTokens: 70, BestOf: 7, Turns: 40}, 8, 320},
		"reward": {Workload{InputTokens: 512, OutputTokens: 1, BestOf: 1}, 195, 780},
		"flood":  {Workload{InputTokens: 128, OutputTokens: 1000, BestOf: 1, Stream: true, Greedy: true}, 900, 3600},
	} {
		w, concurrency, err := NamedWorkload(name)
		if err != nil || w != want.Workload || slices.Max(concurrency) != want.clients || (Options{Workload: w}).samplesAt(load{clients: want.clients}) != want.samples {
			t.Errorf("%s: got %+v at %v, %v", name, w, concurrency, err)
		}
	}
}
