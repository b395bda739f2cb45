package votes

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

const (
	// A lead of 400 points is odds of ten to one, and a group's mean is 1000.
	eloPerLogit = 400 / math.Ln10
	meanElo     = 1000
	// z95 is the standard errors on each side of a 95% interval.
	z95 = 1.959964
	// maxModels bounds a group, whose fit takes time with the cube of its size.
	maxModels = 2000
)

// Ratings are all that follows from some votes.
type Ratings struct {
	// Models are in order of their groups, and in each the best first. One that is in no group has no rating.
	Models []Rating `json:"models"`
	// Notes is empty if all the models are on one scale, and otherwise says why they are not.
	Notes []string `json:"notes,omitzero"`
	// Skipped counts the votes between a model and itself.
	Skipped int `json:"skipped,omitzero"`

	places map[string]place
}

// Rating is a model's, with the ends of its 95% confidence interval.
type Rating struct {
	Name string  `json:"name"`
	Elo  float64 `json:"elo"`
	Low  float64 `json:"low"`
	High float64 `json:"high"`
	// Votes are those that it rests on, which are against its own group.
	Votes int `json:"votes"`
	// Group counts from 0. Ratings in different groups can't be compared.
	Group int `json:"group,omitzero"`
}

// place is where a model's strength is.
type place struct {
	fit    *fit
	number int
}

// Rate fits Bradley-Terry ratings on the Elo scale.
func (t *Tally) Rate() (*Ratings, error) {
	if len(t.matches) == 0 {
		return nil, errors.New("there are no votes between two different models")
	}
	r := &Ratings{Models: []Rating{}, Skipped: t.mirrors, places: map[string]place{}}
	for i, g := range t.groups() {
		if len(g.names) > maxModels {
			return nil, fmt.Errorf("the votes compare %d models, and the most is %d: leave out those of old versions", len(g.names), maxModels)
		}
		if len(g.names) > 1 {
			r.add(i, g)
		}
		if i > 0 || len(g.names) == 1 {
			r.Notes = append(r.Notes, g.whyApart())
		}
	}
	slices.SortStableFunc(r.Models, func(a, b Rating) int { return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(b.Elo, a.Elo)) })
	return r, nil
}

func (r *Ratings) add(index int, g *group) {
	n := len(g.names)
	f, votes := newFit(n, g.matches), make([]float64, n)
	for _, m := range g.matches {
		votes[m.a] += m.votes()
		votes[m.b] += m.votes()
	}
	for i, name := range g.names {
		fromMean := slices.Repeat([]float64{-1 / float64(n)}, n)
		fromMean[i]++
		elo, margin := meanElo+eloPerLogit*f.strength[i], z95*eloPerLogit*f.standardError(fromMean)
		r.Models = append(r.Models, Rating{name, elo, elo - margin, elo + margin, int(votes[i]), index})
		r.places[name] = place{f, i}
	}
}

// Gap is one model's lead over another, with the ends of its 95% confidence interval.
type Gap struct{ Elo, Low, High float64 }

// Gap gives a's lead over b, unless they are not on one scale. Two models that have mostly met each other have a
// surer gap than their own intervals suggest, and two that have met only others may have a less sure one.
func (r *Ratings) Gap(a, b string) (_ Gap, ok bool) {
	pa, pb := r.places[a], r.places[b]
	f := pa.fit
	if f == nil || f != pb.fit {
		return Gap{}, false
	}
	weights := make([]float64, len(f.strength))
	weights[pa.number]++
	weights[pb.number]--
	lead, margin := eloPerLogit*(f.strength[pa.number]-f.strength[pb.number]), z95*eloPerLogit*f.standardError(weights)
	return Gap{lead, lead - margin, lead + margin}, true
}
