package deploy

import (
	"fmt"
	"math"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/penstock-llm/penstock/internal/feedback/votes"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// running takes arms of one service, by their names in votes.
func running(names ...string) (c contender) {
	for _, name := range names {
		arm, _ := votes.ParseArm(name)
		c.name, c.arms = arm.Service, append(c.arms, arm)
	}
	return c
}

func (c contender) with(canary contender) contender {
	c.canary = &canary
	return c
}

func TestVerdicts(t *testing.T) {
	var ratings []votes.Rating
	for name, elo := range map[string]float64{
		"top/default@1": 1200, "top/default@2": 1000, "near/default@1": 1164, "low/default@1": 900, "low/default@2": 1190, "low/default@3": 950,
		"ab/a@1": 900, "ab/b@1": 1190, "ab/b@2": 950, "edge/default@1": 1163,
	} {
		ratings = append(ratings, votes.Rating{Name: name, Elo: elo, Votes: 100})
	}
	ratings = append(ratings,
		votes.Rating{Name: "few/default@1", Elo: 500, Votes: 99},
		votes.Rating{Name: "few/default@2", Elo: 2000, Votes: 99},
		votes.Rating{Name: "apart/default@1", Elo: 500, Votes: 500, Group: 1})
	gap := func(a, b string) (votes.Gap, bool) { // a lead of 37 is clear
		find := func(name string) votes.Rating {
			return ratings[slices.IndexFunc(ratings, func(r votes.Rating) bool { return r.Name == name })]
		}
		lead := find(a).Elo - find(b).Elo
		return votes.Gap{Elo: lead, Low: lead - 28, High: lead + 28}, find(a).Group == find(b).Group
	}
	top, low, down := running("top/default@1"), running("low/default@1"), contender{name: "top", doubt: "it is down"}
	for name, c := range map[string]struct {
		services []contender // the verdict on the first is checked
		want     string
	}{
		"clearly worse":            {[]contender{low, top}, `^remove \[top\].*900 by 100 votes, clearly below top/default@1, which leads it by 300 \(99%: 263 to 337\)`},
		"the best":                 {[]contender{top, low}, "^keep.*no live rival is above"},
		"overlapping":              {[]contender{running("near/default@1"), top}, "^keep.*not clearly below top"},
		"just clear":               {[]contender{running("edge/default@1"), top}, "^remove"},
		"the last":                 {[]contender{low}, "^keep"},
		"too few votes":            {[]contender{running("few/default@1"), top}, "^keep.*99 votes, and --min-votes is 100"},
		"a rival with too few":     {[]contender{low, running("few/default@2")}, "^keep"},
		"a new version":            {[]contender{running("low/default@9"), top}, "^keep.*no rating; votes about its other versions"},
		"a rival's new version":    {[]contender{low, running("top/default@9")}, "^keep"},
		"a rival that is down":     {[]contender{low, down}, "^keep"},
		"down":                     {[]contender{down, running("near/default@1")}, "^keep.*not judged: it is down"},
		"another scale":            {[]contender{running("apart/default@1"), top}, "^keep"},
		"one variant loses":        {[]contender{running("ab/a@1", "ab/b@1"), top}, "^keep.*drop the variant a,[^|]*$"},
		"to its sibling":           {[]contender{running("ab/a@1", "ab/b@1")}, "^keep.*clearly below ab/b@1.*drop the variant a,"},
		"one variant is unrated":   {[]contender{running("ab/a@1", "ab/c@1"), top}, "^keep"},
		"every variant loses":      {[]contender{running("ab/a@1", "ab/b@2"), top}, `^remove[^|]*\|[^|]*\|[^|]*$`},
		"a canary loses":           {[]contender{top.with(running("top/default@2"))}, `^abandon \[top\].*canary top/default@2`},
		"a canary wins":            {[]contender{low.with(running("low/default@2")), top}, "^keep.*canary's sake"},
		"a canary is no rival":     {[]contender{running("ab/a@1"), low.with(running("low/default@2"))}, "^keep"},
		"a canary is down":         {[]contender{low.with(down), top}, "^keep.*canary not judged"},
		"a canary's only change":   {[]contender{running("ab/b@1").with(running("ab/b@1", "ab/a@1"))}, "^abandon"},
		"a canary with no change":  {[]contender{low.with(low), top}, "^keep.*can't tell them apart"},
		"both lose":                {[]contender{low.with(running("low/default@3")), top}, "^remove"},
		"a canary's way back down": {[]contender{down.with(running("top/default@2")), running("near/default@1")}, "^keep"},
		"a canary's way back poor": {[]contender{running("few/default@1").with(running("low/default@3")), top}, "^keep.*rated lower"},
	} {
		v := decide(c.services, ratings, gap, 100)[0]
		if got := fmt.Sprint(v.outcome, " ", v.rivals, " |", strings.Join(v.reasons, "|")); !regexp.MustCompile(c.want).MatchString(got) {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

// simulate rates arms by votes between pairs that are drawn evenly.
func simulate(t *testing.T, random *rand.Rand, elo map[string]float64, names []string, count int) *votes.Ratings {
	var tally votes.Tally
	for range count {
		pair := random.Perm(len(names))
		v := votes.Vote{A: names[pair[0]], B: names[pair[1]], Winner: votes.B}
		if random.Float64() < 1/(1+math.Pow(10, (elo[v.B]-elo[v.A])/400)) {
			v.Winner = votes.A
		}
		testutil.NoError(t, tally.Add(v))
	}
	ratings, err := tally.Rate()
	testutil.NoError(t, err)
	return ratings
}

func TestOnlyWhatIsTrulyWorseThanAStayingServiceIsRetired(t *testing.T) {
	removals := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		elo, names, best := map[string]float64{"gone/default@1": 1300}, []string{"gone/default@1"}, map[string]float64{}
		var services []contender
		for s := range 1 + random.IntN(5) {
			var arms []string
			for a := range 1 + random.IntN(2) {
				name, service := fmt.Sprintf("s%d/v%d@1", s, a), fmt.Sprint("s", s)
				elo[name], arms = float64(800+100*random.IntN(5)), append(arms, name)
				best[service] = max(best[service], elo[name])
			}
			services, names = append(services, running(arms...)), append(names, arms...)
		}
		ratings := simulate(t, random, elo, names, 1+random.IntN(2000))
		var staying []contender
		verdicts := decide(services, ratings.Models, ratings.Gap, 100)
		for i, v := range verdicts {
			if v.outcome == stays {
				staying = append(staying, services[i])
			}
		}
		for _, v := range verdicts {
			for _, rival := range v.rivals {
				if !slices.ContainsFunc(staying, func(c contender) bool { return c.name == rival }) || best[rival] < best[v.service] {
					t.Errorf("seed %d: %s is removed for %s, which goes too or is truly worse", seed, v.service, rival)
				}
			}
		}
		if len(staying) == 0 || slices.ContainsFunc(decide(staying, ratings.Models, ratings.Gap, 100), func(v verdict) bool { return v.outcome != stays }) {
			t.Errorf("seed %d: nothing stays, or a second run would remove more", seed)
		}
		removals += len(services) - len(staying)
	}
	if removals < 100 {
		t.Errorf("only %d services were removed", removals)
	}
}

func TestEqualServicesAreSeldomRetired(t *testing.T) {
	const runs = 400
	names, mistakes := []string{"a/default@1", "b/default@1"}, 0
	for seed := range uint64(runs) {
		ratings := simulate(t, rand.New(rand.NewPCG(seed, 1)), nil, names, 300)
		if slices.ContainsFunc(decide([]contender{running(names[0]), running(names[1])}, ratings.Models, ratings.Gap, 100), func(v verdict) bool { return v.outcome != stays }) {
			mistakes++
		}
	}
	if t.Logf("%d of %d", mistakes, runs); mistakes > runs*2/100 { // 1% are expected
		t.Errorf("one of two equal services was removed in %d of %d runs", mistakes, runs)
	}
}

func TestAnArmWithFewVotesHoldsNothingUp(t *testing.T) {
	var tally votes.Tally
	for i := range 1000 {
		testutil.NoError(t, tally.Add(votes.Vote{A: "a/default@1", B: "b/default@1", Winner: []votes.Winner{votes.A, votes.A, votes.B}[i%3]}))
	}
	testutil.NoError(t, tally.Add(votes.Vote{A: "a/default@1", B: "new/default@1", Winner: votes.Tie}))
	ratings, err := tally.Rate()
	testutil.NoError(t, err)
	verdicts := decide([]contender{running("a/default@1"), running("b/default@1"), running("new/default@1")}, ratings.Models, ratings.Gap, 100)
	testutil.Equal(t, []outcome{verdicts[0].outcome, verdicts[1].outcome, verdicts[2].outcome}, []outcome{stays, retired, stays})
}
