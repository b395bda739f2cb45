package serving

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/server/internal/call"
)

// engineMetrics are the histograms of one engine.
type engineMetrics struct {
	queueTime, firstToken, perToken, requestTime prometheus.Histogram
	rewards                                      map[*engine.Engine]*engineMetrics // of the reward models on the same device
}

// newDeviceMetrics registers the metrics of one of a model's engines, and of its reward models. Several
// of those are told apart by a label, which a registry needs on every series of a name.
func (m *Model) newDeviceMetrics(registry prometheus.Registerer, e *engine.Engine, build string) *engineMetrics {
	labelled := func(scorer string) prometheus.Registerer {
		if len(e.Rewards()) < 2 {
			return registry
		}
		return prometheus.WrapRegistererWith(prometheus.Labels{"scorer": scorer}, registry)
	}
	own := newEngineMetrics(labelled(""), e, m.names[0], m.Source.Revision, build)
	own.rewards = map[*engine.Engine]*engineMetrics{}
	for i, reward := range e.Rewards() {
		source := m.Rewards[i]
		own.rewards[reward] = newEngineMetrics(labelled(m.Blend.NameOfModel(i)), reward, strings.ToValidUTF8(source.Name, "\uFFFD"), source.Revision, build)
	}
	return own
}

// newEngineMetrics registers the metrics of a model's engine.
func newEngineMetrics(registry prometheus.Registerer, e *engine.Engine, name, revision, version string) *engineMetrics {
	served := e.Info()
	labels := prometheus.Labels{"role": "generator", "device": served.Device}
	if served.Task == model.Classify {
		labels["role"] = "reward"
	}
	registry = prometheus.WrapRegistererWith(labels, registry)

	info := prometheus.NewGauge(prometheus.GaugeOpts{
		Name: "info", Help: "The build and the weights. Always 1.",
		ConstLabels: prometheus.Labels{
			"version": version, "model": name, "revision": revision,
			"profile": served.Profile, "architecture": served.Architecture,
		},
	})
	info.Set(1)
	registry.MustRegister(info, statsCollector(e))

	histogram := func(name, help string, buckets []float64) prometheus.Histogram {
		h := prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
		registry.MustRegister(h)
		return h
	}
	seconds := call.SecondsBuckets()
	m := &engineMetrics{
		queueTime:   histogram("queue_time_seconds", "Time from submission to admission.", seconds),
		firstToken:  histogram("time_to_first_token_seconds", "Time from submission to the first token.", seconds),
		perToken:    histogram("time_per_token_seconds", "A request's mean time between tokens.", seconds),
		requestTime: histogram("request_time_seconds", "Time from submission to a successful end.", seconds),
	}
	stepTokens := histogram("tokens_per_step", "Tokens computed in one step.", prometheus.ExponentialBuckets(1, 2, 15))
	e.OnStep(func(tokens int) { stepTokens.Observe(float64(tokens)) })
	return m
}

// observe records a finished engine request.
func (m *engineMetrics) observe(s *engine.Summary) {
	if s.Scoring != nil {
		for _, scorer := range s.Scoring.Scorers {
			if scorer.Model != nil {
				m.rewards[scorer.Model].observe(&scorer.Summary)
			}
		}
	}
	if s.Err == nil || s.Queued > 0 {
		m.queueTime.Observe(s.Queued.Seconds())
	}
	if s.FirstToken > 0 {
		m.firstToken.Observe(s.FirstToken.Seconds())
	}
	if s.Err != nil {
		return
	}
	m.requestTime.Observe(s.Total.Seconds())
	if s.LongestChoice > 1 {
		m.perToken.Observe((s.Total - s.FirstToken).Seconds() / float64(s.LongestChoice-1))
	}
}

// statsCollector reads an engine's gauges and counters at each scrape, all at one instant.
func statsCollector(e *engine.Engine) prometheus.CollectorFunc {
	return func(metrics chan<- prometheus.Metric) {
		gauge := func(name, help string, value float64) {
			metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.GaugeValue, value)
		}
		counter := func(name, help string, value int64) {
			metrics <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.CounterValue, float64(value))
		}
		s, pages := e.Stats(), float64(e.Info().Pages)
		gauge("requests_running", "Requests that are admitted.", float64(s.Running))
		gauge("requests_waiting", "Requests in the queue.", float64(s.Waiting))
		gauge("requests_scoring", "Running requests whose replies wait for a reward model.", float64(s.Scoring))
		gauge("kv_pages_used", "KV pages held by live requests.", float64(s.PagesUsed))
		gauge("kv_pages_cached", "KV pages that only the prefix cache holds.", float64(s.PagesCached))
		gauge("kv_pages_capacity", "KV pages in the pool.", pages)
		gauge("kv_usage_ratio", "Used KV pages as a fraction of the pool.", float64(s.PagesUsed)/max(pages, 1)) // an encoder has none
		counter("prefill_tokens_total", "Prompt tokens computed.", s.PrefillTokens)
		counter("cached_tokens_total", "Prompt tokens found in the prefix cache.", s.CachedTokens)
		counter("generated_tokens_total", "Tokens generated.", s.GeneratedTokens)
		counter("preemptions_total", "Times that a request gave up its pages, to be recomputed.", s.Preemptions)
	}
}
