package work

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/penstock-llm/penstock/internal/base/share"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// The tests run on synctest's clock, where sleeping stands for computing.
const (
	stride  = 250 * time.Microsecond
	forever = 24 * time.Hour
)

func compute(ctx context.Context, cost time.Duration) error {
	for ; cost > 0; cost -= stride {
		time.Sleep(stride)
		if err := Yield(ctx); err != nil {
			return fmt.Errorf("reworded: %s", err.Error())
		}
	}
	return nil
}

// request parses a body and then does f, as the server would.
func request(ctx context.Context, s *Scheduler, caller share.Caller, bytes int, f func(context.Context) error) error {
	ctx, c := s.Begin(ctx, &caller)
	if err := c.Acquire(ctx, bytes); err != nil {
		return err
	}
	c.Release()
	return Do(ctx, f)
}

func costing(cost time.Duration) func(context.Context) error {
	return func(ctx context.Context) error { return compute(ctx, cost) }
}

// onTwoCores runs a test, cancels the calls that it started, and checks that they left nothing held.
func onTwoCores(t *testing.T, test func(ctx context.Context, t *testing.T, s *Scheduler, calls *sync.WaitGroup)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		s := NewScheduler(2, 1)
		ctx, cancel := context.WithCancel(t.Context())
		var calls sync.WaitGroup
		test(ctx, t, s, &calls)
		cancel()
		calls.Wait()
		testutil.Equal(t, []int{s.tiers[0].free, s.tiers[1].free, s.tiers[2].free, s.tiers[3].free, s.cores.free, len(s.running)},
			[]int{2, 1, 1, 1, 1, 0}, "free slots and cores, and running tasks")
	})
}

func TestAFloodDoesNotDelayCheapWork(t *testing.T) {
	for name, c := range map[string]struct {
		caller      string
		floodBytes  int
		after, cost time.Duration
	}{
		"smaller, amid the flood":      {"flood", 40_000, 0, stride},
		"larger, after it":             {"flood", 10, time.Millisecond, stride},
		"another's, amid it":           {"other", 10, 0, stride},
		"another's, of middling cost":  {"other", 10, 2 * time.Second, 18 * time.Millisecond},
		"its own, of middling cost":    {"flood", 10, time.Millisecond, 5 * time.Millisecond},
		"beside the largest of bodies": {"flood", 16 << 20, 0, stride},
	} {
		t.Run(name, func(t *testing.T) {
			onTwoCores(t, func(ctx context.Context, t *testing.T, s *Scheduler, calls *sync.WaitGroup) {
				for range 500 {
					calls.Go(func() { _ = request(ctx, s, share.Caller{Name: "flood"}, c.floodBytes, costing(forever)) })
				}
				time.Sleep(c.after)
				start := time.Now()
				testutil.NoError(t, request(ctx, s, share.Caller{Name: c.caller}, 100, costing(c.cost)))
				if delay := time.Since(start) - c.cost; delay > 100*time.Millisecond {
					t.Errorf("it was delayed by %v", delay)
				}
			})
		})
	}
}

func TestWorkAloneRunsOnceAndNeverWaits(t *testing.T) {
	onTwoCores(t, func(ctx context.Context, t *testing.T, s *Scheduler, _ *sync.WaitGroup) {
		start := time.Now()
		testutil.NoError(t, request(ctx, s, share.Caller{}, 100, costing(time.Second)))
		testutil.Equal(t, time.Since(start), time.Second, "time")
	})
}

func TestExpensiveWorkHasOneCoreAndLittleOfItIsInProgress(t *testing.T) {
	onTwoCores(t, func(ctx context.Context, t *testing.T, s *Scheduler, calls *sync.WaitGroup) {
		var open atomic.Int32
		start := time.Now()
		for range 10 {
			calls.Go(func() {
				testutil.NoError(t, request(ctx, s, share.Caller{}, 100, func(ctx context.Context) error {
					defer open.Add(-1)
					if now := open.Add(1); now > 5 {
						t.Errorf("%d are in progress in 5 slots", now)
					}
					return compute(ctx, time.Second)
				}))
			})
		}
		calls.Wait()
		if took := time.Since(start); took < 10*time.Second-40*time.Millisecond {
			t.Errorf("ten seconds of work took %v", took)
		}
	})
}

