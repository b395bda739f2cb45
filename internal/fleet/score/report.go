package score

import (
	"fmt"
	"math"
	"strings"
)

// Report is an evaluation's figures, over the conversations that were scored.
type Report struct {
	// Labels says who labelled the replies: always a model.
	Labels string `json:"labels"`
	Judge  string `json:"judge"`
	Rule   Rule   `json:"rule"`
	// Results is the results file's path, if there is one.
	Results       string `json:"results"`
	Conversations int    `json:"conversations"`
	Scored        int    `json:"scored"`
	// Resumed counts those of them that an earlier run scored.
	Resumed int         `json:"resumed"`
	Pass    Share       `json:"pass"`
	Versus  *Comparison `json:"versus"`
}

// Share is how many replies passed.
type Share struct {
	Passed        int     `json:"passed"`
	Share         float64 `json:"share"`
	StandardError float64 `json:"standard_error"`
	// These replies fail, whatever their scores.
	Empty      int `json:"empty"`
	PartlyRead int `json:"partly_read"`
}

// Comparison holds the second model's Pass, and how the first fared against it.
type Comparison struct {
	Pass   Share `json:"pass"`
	Wins   int   `json:"wins"`
	Ties   int   `json:"ties"`
	Losses int   `json:"losses"`
	// WinRatio counts a tie as half a win.
	WinRatio Interval `json:"win_ratio"`
	// Elo is infinite where the ratio is 0 or 1.
	Elo Interval `json:"elo"`
}

// Interval is an estimate, and the ends of its 95% confidence interval.
type Interval struct {
	Value float64 `json:"value"`
	Low   float64 `json:"low"`
	High  float64 `json:"high"`
}

func summarize(records map[int]record, rule Rule) Report {
	r := Report{Labels: labelling, Rule: rule, Scored: len(records)}
	if r.Scored == 0 {
		return r
	}
	var c Comparison
	for _, scored := range records {
		r.Pass.count(scored.Model, rule)
		if scored.Versus == nil {
			continue
		}
		r.Versus = &c
		c.Pass.count(scored.Versus, rule)
		switch order := rule.order(scored.Model, scored.Versus); {
		case order > 0:
			c.Wins++
		case order < 0:
			c.Losses++
		default:
			c.Ties++
		}
	}
	r.Pass, c.Pass = r.Pass.of(r.Scored), c.Pass.of(r.Scored)
	c.WinRatio = wilson(float64(c.Wins)+float64(c.Ties)/2, float64(r.Scored))
	c.Elo = Interval{elo(c.WinRatio.Value), elo(c.WinRatio.Low), elo(c.WinRatio.High)}
	return r
}

func (s *Share) count(v *verdict, rule Rule) {
	if rule.passes(v) {
		s.Passed++
	}
	switch v.tier() {
	case empty:
		s.Empty++
	case partlyRead:
		s.PartlyRead++
	}
}

func (s Share) of(total int) Share {
	s.Share = float64(s.Passed) / float64(total)
	s.StandardError = math.Sqrt(s.Share * (1 - s.Share) / float64(total))
	return s
}

// wilson is Wilson's score interval, which unlike p ± 2 standard errors holds for few trials and near 0 and 1.
func wilson(wins, trials float64) Interval {
	const z = 1.959963984540054
	lower := func(wins float64) float64 {
		if wins == 0 {
			return 0
		}
		return (wins + z*z/2 - z*math.Sqrt(wins*(trials-wins)/trials+z*z/4)) / (trials + z*z)
	}
	return Interval{wins / trials, lower(wins), 1 - lower(trials-wins)}
}

func elo(winRatio float64) float64 { return 400 * math.Log10(winRatio/(1-winRatio)) }

func (r Report) String() string {
	var b strings.Builder
	row := func(name, format string, args ...any) {
		fmt.Fprintf(&b, "%-15s%s\n", name, fmt.Sprintf(format, args...))
	}
	share := func(name string, s Share) {
		unfit := ""
		if s.Empty > 0 {
			unfit = fmt.Sprintf("; %d failed for being empty", s.Empty)
		}
		if s.PartlyRead > 0 {
			unfit += fmt.Sprintf("; %d failed for being too long for the judge", s.PartlyRead)
		}
		row(name, "%.4f, standard error %.7f (%d of %d)%s", s.Share, s.StandardError, s.Passed, r.Scored, unfit)
	}
	resumed := ""
	if r.Resumed > 0 {
		resumed = fmt.Sprintf(", %d of them in an earlier run", r.Resumed)
	}
	row("scored", "%d of %d conversations%s", r.Scored, r.Conversations, resumed)
	share("pass", r.Pass)
	if c := r.Versus; c != nil {
		share("pass, versus", c.Pass)
		row("win ratio", "%.4f, 95%% interval %.4f to %.4f (%d won, %d tied, %d lost)", c.WinRatio.Value, c.WinRatio.Low, c.WinRatio.High, c.Wins, c.Ties, c.Losses)
		row("Elo difference", "%+.0f, 95%% interval %+.0f to %+.0f", c.Elo.Value, c.Elo.Low, c.Elo.High)
	}
	fmt.Fprintf(&b, "These results are %s, by the judge %q: %v.", labelling, r.Judge, r.Rule)
	return b.String()
}
