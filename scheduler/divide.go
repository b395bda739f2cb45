package scheduler

import (
	"cmp"
	"math"
	"slices"
)

// bid is a party's demand for a part of something.
type bid struct {
	demand int
	weight float64
	quota  *int
}

// setQuotas divides a step's sequences between the callers, and each caller's between its lanes. Every
// sequence has one row, and the rest of the rows are divided likewise.
func (p *planner) setQuotas() {
	sequences := min(p.total.sequences, p.config.places())
	p.divide(sequences, func(a *party) bid { return bid{a.sequences, a.weight, &a.quota.sequences} })
	p.divide(p.config.StepTokens-sequences, func(a *party) bid { return bid{a.rows - a.sequences, a.weight, &a.quota.rows} })
}

func (p *planner) divide(amount int, bidOf func(*party) bid) {
	// The golden ratio's multiples spread evenly between 0 and 1.
	_, offset := math.Modf(float64(p.planned) * (math.Phi - 1))
	bids := p.bids[:0]
	for _, c := range p.active {
		bids = append(bids, bidOf(&c.party))
	}
	fill(bids, amount, offset)
	for _, c := range p.active {
		bids = bids[:0]
		for _, l := range c.lanes {
			bids = append(bids, bidOf(&l.party))
		}
		_, offset = math.Modf(float64(p.planned) * math.Sqrt2) // or a lane's rounding would follow its caller's
		fill(bids, *bidOf(&c.party).quota, offset)
	}
	p.bids = bids
}

// fill is weighted max-min fairness: those who want less than their share get it, and the others divide
// the rest by weight. The offset, from 0 to 1, decides who gets the fractions.
func fill(bids []bid, amount int, offset float64) {
	wanted, weights := 0, 0.0
	for _, b := range bids {
		*b.quota, wanted, weights = b.demand, wanted+b.demand, weights+b.weight
	}
	if wanted <= amount {
		return
	}
	slices.SortFunc(bids, func(a, b bid) int { return cmp.Compare(float64(a.demand)/a.weight, float64(b.demand)/b.weight) })
	for len(bids) > 1 && float64(bids[0].demand) <= float64(amount)*bids[0].weight/weights {
		amount, weights, bids = amount-bids[0].demand, weights-bids[0].weight, bids[1:]
	}
	given, due := 0, offset
	for i, b := range bids {
		due += float64(amount) * b.weight / weights
		upTo := min(int(due), amount)
		if i == len(bids)-1 {
			upTo = amount
		}
		*b.quota = min(upTo-given, b.demand)
		given += *b.quota
	}
}
