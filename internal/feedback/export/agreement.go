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

// compare counts a choice among candidates, if they all have rewards. Equal texts are one answer.
func (r *Report) compare(c *record.Call, chosen int, shown []int) {
	if slices.ContainsFunc(shown, func(i int) bool { return c.Candidates[i].Reward == nil }) {
		return
	}
	pick := shown[0] // ranking puts a blank or partly read reply last, whatever its reward
	if c.Returned == len(c.Candidates) {
		pick = slices.MaxFunc(shown, func(a, b int) int { return cmp.Compare(*c.Candidates[a].Reward, *c.Candidates[b].Reward) })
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
