package scheduler

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

const encoderStep = 64

func newEncoder() *Scheduler {
	return New(Config{PageSize: 32, StepTokens: encoderStep, StepPrompts: 16, StepSequences: 16, ReserveTokens: 1, NoPrefixCache: true, Encoder: true})
}

// addInputs queues a group whose i'th input is the token i, repeated.
func addInputs(s *Scheduler, share Share, lengths ...int) *Group {
	r := Request{Branches: len(lengths), MaxTokens: 1, Share: share}
	for i, length := range lengths {
		r.Suffixes, r.Seconds = append(r.Suffixes, slices.Repeat([]int32{int32(i)}, length)), append(r.Seconds, length/2)
	}
	return testutil.Must(s.Add(r))
}

func TestAnEncodersInputsRunWholeAndOnce(t *testing.T) {
	for seed := range uint64(40) {
		random, s, inFlight := rand.New(rand.NewPCG(seed, 0)), newEncoder(), 1+int(seed%2)
		left := map[*Group][]int{} // the lengths of the inputs that have not run
		for steps := 0; steps < 50 || len(left) > 0; steps++ {
			if steps > 5000 {
				t.Fatalf("seed %d: %d groups never ended", seed, len(left))
			}
			if steps < 50 {
				lengths := make([]int, 1+random.IntN(20))
				for i := range lengths {
					lengths[i] = 1 + random.IntN(2<<random.IntN(7))
				}
				g := addInputs(s, randomShare(random), lengths...)
				if left[g] = lengths; random.IntN(10) == 0 {
					s.Cancel(g)
					delete(left, g)
				}
			}
			step := s.Plan()
			if step != nil {
				checkInputs(t, step, left)
				if len(step.Tokens) > encoderStep && len(step.Runs) > 1 {
					t.Fatalf("seed %d: a step has %d rows in %d inputs", seed, len(step.Tokens), len(step.Runs))
				}
			}
			if s.InFlight() == inFlight || step == nil && s.InFlight() > 0 {
				s.Commit(make([]int32, encoderStep))
			}
		}
		for s.InFlight() > 0 {
			s.Commit(make([]int32, encoderStep))
		}
		if stats := s.Stats(); stats.Running+stats.Waiting+stats.PagesUsed+stats.PagesCached != 0 {
			t.Errorf("seed %d: afterwards %+v", seed, stats)
		}
	}
}

func checkInputs(t *testing.T, step *Step, left map[*Group][]int) {
	t.Helper()
	row := 0
	for i, branch := range branchesOf(step) {
		sample := step.Samples[i]
		length := left[sample.Group][0]
		if branch.Position != 0 || branch.Rows != length || branch.Second != length/2 || len(branch.Tables) > 0 ||
			int(step.Outputs[sample.Output]) != row || int(step.Tokens[row]) != sample.Branch {
			t.Fatalf("an input of %d tokens at row %d runs as %+v, with %+v", length, row, branch, sample)
		}
		row += length
		if left[sample.Group] = left[sample.Group][1:]; len(left[sample.Group]) == 0 {
			delete(left, sample.Group)
		}
	}
}

// Each step holds one input, so quotas alone would serve the two alike.
func TestAnEncodersCallersTakeTurnsByWeight(t *testing.T) {
	s, lengths := newEncoder(), slices.Repeat([]int{50}, 400)
	light, heavy := addInputs(s, Share{Caller: "light", Weight: 1}, lengths...), addInputs(s, Share{Caller: "heavy", Weight: 3}, lengths...)
	steps := map[*Group]int{}
	for range 400 {
		steps[s.Plan().Runs[0].Group]++
		s.Commit([]int32{0})
	}
	if steps[light] < 97 || steps[light] > 103 {
		t.Errorf("weights 1 and 3 got %d and %d steps", steps[light], steps[heavy])
	}
}

func TestALongInputIsNotStarvedByShortOnes(t *testing.T) {
	for _, caller := range []string{"short", "long"} {
		s := newEncoder()
		var long *Group
		for step := 0; long == nil || !long.Done(); step++ {
			switch step {
			case 20:
				long = addInputs(s, Share{Caller: caller}, 200)
			case 30:
				t.Fatalf("the long input of the caller %q has waited for 10 steps", caller)
			}
			for range 10 {
				addInputs(s, Share{Caller: "short"}, 8)
			}
			s.Plan()
			s.Commit(make([]int32, encoderStep))
		}
	}
}

// While every input runs at once, a caller that sends more than another takes nothing from it.
func TestRowsThatNobodyElseWantedAreNoDebt(t *testing.T) {
	s, tokens := newEncoder(), make([]int32, encoderStep)
	for step := range 500 { // with a step always in flight, so that neither caller is forgotten
		addInputs(s, Share{Caller: "large"}, 50)
		addInputs(s, Share{Caller: "small"}, 2)
		if s.Plan(); step > 0 {
			s.Commit(tokens)
		}
	}
	large := addInputs(s, Share{Caller: "large"}, 50)
	addInputs(s, Share{Caller: "new"}, slices.Repeat([]int{50}, 100)...)
	for step := 0; !large.Done(); step++ {
		if step == 10 {
			t.Fatal("an input has waited for 10 steps")
		}
		s.Plan()
		s.Commit(tokens)
	}
}
