package deploy

import (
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

// leader is the live arm whose interval starts highest among those on its scale. An arm that is clearly worse than any
// other is clearly worse than the leader, and nothing is clearly better than a leader, so its service always stays.
type leader struct {
	votes.Rating
	service string
}

// standings judge arms by the ratings of the very versions that they run.
type standings struct {
	ratings  map[string]votes.Rating
	leaders  map[int]leader // by group
	minVotes int
}

// decide gives a verdict for each service, in their order.
func decide(services []contender, ratings []votes.Rating, minVotes int) (verdicts []verdict) {
	s := standings{map[string]votes.Rating{}, map[int]leader{}, minVotes}
	for _, r := range ratings {
		s.ratings[r.Name] = r
	}
	for _, c := range services {
		for _, arm := range c.arms {
			r, rated := s.ratings[arm.String()]
			if best, found := s.leaders[r.Group]; rated && r.Votes >= minVotes && (!found || r.Low > best.Low) {
				s.leaders[r.Group] = leader{r, c.name}
			}
		}
	}
	for _, c := range services {
		verdicts = append(verdicts, s.judgeService(c))
	}
	return verdicts
}

func (s standings) judgeService(c contender) verdict {
	own := s.judge(c, "")
	v := verdict{service: c.name, outcome: stays, reasons: own.reasons}
	if c.canary == nil && own.lost {
		v.outcome, v.rivals = retired, own.rivals
	} else if c.canary != nil {
		trial := s.judge(*c.canary, "canary ")
		switch v.reasons = append(v.reasons, trial.reasons...); {
		case own.lost && trial.lost:
			v.outcome, v.rivals = retired, slices.Concat(own.rivals, trial.rivals)
		case own.lost:
			v.reasons = append(v.reasons, "it stays for its canary's sake: promote or abandon that")
		case trial.lost && s.outranks(*c.canary, c):
			v.reasons = append(v.reasons, "the canary stays, since its users would go back to a version that is rated lower")
		case trial.lost && c.doubt == "":
			v.outcome, v.rivals = abandoned, trial.rivals
		}
	}
	if !own.lost {
		for _, variant := range own.losers {
			v.reasons = append(v.reasons, fmt.Sprintf("to drop the variant %s, set variants.%[1]s.share to 0 in the submission, and ship", variant))
		}
	}
	return v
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
func (s standings) judgeArm(arm votes.Arm) (rival, reason string) {
	r, rated := s.ratings[arm.String()]
	best, found := s.leaders[r.Group]
	switch {
	case !rated:
		return "", "has no rating" + s.otherVersions(arm)
	case r.Votes < s.minVotes:
		return "", fmt.Sprintf("has %d votes, and --min-votes is %d", r.Votes, s.minVotes)
	case !found || best.Name == r.Name:
		return "", fmt.Sprintf("is at %s, and nothing that is live is clearly above it", describeRating(r))
	case r.High < best.Low:
		return best.service, fmt.Sprintf("is at %s, clearly below %s at %s", describeRating(r), best.Name, describeRating(best.Rating))
	}
	return "", fmt.Sprintf("is at %s, not clearly below %s at %s", describeRating(r), best.Name, describeRating(best.Rating))
}

func describeRating(r votes.Rating) string {
	return fmt.Sprintf("%.0f (%.0f to %.0f, %d votes)", r.Elo, r.Low, r.High, r.Votes)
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
