package record

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// sharedText is written by one goroutine and read by another.
type sharedText struct {
	mutex sync.Mutex
	text  strings.Builder
}

func (s *sharedText) Write(p []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.text.Write(p)
}

func (s *sharedText) String() string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.text.String()
}

// watched is a writer with its log and its metrics.
type watched struct {
	*Writer
	log     sharedText
	metrics *prometheus.Registry
}

func watch(t *testing.T, start func(*slog.Logger, prometheus.Registerer) *Writer) *watched {
	w := &watched{metrics: prometheus.NewRegistry()}
	w.Writer = start(slog.New(slog.NewTextHandler(&w.log, nil)), w.metrics)
	t.Cleanup(func() { w.Close(t.Context()) })
	return w
}

func writingTo(t *testing.T, location string) *watched {
	return watch(t, func(l *slog.Logger, m prometheus.Registerer) *Writer { return testutil.Must(NewWriter(location, l, m)) })
}

// counts gives the lines of a kind that were written, and those that were lost.
func (w *watched) counts(kind Kind) (counts [2]int) {
	for _, family := range testutil.Must(w.metrics.Gather()) {
		for _, m := range family.GetMetric() {
			if m.GetLabel()[0].GetValue() == string(kind) {
				counts[strings.Count(family.GetName(), "lost")] = int(m.GetCounter().GetValue())
			}
		}
	}
	return counts
}

// moodyStore keeps the lines of both kinds, unless its fault says otherwise.
type moodyStore struct {
	sharedText
	wait    time.Duration
	fault   func(ctx context.Context) error
	batches atomic.Int64
}

func (s *moodyStore) linger() time.Duration           { return s.wait }
func (s *moodyStore) check(ctx context.Context) error { return s.fault(ctx) }

func (s *moodyStore) write(ctx context.Context, lines []byte) (int, error) {
	if err := s.fault(ctx); err != nil {
		return 0, err
	}
	s.batches.Add(1)
	return s.Write(lines)
}

func (s *moodyStore) writer(t *testing.T) *watched {
	return watch(t, func(l *slog.Logger, m prometheus.Registerer) *Writer {
		return newWriter(l, m, func(Kind) destination { return s })
	})
}

func failsFor(d time.Duration) func(context.Context) error {
	end := time.Now().Add(d)
	return func(context.Context) error {
		if time.Now().Before(end) {
			return errors.New("out of order")
		}
		return nil
	}
}

func hangs(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func callOf(id string, bytes int) *Call {
	return &Call{Format: Format, ID: id, Text: new(strings.Repeat("x", bytes))}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestLinesGatherUntilTimeSizeOrShutdown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &moodyStore{wait: bucketLinger, fault: failsFor(0)}
		w := s.writer(t)
		testutil.NoError(t, w.AddCalls(callOf("a", 1)))
		pass(bucketLinger - time.Second)
		testutil.NoError(t, w.AddCalls(callOf("b", 1), callOf("b", 1)))
		pass(0)
		testutil.Equal(t, w.counts(Calls), [2]int{0, 0}, "early")
		pass(time.Second)
		testutil.Equal(t, w.counts(Calls), [2]int{3, 0}, "on time")

		testutil.NoError(t, w.AddCalls(callOf("large", batchBytes)))
		pass(0)
		testutil.Equal(t, w.counts(Calls), [2]int{4, 0}, "a full batch")

		testutil.NoError(t, w.AddCalls(callOf("last", 1)))
		w.Hurry()
		pass(0)
		testutil.Equal(t, w.counts(Calls), [2]int{5, 0}, "in a hurry")
		testutil.Equal(t, s.batches.Load(), 3, "batches")
	})
}

func TestLinesOutwaitAnOutageInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const seconds = 100
		s := &moodyStore{fault: failsFor(seconds * time.Second)}
		w := s.writer(t)
		pass(0)
		testutil.Contains(t, w.log.String(), "can't be written", "out of order")
		for i := range seconds {
			testutil.NoError(t, w.AddCalls(callOf(fmt.Sprint(i), 1)))
			pass(time.Second)
		}
		pass(lastRetry)
		testutil.Equal(t, w.counts(Calls), [2]int{seconds, 0})
		for i, line := range strings.Split(strings.TrimSpace(s.String()), "\n") {
			testutil.Contains(t, line, fmt.Sprintf(`{"format":1,"id":"%d","input":0,`, i))
		}
		testutil.Equal(t, strings.Count(w.log.String(), "kind=calls"), 4+1, "complaints, and the recovery")
		testutil.Contains(t, w.log.String(), "written again")
		testutil.Equal(t, w.calls.free, callsBuffer, "room")
	})
}

