package scheduler

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

// traffic runs a scheduler for senders, each of which keeps some groups open for ever.
type traffic struct {
	*testing.T
	*Scheduler
	overlap  bool
	senders  []*sender
	senderOf map[*Group]*sender
	prompts  int
}

type sender struct {
	Share
	prompt, n, output int
	keep, open        int
	rows              int // that its groups have had
}

// usual is the defaults of a CPU, with a pool of some size.
func usual(pages int) Config {
	return Config{Pages: pages, PageSize: 32, CacheGroups: 1, StepTokens: 512, StepPrompts: 256, StepSequences: 256, ReserveTokens: 256}
}

func withPlaces(c Config, places int) Config {
	c.StepSequences = places
	return c
}

// eachMode runs a test with and without overlap.
func eachMode(t *testing.T, name string, config Config, senders []sender, test func(*traffic)) {
	for _, overlap := range []bool{false, true} {
		t.Run(fmt.Sprint(name, ", overlap=", overlap), func(t *testing.T) {
			tr := &traffic{T: t, Scheduler: New(config), overlap: overlap, senderOf: map[*Group]*sender{}}
			for _, s := range senders {
				tr.senders = append(tr.senders, &s)
			}
			test(tr)
		})
	}
}

func (tr *traffic) send(s *sender) *Group {
	tr.prompts++
	g, err := tr.Add(Request{Prompt: counting(tr.prompts, max(s.prompt, 1)), Branches: max(s.n, 1), MaxTokens: s.output, Share: s.Share})
	if err != nil {
		tr.Fatal(err)
	}
	tr.senderOf[g] = s
	s.open++
	return g
}

var zeros = make([]int32, 4096)

func (tr *traffic) run(steps int) {
	for range steps {
		for _, s := range tr.senders {
			for s.open < s.keep {
				tr.send(s)
			}
		}
		step := tr.Plan()
		if step != nil {
			for i, branch := range step.branches {
				if s := tr.senderOf[step.Runs[i].Group]; s != nil {
					s.rows += branch.Rows
				}
			}
		}
		if tr.InFlight() > 1 || tr.InFlight() == 1 && (!tr.overlap || step == nil) {
			tr.commit()
		}
	}
}

func (tr *traffic) commit() {
	for _, run := range tr.Commit(zeros).Runs {
		if s := tr.senderOf[run.Group]; s != nil && run.Group.Done() {
			s.open--
			delete(tr.senderOf, run.Group)
		}
	}
}

// stepsFor sends one group, and counts the steps until it ends, up to a limit.
func (tr *traffic) stepsFor(s sender, limit int) (steps int) {
	for g := tr.send(&s); !g.Done() && steps < limit; steps++ {
		tr.run(1)
	}
	return steps
}

var hog = Share{Caller: "hog"}

func TestASmallGroupIsNotHeldUp(t *testing.T) {
	wide := Share{Caller: "hog", CallSize: 1 << 20}
	var crowd []sender
	for i := range 40 {
		crowd = append(crowd, sender{Share: Share{Caller: fmt.Sprint(i)}, n: 32, output: 2000, keep: 2})
	}
	oneAtATime := usual(1 << 13)
	oneAtATime.StepPrompts = 1
	for name, c := range map[string]struct {
		config  Config
		senders []sender
	}{
		"wide groups":                   {usual(1 << 14), []sender{{Share: wide, n: 128, output: 2000, keep: 2}}},
		"many prompts in a call":        {usual(1 << 14), []sender{{Share: wide, output: 2000, keep: 2000}}},
		"many calls":                    {usual(1 << 14), []sender{{Share: hog, output: 2000, keep: 2000}}},
		"many callers":                  {usual(1 << 14), crowd},
		"an urgent call":                {usual(1 << 14), []sender{{Share: Share{Caller: "hog", Priority: -1}, output: 2000, keep: 600}}},
		"a prompt that fills the pool":  {usual(1024), []sender{{Share: hog, prompt: 32760, output: 4, keep: 1}}},
		"a less urgent group beside it": {usual(256), []sender{{Share: Share{Caller: "hog", Priority: 1}, output: 250, keep: 1}, {Share: hog, n: 31, output: 250, keep: 1}}},
		"a heavy weight":                {usual(1 << 14), []sender{{Share: Share{Caller: "hog", Weight: 100}, output: 2000, keep: 500}}},
		"long prompts":                  {usual(1 << 13), []sender{{Share: hog, prompt: 100_000, output: 1, keep: 3}}},
		"one prompt in a step":          {oneAtATime, []sender{{Share: hog, prompt: 100_000, output: 1, keep: 3}}},
		"a full pool":                   {usual(256), []sender{{Share: hog, output: 2000, keep: 100}}},
		"a group that fills it":         {usual(256), []sender{{Share: hog, n: 32, output: 250, keep: 1}}},
		"a group that waits for it":     {usual(256), []sender{{Share: hog, output: 2000, keep: 1}, {Share: hog, n: 32, output: 250, keep: 1}}},
		"two callers with full pool":    {usual(256), []sender{{Share: hog, output: 900, keep: 100}, {Share: Share{Caller: "b"}, prompt: 700, output: 900, keep: 100}}},
	} {
		for _, caller := range []Share{c.senders[0].Share, {Caller: "other"}} {
			eachMode(t, name+", from "+caller.Caller, c.config, c.senders, func(tr *traffic) {
				small := sender{Share: Share{Caller: caller.Caller, Weight: caller.Weight}, prompt: 8, output: 4}
				for range 20 {
					tr.run(37)
					if steps := tr.stepsFor(small, 100); steps > small.output+10 {
						tr.Fatalf("it took %d steps, at step %d: %+v", steps, tr.planned, tr.Stats())
					}
				}
			})
		}
	}
}

