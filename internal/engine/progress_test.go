package engine

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/ref"
)

// onSlowDevice runs a test on a fake clock, by which each step takes a second.
// It runs with and without overlap, on a model whose context is 4096.
func onSlowDevice(t *testing.T, o Options, test func(*testing.T, *Engine)) {
	dir := fixture.Copy(t, fixture.Tiny(t, "llama"))
	fixture.EditJSON(t, filepath.Join(dir, "config.json"), func(c map[string]any) { c["max_position_embeddings"] = 4096 })
	for _, overlap := range []bool{false, true} {
		t.Run(fmt.Sprint("overlap=", overlap), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				test(t, open(t, &rig{Backend: ref.New(), overlap: overlap, onCollect: func(*kernels.Result) error {
					time.Sleep(time.Second)
					return nil
				}}, dir, o))
			})
		})
	}
}

// afterSteps moves the fake clock to the middle of a later step.
func afterSteps(steps int) { time.Sleep(time.Duration(steps)*time.Second + time.Millisecond) }

func TestManyRequestsShareASmallPool(t *testing.T) {
	e := openTiny(t, Options{KVPages: 10})
	t.Run("clients", func(t *testing.T) {
		for i := range 30 {
			t.Run(fmt.Sprint(i), func(t *testing.T) {
				reply := submit(t.Context(), t, e, sampled(ids(i, 40), 1, 8))[0]
				t.Parallel()
				if got := succeed(t, reply); got.OutputTokens != 8 {
					t.Errorf("got %+v", got)
				}
			})
		}
	})
	wantHealthy(t, e)
}

func TestCancellationReleasesEverything(t *testing.T) {
	for name, c := range map[string]struct{ promptTokens, n, steps, places int }{
		"queued":     {8, 8, 1, 1},
		"in prefill": {200, 3, 2, 8},
		"in decode":  {8, 3, 5, 8},
	} {
		t.Run(name, func(t *testing.T) {
			onSlowDevice(t, Options{MaxBatchTokens: 8, DecodeBatch: c.places}, func(t *testing.T, e *Engine) {
				neighbour := sampled(ids(1, 4), 1, 20)
				want := generate(t, e, neighbour)
				survivor := submit(t.Context(), t, e, neighbour)[0]
				ctx, cancel := context.WithCancel(t.Context())
				reply := submit(ctx, t, e, sampled(ids(2, c.promptTokens), int64(c.n), 1000))[0]
				afterSteps(c.steps)
				cancel()

				got := read(t, reply)
				if !errors.Is(wantCode(t, got.Err, CodeCancelled).Cause, context.Canceled) || got.Total > time.Duration(c.steps+1)*time.Second ||
					(got.OutputTokens > 0) != (name == "in decode") {
					t.Errorf("got %+v", got)
				}
				afterSteps(1)
				if stats := e.Stats(); stats.Running != 1 || stats.Waiting != 0 || stats.PagesUsed > 2 {
					t.Errorf("after the cancellation: %+v", stats)
				}
				wantSame(t, "the neighbour", []outcome{succeed(t, survivor)}, want)
				_, err := e.Submit(ctx, neighbour)
				wantCode(t, err, CodeCancelled)
				wantHealthy(t, e)
			})
		})
	}
}

func TestWhenCallersAreWoken(t *testing.T) {
	onSlowDevice(t, Options{}, func(t *testing.T, e *Engine) {
		whole := sampled(ids(1, 4), 2, 5)
		whole.PromptLogprobs = true
		streamed := whole
		streamed.Stream = true
		start := time.Now()
		replies := submit(t.Context(), t, e, streamed, whole, streamed)
		if events := replies[0].Next(); events[0].PromptLogprobs == nil || time.Since(start) != time.Second {
			t.Errorf("the stream began with %+v after %v", events, time.Since(start))
		}
		events := replies[1].Next()
		if summary := events[len(events)-1].Summary; len(events) != 4 || summary.FirstToken != time.Second || summary.Total != 5*time.Second {
			t.Errorf("the whole reply is %+v", events)
		}
		// Nobody has read this one, and it has held nothing up.
		if got := succeed(t, replies[2]); got.OutputTokens != 10 {
			t.Errorf("got %+v", got)
		}
	})
}

