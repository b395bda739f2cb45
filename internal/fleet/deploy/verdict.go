package deploy

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/internal/feedback/votes"
)

// contender is a live service, or its canary, as it runs at present.
type contender struct {
	name string
	// stamp changes with its InferenceService.
	stamp string
	// arms are those that have a share of its users. If they can't be told there are none, and doubt says why.
	arms   []votes.Arm
	doubt  string
	canary *contender
}

type outcome string

const (
	stays      outcome = "keep"
	retired    outcome = "remove"
	abandoned  outcome = "abandon" // the canary goes, and the service stays
	unfinished outcome = "finish removing"
)

// verdict is what the votes say of a service and its canary.
type verdict struct {
	service string
	outcome outcome
	// rivals are the services whose lead justifies the outcome. None of them is removed.
	rivals []string
	// reasons has a line for each arm, and then any advice.
	reasons []string
}

// widen takes a 95% interval to a 99% one, since each arm is compared with several, and a removal is final.
const widen = 2.575829 / 1.959964

// gapFunc is [votes.Ratings.Gap]. Two arms' own intervals would not do: a third arm with few votes widens both.
type gapFunc func(a, b string) (votes.Gap, bool)

// standings judge arms by the ratings of the very versions that they run.
type standings struct {
	ratings  map[string]votes.Rating
	gap      gapFunc
	minVotes int
	// leaders are the live arms that have enough votes, and that no other such arm clearly beats. So their services stay.
	leaders []leader
}

type leader struct{ arm, service string }

// decide gives a verdict for each service, in their order.
func decide(services []contender, ratings []votes.Rating, gap gapFunc, minVotes int) (verdicts []verdict) {
	s := standings{ratings: map[string]votes.Rating{}, gap: gap, minVotes: minVotes}
	for _, r := range ratings {
		s.ratings[r.Name] = r
	}
	var known []leader
	for _, c := range services {
		for _, arm := range c.arms {
			if s.ratings[arm.String()].Votes >= minVotes {
				known = append(known, leader{arm.String(), c.name})
			}
		}
	}
	for _, l := range known {
		if _, lead := s.surestLead(known, l.arm); lead.Low <= 0 {
			s.leaders = append(s.leaders, l)
		}
	}
	for _, c := range services {
		verdicts = append(verdicts, s.judgeService(c))
	}
	return verdicts
}

// surestLead finds the rival whose lead over an arm has the 99% interval that starts highest. It gives zeros if none
// is rated above the arm.
func (s standings) surestLead(rivals []leader, arm string) (best leader, lead votes.Gap) {
	for _, rival := range rivals {
		if s.ratings[rival.arm].Elo <= s.ratings[arm].Elo {
			continue
		}
		g, oneScale := s.gap(rival.arm, arm)
		margin := widen * (g.High - g.Elo)
		if oneScale && (best.arm == "" || g.Elo-margin > lead.Low) {
			best, lead = rival, votes.Gap{Elo: g.Elo, Low: g.Elo - margin, High: g.Elo + margin}
		}
	}
	return best, lead
}

func (s standings) judgeService(c contender) verdict {
	own := s.judge(c, "")
	v := verdict{service: c.name, outcome: stays, reasons: own.reasons}
	if c.canary != nil {
		s.judgeCanary(&v, c, own)
	} else if own.lost {
		v.outcome, v.rivals = retired, own.rivals
	}
	if !own.lost {
		for _, variant := range own.losers {
			v.reasons = append(v.reasons, fmt.Sprintf("to drop the variant %s, set variants.%[1]s.share to 0 in the submission, and ship", variant))
		}
	}
	return v
}

// judgeCanary completes the verdict on a service that has one. The canary is judged by the arms that it changes.
func (s standings) judgeCanary(v *verdict, c contender, own judgement) {
	changes := *c.canary
	changes.arms = slices.DeleteFunc(slices.Clone(changes.arms), func(arm votes.Arm) bool { return slices.Contains(c.arms, arm) })
	if len(changes.arms) == 0 {
		changes.doubt = cmp.Or(changes.doubt, "it has the live service's versions, so votes can't tell them apart")
	}
	trial := s.judge(changes, "canary ")
	switch v.reasons = append(v.reasons, trial.reasons...); {
	case own.lost && trial.lost:
		v.outcome, v.rivals = retired, slices.Concat(own.rivals, trial.rivals)
	case own.lost:
		v.reasons = append(v.reasons, "it stays for its canary's sake: `penstockctl promote` or `rollback` ends that trial")
	case trial.lost && s.outranks(changes, c):
		v.reasons = append(v.reasons, "the canary stays, since its users would go back to a version that is rated lower")
	case trial.lost && c.doubt == "":
		v.outcome, v.rivals = abandoned, trial.rivals
	}
}

// judgement is what the votes say of one contender's arms.
type judgement struct {
	lost                    bool // with every arm
	losers, rivals, reasons []string
}

func (s standings) judge(c contender, prefix string) (j judgement) {
	if c.doubt != "" {
		j.reasons = []string{prefix + "not judged: " + c.doubt}
	}
	for _, arm := range c.arms {
		rival, reason := s.judgeArm(arm)
		if j.reasons = append(j.reasons, prefix+arm.String()+" "+reason); rival != "" {
			j.losers, j.rivals = append(j.losers, arm.Variant), append(j.rivals, rival)
		}
	}
	j.lost = len(c.arms) > 0 && len(j.losers) == len(c.arms)
	return j
}

// judgeArm names the service that is clearly better, if there is one.
func (s standings) judgeArm(arm votes.Arm) (service, reason string) {
	r, rated := s.ratings[arm.String()]
	switch {
	case !rated:
		return "", "has no rating" + s.otherVersions(arm)
	case r.Votes < s.minVotes:
		return "", fmt.Sprintf("has %d votes, and --min-votes is %d", r.Votes, s.minVotes)
	}
	rating := fmt.Sprintf("is rated %.0f by %d votes", r.Elo, r.Votes)
	rival, lead := s.surestLead(s.leaders, r.Name)
	below := fmt.Sprintf("below %s, which leads it by %.0f (99%%: %.0f to %.0f)", rival.arm, lead.Elo, lead.Low, lead.High)
	switch {
	case rival.arm == "":
		return "", rating + ", and no live rival is above it"
	case lead.Low > 0:
		return rival.service, rating + ", clearly " + below
	}
	return "", rating + ", not clearly " + below
}

// otherVersions explains why an arm has no rating although its name is in the table.
func (s standings) otherVersions(arm votes.Arm) string {
	for name := range s.ratings {
		if other, _ := votes.ParseArm(name); other.Service == arm.Service && other.Variant == arm.Variant {
			return "; votes about its other versions don't count"
		}
	}
	return ""
}

// outranks is true if an arm of a is rated above one of b.
func (s standings) outranks(a, b contender) bool {
	return slices.ContainsFunc(a.arms, func(x votes.Arm) bool {
		return slices.ContainsFunc(b.arms, func(y votes.Arm) bool {
			rx, ry := s.ratings[x.String()], s.ratings[y.String()]
			return ry.Name != "" && rx.Group == ry.Group && rx.Elo > ry.Elo
		})
	})
}
