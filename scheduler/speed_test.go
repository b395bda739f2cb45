package scheduler

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"testing"
	"time"
)

// flood has 900 sequences decoding, and others waiting for a place.
func flood(tb testing.TB, waiting int) (s *Scheduler, tokens []int32) {
	s = New(Config{Pages: 1 << 16, PageSize: 32, CacheGroups: 2, StepTokens: 8192, StepPrompts: 64, StepSequences: 900, ReserveTokens: 256})
	for i := range 900 + waiting {
		if _, err := s.Add(Request{Prompt: counting(i, 128), Branches: 1, MaxTokens: 1000}); err != nil {
			tb.Fatal(err)
		}
	}
	tokens = make([]int32, 900)
	for range 10 {
		s.Plan()
		s.Plan()
		s.Commit(tokens)
		s.Commit(tokens)
	}
	return s, tokens
}

// planningAllocations runs steps, and counts what their plans allocate.
func planningAllocations(s *Scheduler, tokens []int32, steps int) (allocations uint64) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	runtime.GC()
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // the collector allocates too
	var before, after runtime.MemStats
	for range steps {
		runtime.ReadMemStats(&before)
		s.Plan()
		runtime.ReadMemStats(&after)
		allocations += after.Mallocs - before.Mallocs
		s.Commit(tokens)
	}
	return allocations
}

func TestPlanningDecodesDoesNotAllocate(t *testing.T) {
	s, tokens := flood(t, 100)
	if allocations := planningAllocations(s, tokens, 400); allocations > 0 || s.Stats().Running != len(tokens) {
		t.Errorf("plans that outgrew the reserved pages made %d allocations: %+v", allocations, s.Stats())
	}
}

func TestWaitingForPagesDoesNotAllocate(t *testing.T) {
	s := New(Config{Pages: 8, PageSize: 32, CacheGroups: 2, StepTokens: 64, StepPrompts: 4, StepSequences: 4, ReserveTokens: 256})
	for i := range 2 {
		if _, err := s.Add(Request{Prompt: counting(i, 40), Branches: 1, MaxTokens: 200}); err != nil {
			t.Fatal(err)
		}
	}
	planningAllocations(s, []int32{0}, 4)
	if allocations := planningAllocations(s, []int32{0}, 100); allocations > 0 || s.Shortage() == nil {
		t.Errorf("plans made %d allocations, with the shortage %v", allocations, s.Shortage())
	}
}

func BenchmarkStepOf900Sequences(b *testing.B) {
	for _, waiting := range []int{0, 100, 10000} {
		b.Run(fmt.Sprint("waiting=", waiting), func(b *testing.B) {
			s, tokens := flood(b, waiting)
			var planning time.Duration
			for b.Loop() {
				if s.planned == 1000 {
					b.StopTimer()
					s, _ = flood(b, waiting)
					b.StartTimer()
				}
				start := time.Now()
				s.Plan()
				planning += time.Since(start)
				s.Commit(tokens)
			}
			b.ReportMetric(float64(planning.Microseconds())/float64(b.N), "µs/plan")
			s, _ = flood(b, waiting)
			b.ReportMetric(float64(planningAllocations(s, tokens, 900))/900, "allocs/plan")
		})
	}
}