func TestCallersGetRowsByWeight(t *testing.T) {
	plain, chat := sender{prompt: 10, output: 100, keep: 400}, sender{prompt: 300, n: 7, output: 70, keep: 100}
	for name, c := range map[string]struct {
		config       Config
		light, heavy sender
	}{
		"places":           {usual(1 << 14), plain, plain},
		"one place":        {withPlaces(usual(1<<14), 1), plain, plain},
		"two places":       {withPlaces(usual(1<<14), 2), plain, plain},
		"seven places":     {withPlaces(usual(1<<14), 7), plain, plain},
		"pages":            {usual(256), plain, plain},
		"pages for a few":  {usual(21), plain, plain},
		"groups":           {usual(1 << 14), chat, chat},
		"groups and pages": {usual(256), chat, chat},
		"wide and narrow":  {usual(1 << 14), sender{n: 128, output: 500, keep: 4}, plain},
		"narrow and wide":  {usual(1 << 14), plain, sender{n: 128, output: 500, keep: 4}},
		"long and short":   {usual(1 << 14), sender{output: 2000, keep: 400}, plain},
		"longer prompts":   {usual(1 << 14), sender{prompt: 100, output: 20, keep: 400}, sender{prompt: 4, output: 20, keep: 400}},
		"shorter prompts":  {usual(1 << 14), sender{prompt: 4, output: 20, keep: 400}, sender{prompt: 100, output: 20, keep: 400}},
		"short and wide":   {usual(1 << 14), sender{prompt: 4, output: 20, keep: 400}, sender{prompt: 4, n: 16, output: 20, keep: 25}},
		"prompts":          {usual(1 << 14), sender{prompt: 2000, output: 1, keep: 9}, sender{prompt: 100, output: 1, keep: 99}},
	} {
		c.light.Share, c.heavy.Share = Share{Caller: "light"}, Share{Caller: "heavy", Weight: 3}
		eachMode(t, name, c.config, []sender{c.light}, func(tr *traffic) {
			tr.run(150) // having the server to itself is no debt
			light, heavy := tr.senders[0], c.heavy
			tr.senders = append(tr.senders, &heavy)
			tr.run(50)
			light.rows, heavy.rows = 0, 0
			tr.run(max(1000, 8000/tr.config.places()))
			if ratio := float64(heavy.rows) / float64(light.rows); math.Abs(ratio/3-1) > 0.1 {
				tr.Errorf("they had %d and %d rows, a ratio of %.2f: %+v", light.rows, heavy.rows, ratio, tr.Stats())
			}
		})
	}
}