func TestAHungStoreCostsBoundedMemoryAndNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, start, taken := (&moodyStore{fault: hangs}).writer(t), time.Now(), 0
		const sent, size = 100, 1 << 20
		for range sent {
			if err := w.AddCalls(callOf("large", size)); err == nil {
				taken++
			} else if !errors.Is(err, ErrFull) {
				t.Fatal(err)
			}
		}
		testutil.Equal(t, taken, callsBuffer/size-fairPart, "large lines taken")
		testutil.NoError(t, w.AddCalls(callOf("small", 10_000)), w.AddChoice(&Choice{ID: "a"}))
		testutil.Equal(t, time.Since(start), 0, "time")
		testutil.Equal(t, w.counts(Calls), [2]int{0, sent - taken})

		pass(reportEvery)
		if reports := strings.Count(w.log.String(), "were lost"); reports < 1 || reports > 2 {
			t.Errorf("%d reports in %s", reports, &w.log)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		w.Close(ctx)
		testutil.Equal(t, time.Since(start), reportEvery+time.Second, "time at the end")
		testutil.Equal(t, [][2]int{w.counts(Calls), w.counts(Feedback)}, [][2]int{{0, sent + 1}, {0, 1}})
		testutil.Contains(t, w.log.String(), fmt.Sprintf("kind=calls lines=%d ", taken+1), "shut down")
		testutil.Equal(t, w.AddChoice(&Choice{}), ErrClosed)
	})
}

func TestAFloodOfCallsLeavesRoomForFeedback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := (&moodyStore{fault: hangs}).writer(t)
		for size := callsBuffer; size > 0; {
			if w.AddCalls(callOf("a", size)) != nil {
				size /= 2
			}
		}
		testutil.NoError(t, w.AddChoice(&Choice{ID: "a"}))
	})
}

func TestARequestIsTakenWholeOrNotAtAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &moodyStore{fault: failsFor(0)}
		w, huge := s.writer(t), callOf("huge", callsBuffer)
		if allocated := testutil.AllocatedBy(func() { testutil.Equal(t, w.AddCalls(callOf("huge", 1), huge), ErrFull) }); allocated > 1<<20 {
			t.Errorf("refusing it took %d bytes", allocated)
		}
		escaped := &Call{Text: new(strings.Repeat("\x00", 2<<20))}
		testutil.Equal(t, w.AddCalls(callOf("escaped", 1), escaped), ErrFull)
		testutil.NoError(t, w.AddCalls(&Call{Text: new("a\xffb\n\u2028")}))
		pass(0)
		testutil.Equal(t, w.counts(Calls), [2]int{1, 4})
		testutil.Equal(t, strings.Count(s.String(), "\n"), 1, "lines")
		testutil.Contains(t, s.String(), "a\uFFFDb\\n")
		testutil.Equal(t, w.calls.free, callsBuffer, "room")
	})
}

func TestClosingTakesBoundedTime(t *testing.T) {
	const hung = -1
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	for name, c := range map[string]struct {
		outage time.Duration
		late   bool
		took   time.Duration
		want   [2]int
	}{
		"healthy":                 {0, false, 0, [2]int{1, 0}},
		"past its deadline":       {0, true, 0, [2]int{1, 0}},
		"just mended":             {time.Minute, false, 0, [2]int{1, 0}},
		"failing":                 {time.Hour, false, 0, [2]int{0, 1}},
		"hung":                    {hung, false, mostToClose, [2]int{0, 1}},
		"hung, past its deadline": {hung, true, leastToClose, [2]int{0, 1}},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := &moodyStore{wait: 2 * time.Minute, fault: failsFor(c.outage)}
			if c.outage == hung {
				s.fault = hangs
			}
			w, ctx := s.writer(t), t.Context()
			testutil.NoError(t, w.AddCalls(callOf("a", 1)))
			if pass(time.Minute); c.late {
				ctx = ended
			}
			start := time.Now()
			w.Close(ctx)
			testutil.Equal(t, time.Since(start), c.took, name)
			testutil.Equal(t, w.counts(Calls), c.want, name)
		})
	}
}

func TestMalformedLocationsAreRefused(t *testing.T) {
	for location, want := range map[string]string{
		"s3://": "s3://bucket/prefix", "s3://b//p": "no empty", "s3://b/../p": "no empty", "s3:/b/p": "starts with s3://",
		"gs://b/p": "gs:// addresses are not supported", " ": "must be a folder",
	} {
		_, err := NewWriter(location, nil, nil)
		testutil.ErrorContains(t, err, want)
	}
}