func TestCallersGetTimeByWeight(t *testing.T) {
	onTwoCores(t, func(ctx context.Context, t *testing.T, s *Scheduler, calls *sync.WaitGroup) {
		var done [2]atomic.Int32
		for i, caller := range []share.Caller{{Name: "many", Weight: 1}, {Name: "few", Weight: 3}} {
			for range 40 - 30*i {
				calls.Go(func() {
					for request(ctx, s, caller, 100, costing(20*time.Millisecond)) == nil {
						done[i].Add(1)
					}
				})
			}
		}
		time.Sleep(8 * time.Second)
		if ratio := float64(done[1].Load()) / float64(done[0].Load()); !(ratio > 2.7 && ratio < 3.3) {
			t.Errorf("weights of 3 and 1 got %d and %d", done[1].Load(), done[0].Load())
		}
	})
}

func TestCheapWorkDoesNotStarveDearerWork(t *testing.T) {
	onTwoCores(t, func(ctx context.Context, t *testing.T, s *Scheduler, calls *sync.WaitGroup) {
		for i := range 20 {
			calls.Go(func() {
				for ctx.Err() == nil {
					_ = request(ctx, s, share.Caller{}, 10, costing(time.Duration(1+i%2*10)*time.Millisecond))
				}
			})
		}
		limited, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		testutil.NoError(t, request(limited, s, share.Caller{}, 1000, costing(100*time.Millisecond)))
	})
}

func TestEveryCallEndsOrIsCancelled(t *testing.T) {
	onTwoCores(t, func(ctx context.Context, t *testing.T, s *Scheduler, calls *sync.WaitGroup) {
		random := rand.New(rand.NewPCG(1, 2))
		for range 200 {
			caller := share.Caller{Name: fmt.Sprint(random.IntN(4))}
			bytes, cost, patience := 1<<random.IntN(25), stride<<random.IntN(10), stride<<random.IntN(18)
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, patience)
				defer cancel()
				deadline, _ := ctx.Deadline()
				ctx, c := s.Begin(ctx, &caller)
				if c.Acquire(ctx, bytes) == nil {
					_ = compute(ctx, cost/2)
				}
				c.Release()
				if err := Do(ctx, costing(cost)); err != nil && !errors.Is(err, context.DeadlineExceeded) || time.Since(deadline) > 2*stride {
					t.Errorf("got %v, %v after the deadline", err, time.Since(deadline))
				}
			})
		}
		calls.Wait()
	})
}

func TestACallsGoroutinesShareItsAllowance(t *testing.T) {
	onTwoCores(t, func(ctx context.Context, t *testing.T, s *Scheduler, calls *sync.WaitGroup) {
		ctx, _ = s.Begin(ctx, &share.Caller{})
		start := time.Now()
		for range 4 {
			calls.Go(func() {
				if err := Do(ctx, costing(forever)); !errors.Is(err, ErrAllowance) {
					t.Errorf("got %v", err)
				}
			})
		}
		calls.Wait()
		testutil.Equal(t, time.Since(start).Round(time.Second), Allowance, "time")
	})
}

func TestOnePauseIsNotTakenForWork(t *testing.T) {
	onTwoCores(t, func(ctx context.Context, t *testing.T, s *Scheduler, _ *sync.WaitGroup) {
		testutil.NoError(t, request(ctx, s, share.Caller{}, 100, func(ctx context.Context) error {
			time.Sleep(2 * Allowance)
			return compute(ctx, time.Millisecond)
		}))
	})
}

func TestOnlyWorkThatStopsYieldingIsStuck(t *testing.T) {
	onTwoCores(t, func(ctx context.Context, t *testing.T, s *Scheduler, calls *sync.WaitGroup) {
		calls.Go(func() { s.Watch(ctx, time.Second) })
		failures := make(chan error, 20)
		for range cap(failures) {
			calls.Go(func() { failures <- request(ctx, s, share.Caller{}, 100, costing(forever)) })
		}
		time.Sleep(5 * time.Second)
		testutil.NoError(t, s.Err())

		calls.Go(func() {
			_ = request(ctx, s, share.Caller{}, 100, func(context.Context) error { <-ctx.Done(); return nil })
		})
		time.Sleep(1200 * time.Millisecond)
		if err := s.Err(); err == nil || !errors.Is(<-failures, err) {
			t.Errorf("got %v, which those who wait should get too", err)
		}
	})
}

func BenchmarkYield(b *testing.B) {
	_ = request(b.Context(), NewScheduler(2, 1), share.Caller{}, 0, func(ctx context.Context) (err error) {
		for b.Loop() {
			err = Yield(ctx)
		}
		return err
	})
}
