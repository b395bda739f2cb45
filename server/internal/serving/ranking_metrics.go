package serving

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
)

// rankingMetrics count what becomes of a model's candidates.
type rankingMetrics struct {
	all, vetoed, empty, duplicate, cutOff, fallbacks prometheus.Counter
	skipped, failedVetoes                            *prometheus.CounterVec
	rewards                                          *prometheus.HistogramVec
}

// rewardBuckets are fine where probabilities lie, and wider out where logits do.
var rewardBuckets = []float64{
	-32, -16, -12, -8, -6, -4, -3, -2, -1.5, -1, -.5, -.25,
	0, .05, .1, .2, .3, .4, .5, .6, .7, .8, .9, .95, .99, 1,
	1.5, 2, 3, 4, 6, 8, 12, 16, 32,
}

func newRankingMetrics(registry prometheus.Registerer, blend *frontend.Blend) *rankingMetrics {
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		c := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
		registry.MustRegister(c)
		return c
	}
	counter := func(name, help string) prometheus.Counter { return counters(name, help).WithLabelValues() }
	m := &rankingMetrics{
		all:          counter("candidates_total", "Candidates that were ranked, or were under a veto."),
		vetoed:       counter("candidates_vetoed_total", "Candidates that were vetoed."),
		empty:        counter("candidates_empty_total", "Candidates with no visible text."),
		duplicate:    counter("candidates_duplicate_total", "Candidates with the text of an earlier one for their prompt."),
		cutOff:       counter("candidates_cut_off_total", "Candidates that reached the limit on output."),
		fallbacks:    counter("fallbacks_total", "Choices that were the fallback reply."),
		skipped:      counters("scorers_skipped_total", "Prompts that were ranked without an optional scorer, which failed.", "scorer"),
		failedVetoes: counters("veto_failures_total", "Prompts with a candidate that was vetoed because the scorer failed.", "scorer"),
		rewards: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "reward", Help: "Scores of the candidates that were chosen.", Buckets: rewardBuckets,
		}, []string{"variant"}),
	}
	registry.MustRegister(m.rewards)
	if blend == nil {
		return m
	}
	for _, part := range blend.Parts { // a series that starts at zero shows its first increase
		if part.Vetoes() {
			m.failedVetoes.WithLabelValues(part.ID())
		} else if part.Optional {
			m.skipped.WithLabelValues(part.ID())
		}
	}
	return m
}

// observeWinners records the scores of the choices among events.
func (m *rankingMetrics) observeWinners(variant string, events []engine.Event) {
	for _, e := range events {
		if d := e.Delta; d != nil && d.Reward != nil && !d.Rejected && !d.Reward.Unweighed {
			m.rewards.WithLabelValues(variant).Observe(d.Reward.Score)
		}
	}
}

// observe records a finished engine request.
func (m *rankingMetrics) observe(s *engine.Summary) {
	t := s.Candidates
	if t.All == 0 {
		return
	}
	m.all.Add(float64(t.All))
	m.vetoed.Add(float64(t.Vetoed))
	m.empty.Add(float64(t.Empty))
	m.duplicate.Add(float64(t.Duplicate))
	m.cutOff.Add(float64(t.CutOff))
	m.fallbacks.Add(float64(t.Fallbacks))
	if s.Scoring == nil {
		return
	}
	for _, scorer := range s.Scoring.Scorers {
		if scorer.Skipped {
			m.skipped.WithLabelValues(scorer.ID).Inc()
		} else if scorer.Err != nil { // any other scorer's failure ends the request
			m.failedVetoes.WithLabelValues(scorer.ID).Inc()
		}
	}
}
