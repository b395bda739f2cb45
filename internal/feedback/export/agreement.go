package export

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/internal/feedback/record"
)

// Agreement is how often users chose the candidate that the reward models put first.
type Agreement struct {
	Choices, Agreed int
	// ByChance is how many of the choices would agree if users chose at random among what they were shown.
	ByChance float64
}

func (a *Agreement) add(b Agreement) {
	a.Choices, a.Agreed, a.ByChance = a.Choices+b.Choices, a.Agreed+b.Agreed, a.ByChance+b.ByChance
}

func (a *Agreement) String() string {
	percent := 100 / float64(a.Choices)
	return fmt.Sprintf("%d of %d (%.1f%%; by chance %.1f%%)", a.Agreed, a.Choices, percent*float64(a.Agreed), percent*a.ByChance)
}

// pickOf gives the reward models' favourite. They have none if the rewards are missing, or equal, as under vetoes alone.
func pickOf(c *record.Call, shown []int) (_ int, ok bool) {
	if slices.ContainsFunc(shown, func(i int) bool { return c.Candidates[i].Reward == nil }) {
		return 0, false
	}
	byReward := func(a, b int) int { return cmp.Compare(*c.Candidates[a].Reward, *c.Candidates[b].Reward) }
	best := slices.MaxFunc(shown, byReward)
	ok = byReward(best, slices.MinFunc(shown, byReward)) > 0
	if n, _ := c.Parameters["n"].(float64); len(c.Candidates) > int(n) {
		return shown[0], ok // they were ranked, which puts a blank or partly read reply last, whatever its reward
	}
	return best, ok
}

// compare counts a choice among candidates. Equal texts are one answer.
func (r *Report) compare(c *record.Call, chosen int, shown []int) {
	pick, ok := pickOf(c, shown)
	if !ok {
		return
	}
	one, picked := Agreement{Choices: 1}, replyText(c, pick)
	for _, i := range shown {
		if replyText(c, i) == picked {
			one.ByChance += 1 / float64(len(shown))
		}
	}
	if replyText(c, chosen) == picked {
		one.Agreed = 1
	}
	arm := c.String() // of its arm
	if r.Agreement[arm] == nil {
		r.Agreement[arm] = &Agreement{}
	}
	r.Agreement[arm].add(one)
}