func TestTheQueueIsBounded(t *testing.T) {
	onSlowDevice(t, Options{MaxQueue: 2, DecodeBatch: 1}, func(t *testing.T, e *Engine) {
		short := sampled(ids(1, 4), 1, 5)
		wantFull := func(retryable bool, requests ...Request) {
			t.Helper()
			if _, err := e.Submit(t.Context(), requests...); wantCode(t, err, CodeQueueFull).Retryable != retryable {
				t.Errorf("got %+v", err)
			}
		}
		wantFull(false, short, short, short)
		replies := submit(t.Context(), t, e, short, short)
		afterSteps(0)
		wantFull(true, short, short)
		replies = append(replies, submit(t.Context(), t, e, short)...)
		wantFull(true, short)
		if stats := e.Stats(); stats.Running != 1 || stats.Waiting != 2 {
			t.Errorf("got %+v", stats)
		}
		for i, reply := range replies {
			if queued := succeed(t, reply).Queued.Round(time.Second); queued != time.Duration(5*i)*time.Second {
				t.Errorf("request %d queued for %v", i, queued)
			}
		}
		wantHealthy(t, e)
	})
}

func TestASmallCallGetsIntoAQueueThatLargeOnesHaveFilled(t *testing.T) {
	onSlowDevice(t, Options{MaxQueue: 16, DecodeBatch: 2}, func(t *testing.T, e *Engine) {
		large, small := sampled(ids(1, 4), 2, 1000), sampled(ids(2, 4), 1, 2)
		submit(t.Context(), t, e, large)
		afterSteps(0)
		for range 16 {
			submit(t.Context(), t, e, large)
		}
		reply := submit(t.Context(), t, e, small)[0]
		for _, r := range []Request{large, small} {
			_, err := e.Submit(t.Context(), r)
			wantCode(t, err, CodeQueueFull)
		}
		if got := succeed(t, reply); got.Total > 5*time.Second {
			t.Errorf("got %+v", got)
		}
	})
}

func TestARequestThatIsAdmittedButHasHadNoRowCountsOnce(t *testing.T) {
	onSlowDevice(t, Options{PrefillBatch: 1}, func(t *testing.T, e *Engine) {
		submit(t.Context(), t, e, sampled(ids(1, 4), 1, 20))
		afterSteps(0)
		submit(t.Context(), t, e, sampled(ids(2, 4), 1, 4))
		submit(t.Context(), t, e, sampled(ids(3, 4), 1, 1000))
		afterSteps(1)
		if stats := e.Stats(); stats.Running+stats.Waiting != 3 {
			t.Errorf("got %+v", stats)
		}
	})
}

func TestAQueueTimeoutSaysWhatItWaitedFor(t *testing.T) {
	for code, o := range map[Code]Options{CodePagesFull: {KVPages: 4}, CodeQueueTimeout: {DecodeBatch: 1}} {
		o.QueueTimeout = 3 * time.Second
		onSlowDevice(t, o, func(t *testing.T, e *Engine) {
			r := sampled(ids(1, 4), 1, 20)
			replies := slices.Concat(submit(t.Context(), t, e, r), submit(t.Context(), t, e, r), submit(t.Context(), t, e, r, r))
			for _, reply := range replies[1:] {
				if got := read(t, reply); !wantCode(t, got.Err, code).Retryable || got.Total != 4*time.Second {
					t.Errorf("got %+v", got)
				}
			}
			succeed(t, replies[0])
			wantHealthy(t, e)
		})
	}
}

func TestAPreemptedRequestDoesNotTimeOut(t *testing.T) {
	onSlowDevice(t, Options{KVPages: 4, ReserveTokens: 1, QueueTimeout: time.Second}, func(t *testing.T, e *Engine) {
		first, second := submit(t.Context(), t, e, sampled(ids(1, 4), 1, 28))[0], submit(t.Context(), t, e, sampled(ids(2, 4), 1, 28))[0]
		succeed(t, first)
		succeed(t, second)
		if e.Stats().Preemptions == 0 {
			t.Error("nothing was preempted")
		}
	})
}

