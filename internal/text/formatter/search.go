package formatter

import "math"

// ladder is a series of ways to cut one part of a document. Rung 0 drops the part and is known to
// fit; each higher rung keeps more, up to all of it. A text's tokens are not the sum of its parts',
// so a rung is measured by tokenizing the whole document.
type ladder struct {
	top     int
	perRung float64 // a first guess at the tokens that a rung adds
	measure func(rung int) trial
	tried   map[int]trial
}

func newLadder(bottom trial, top int, perRung float64, measure func(rung int) trial) *ladder {
	return &ladder{top: top, perRung: perRung, measure: measure, tried: map[int]trial{0: bottom}}
}

func (l *ladder) at(rung int) trial {
	t, ok := l.tried[rung]
	if !ok {
		t = l.measure(rung)
		l.tried[rung] = t
	}
	return t
}

// highest returns a rung of at most limit tokens whose next has more, or else 0.
func (l *ladder) highest(limit int) int {
	low, high := 0, l.top+1
	for rung, t := range l.tried {
		if t.size > limit {
			high = min(high, rung)
		}
	}
	for rung := range l.tried {
		if rung < high {
			low = max(low, rung)
		}
	}
	// Interpolation takes a few tries on even text. Doubling and halving bound it on any other.
	const interpolations = 4
	for try := 0; high-low > 1; try++ {
		rung := min((low+high)/2, 2*low+1)
		if try < interpolations || try%2 == 1 {
			rung = l.interpolate(low, high, limit)
		}
		if l.at(rung).size <= limit {
			low = rung
		} else {
			high = rung
		}
	}
	return low
}

// interpolate guesses the rung between low and high at which the size passes limit.
func (l *ladder) interpolate(low, high, limit int) int {
	perRung := l.perRung
	if high <= l.top {
		perRung = float64(l.at(high).size-l.at(low).size) / float64(high-low)
	} else if low > 0 {
		perRung = float64(l.at(low).size-l.at(0).size) / float64(low)
	}
	rungs := (float64(limit-l.at(low).size) + 0.5) / max(perRung, 1e-9)
	return low + int(min(max(math.Round(rungs), 1), float64(high-low-1)))
}

// stable returns the rung of least rank among those that leave at most step tokens of the budget
// unused, or else the highest that fits. A rank depends only on the content at the cut, so as a
// conversation grows the same cut wins until it no longer fits or a lesser one comes within reach.
func (l *ladder) stable(budget, step int, rank func(rung int) uint64) int {
	highest := l.highest(budget)
	if step == 0 || l.at(highest).size < budget-step {
		return highest
	}
	best, least := highest, uint64(math.MaxUint64)
	for rung, tooLow := highest, l.highest(budget-step-1); rung > tooLow; rung-- {
		if r := rank(rung); r < least {
			best, least = rung, r
		}
	}
	// Keeping more text can take fewer tokens, so a rung between the two ends may lie outside them.
	if size := l.at(best).size; size > budget || size < budget-step {
		return highest
	}
	return best
}