func TestTheLowerPriorityStartsFirstWithinItsCaller(t *testing.T) {
	eachMode(t, "one place", withPlaces(usual(64), 1), nil, func(tr *traffic) {
		var groups []*Group
		for i, priority := range []int64{5, 0, -3, 0, 1} {
			groups = append(groups, tr.send(&sender{Share: Share{Caller: "a", Priority: priority}, output: 1 + 20*(i%2)}))
		}
		other := tr.send(&sender{Share: Share{Caller: "b", Priority: 9}, output: 1})
		tr.run(100)
		starts := []int{groups[2].start, other.start, groups[1].start, groups[3].start, groups[4].start, groups[0].start}
		if !slices.Equal(starts, []int{1, 2, 3, 4, 5, 6}) {
			tr.Errorf("they started as %v", starts)
		}
	})
}

func TestAPromotedGroupHoldsUpNoUrgentOne(t *testing.T) {
	batch := sender{Share: Share{Priority: 10, CallSize: 1 << 20}, output: 2000, keep: 600}
	eachMode(t, "a full lane", usual(1<<15), []sender{batch}, func(tr *traffic) {
		for range patience + 10 {
			if steps := tr.stepsFor(sender{prompt: 8, output: 4}, 100); steps > 14 {
				tr.Fatalf("an urgent group took %d steps", steps)
			}
		}
	})
}

func TestALongReplyMayPassForACallerWithNothingRunning(t *testing.T) {
	eachMode(t, "a stalled group and its long passer", usual(256), nil, func(tr *traffic) {
		for _, s := range []sender{{Share: hog, output: 20}, {Share: hog, n: 32, output: 250}, {Share: hog, output: 2000}} {
			tr.send(&s)
			tr.run(1)
		}
		tr.run(30)
		g := tr.send(&sender{Share: Share{Caller: "other"}, prompt: 8, output: 2000})
		if tr.run(3); g.lastStep == 0 {
			tr.Errorf("it has not started: %+v", tr.Stats())
		}
	})
}

func TestCallsOfOneSizeTakeTurns(t *testing.T) {
	eachMode(t, "one place", withPlaces(usual(64), 1), nil, func(tr *traffic) {
		for i := range 50 {
			tr.send(&sender{Share: Share{CallSize: 150, Index: i}, output: 2})
		}
		tr.run(10)
		if steps := tr.stepsFor(sender{Share: Share{CallSize: 150}, output: 2}, 100); steps > 10 {
			tr.Errorf("the second call's first group took %d steps", steps)
		}
	})
}

func TestEveryRunningGroupOfACrowdedLaneAdvances(t *testing.T) {
	eachMode(t, "a quarter of its places", withPlaces(usual(1024), 16), []sender{{Share: hog, output: 500, keep: 16}}, func(tr *traffic) {
		tr.run(5)
		tr.senders = append(tr.senders, &sender{Share: Share{Caller: "b", Weight: 3}, output: 500, keep: 16})
		tr.run(50)
		for g := range tr.senderOf {
			if g.state == running && g.lastStep < tr.planned-4 {
				tr.Errorf("a group last ran in step %d of %d", g.lastStep, tr.planned)
			}
		}
	})
}

// Whatever keeps arriving, and however large or unimportant a group is, it ends.
func TestNoGroupStarves(t *testing.T) {
	for seed := range uint64(100) {
		r := rand.New(rand.NewPCG(seed, 1))
		config := Config{
			Pages: 8 + r.IntN(60), PageSize: 1 + r.IntN(4), CacheGroups: 1, NoPrefixCache: r.IntN(4) == 0,
			StepTokens: 4 + r.IntN(24), StepPrompts: 1 + r.IntN(4), StepSequences: 1 + r.IntN(12), ReserveTokens: []int{1, 3, 256}[r.IntN(3)],
		}
		anySender := func(most int) sender {
			s := sender{Share: randomShare(r), prompt: 1 + r.IntN(min(most, config.Pages/2)), n: 1 + r.IntN(2)*r.IntN(4), keep: 1 + r.IntN(6)}
			s.output = cmp.Or(config.LongestOutput(Shape{Prompt: s.prompt, Branches: s.n, Output: 1 + r.IntN(most)}), 1)
			return s
		}
		senders := []sender{anySender(3), anySender(3), anySender(10), anySender(40)}
		large := anySender(200)
		eachMode(t, fmt.Sprint("seed ", seed), config, senders, func(tr *traffic) {
			tr.run(20)
			const limit = 200_000
			if tr.stepsFor(large, limit) == limit {
				tr.Errorf("%+v never ended beside %+v in %+v", large, senders, config)
			}
		})
	}
}