func TestCloseAnswersEveryRequest(t *testing.T) {
	onSlowDevice(t, Options{DecodeBatch: 1}, func(t *testing.T, e *Engine) {
		r := sampled(ids(1, 4), 1, 20)
		replies := submit(t.Context(), t, e, r, r)
		afterSteps(2)
		replies = append(replies, submit(t.Context(), t, e, r)...)
		e.Close()
		for _, reply := range replies {
			wantCode(t, read(t, reply).Err, CodeNotReady)
		}
		_, err := e.Submit(t.Context(), r)
		wantCode(t, err, CodeNotReady)
		if stats := e.Stats(); e.Err() != nil || stats.Running+stats.Waiting+stats.PagesUsed != 0 {
			t.Errorf("got %v, %+v", e.Err(), stats)
		}
	})
}

func TestADeviceFailureFailsEveryRequest(t *testing.T) {
	lost := errors.New("the device fell off the bus")
	for name, device := range map[string]*rig{
		"sample":  {onSample: func([]kernels.Sample) error { return lost }},
		"forward": {onForward: func(*kernels.Batch) error { return lost }},
		"collect": {onCollect: func(*kernels.Result) error { return lost }, overlap: true},
		"panic":   {onForward: func(*kernels.Batch) error { panic(lost) }},
	} {
		t.Run(name, func(t *testing.T) {
			device.Backend = ref.New()
			e := open(t, device, fixture.Tiny(t, "llama"), Options{DecodeBatch: 1})
			r := sampled(ids(1, 4), 1, 5)
			for _, reply := range submit(t.Context(), t, e, r, r) {
				wantCode(t, read(t, reply).Err, CodeInternal)
			}
			if err := e.Err(); err == nil || name != "panic" && !errors.Is(err, lost) {
				t.Errorf("got %v", err)
			}
			_, err := e.Submit(t.Context(), r)
			wantCode(t, err, CodeNotReady)
		})
	}
}

func TestAPanicInAJobFailsOnlyThatJob(t *testing.T) {
	for name, damage := range map[string]func(*job){
		"decoding":  func(j *job) { j.choices[0].stream = nil },
		"answering": func(j *job) { j.logits, j.branchOf = [][]float32{}, []int{0} },
	} {
		for _, overlap := range []bool{false, true} {
			var e *Engine
			e = open(t, &rig{Backend: ref.New(), overlap: overlap, onForward: func(*kernels.Batch) error {
				for _, j := range e.queue.device.loops[0].jobs {
					if j.Branches == 2 {
						damage(j)
					}
				}
				return nil
			}}, fixture.Tiny(t, "llama"), Options{})
			neighbour := sampled(ids(2, 4), 1, 8)
			replies := submit(t.Context(), t, e, sampled(ids(1, 4), 2, 4), neighbour)
			wantCode(t, read(t, replies[0]).Err, CodeInternal)
			wantSame(t, "the neighbour of a panic in "+name, []outcome{succeed(t, replies[1])}, generate(t, e, neighbour))
			wantHealthy(t, e)
		}
	}
}

func TestLogitsThatAreNotFiniteFailOnlyTheirRequest(t *testing.T) {
	for _, overlap := range []bool{false, true} {
		steps := 0
		e := open(t, &rig{Backend: ref.New(), overlap: overlap, onCollect: func(result *kernels.Result) error {
			if steps++; steps == 3 {
				result.Tokens[0].Logprob = float32(math.NaN())
			}
			return nil
		}}, fixture.Tiny(t, "llama"), Options{})
		neighbour := sampled(ids(2, 4), 1, 8)
		replies := submit(t.Context(), t, e, sampled(ids(1, 4), 2, 8), neighbour)
		wantCode(t, read(t, replies[0]).Err, CodeInternal)
		wantSame(t, "the neighbour", []outcome{succeed(t, replies[1])}, generate(t, e, neighbour))
		wantHealthy(t, e)
	}
}
