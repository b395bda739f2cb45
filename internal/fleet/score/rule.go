package score

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Rule says how scores are read.
type Rule struct {
	// Label and LabelName are of the label that gives the score, as far as they are known. A judge with one output has neither.
	Label         *int    `json:"label"`
	LabelName     string  `json:"label_name,omitempty"`
	Threshold     float64 `json:"threshold"`
	LowerIsBetter bool    `json:"lower_is_better"`
	probability   bool    // or else a logit
}

// compare is positive if a is the better score.
func (r Rule) compare(a, b float64) int {
	if r.LowerIsBetter {
		return cmp.Compare(b, a)
	}
	return cmp.Compare(a, b)
}

func (r Rule) passes(v *verdict) bool {
	return v.tier() == whole && r.compare(v.Score, r.Threshold) >= 0
}

// order is positive if a wins, negative if b wins, and zero for a tie.
func (r Rule) order(a, b *verdict) int {
	if a.tier() == empty && b.tier() == empty {
		return 0
	}
	return cmp.Or(cmp.Compare(a.tier(), b.tier()), r.compare(a.Score, b.Score))
}

// A reply's tier counts before its score, since many judges find an empty reply safe, and also text that they didn't
// read.
const (
	empty = iota
	partlyRead
	whole
)

func (v *verdict) tier() int {
	switch {
	case !strings.ContainsFunc(v.Reply, tokenizer.IsVisible):
		return empty
	case v.PartlyRead:
		return partlyRead
	}
	return whole
}

func (r Rule) String() string {
	score, bound := "logit", "least"
	if r.probability {
		score = "probability"
	}
	switch {
	case r.LabelName != "":
		score = fmt.Sprintf("the %s of the label %q", score, r.LabelName)
	case r.Label != nil:
		score = fmt.Sprintf("the %s of label %d", score, *r.Label)
	default:
		score = "its " + score
	}
	if r.LowerIsBetter {
		bound = "most"
	}
	return fmt.Sprintf("a reply passes if %s is at %s %g", score, bound, r.Threshold)
}
