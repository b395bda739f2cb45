package scheduler

import (
	"fmt"
	"testing"
	"time"
)

// flood has 900 sequences decoding, and others waiting for a place.
func flood(tb testing.TB, waiting int) (s *Scheduler, picked []int32) {
	s = New(Config{Pages: 1 << 16, PageSize: 32, StepTokens: 8192, StepPrompts: 64, StepSequences: 900, ReserveTokens: 256})
	for i := range 900 + waiting {
		if _, err := s.Add(Request{Prompt: counting(i, 128), Branches: 1, MaxTokens: 1000}); err != nil {
			tb.Fatal(err)
		}
	}
	picked = make([]int32, 900)
	for range 10 {
		s.Plan()
		s.Plan()
		s.Commit(picked)
		s.Commit(picked)
	}
	return s, picked
}

func TestPlanningDecodesDoesNotAllocate(t *testing.T) {
	s, picked := flood(t, 100)
	// This plans twice, which is as far as a scheduler goes without a commit.
	allocations := testing.AllocsPerRun(1, func() {
		if step := s.Plan(); len(step.Runs) != len(picked) {
			t.Fatalf("the step has %d runs", len(step.Runs))
		}
	})
	if allocations > 0 {
		t.Errorf("a plan made %v allocations", allocations)
	}
}

func BenchmarkStepOf900Sequences(b *testing.B) {
	for _, waiting := range []int{0, 100, 10000} {
		b.Run(fmt.Sprint("waiting=", waiting), func(b *testing.B) {
			s, picked := flood(b, waiting)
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
				s.Commit(picked)
			}
			b.ReportMetric(float64(planning.Microseconds())/float64(b.N), "µs/plan")
		})
	}
}
