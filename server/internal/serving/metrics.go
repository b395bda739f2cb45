package serving

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/model"
)

// engineMetrics are the histograms of one engine.
type engineMetrics struct {
	queueTime, firstToken, perToken, requestTime prometheus.Histogram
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
	registry.MustRegister(info, newStatsCollector(e))

	histogram := func(name, help string, buckets []float64) prometheus.Histogram {
		h := prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
		registry.MustRegister(h)
		return h
	}
	seconds := []float64{.001, .0025, .005, .01, .02, .035, .05, .075, .1, .25, .5, 1, 2, 3.5, 5, 10, 30, 60, 120, 300}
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

// observe records a finished engine request whose longest choice had the given length.
func (m *engineMetrics) observe(s *engine.Summary, length int) {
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
	if length > 1 {
		m.perToken.Observe((s.Total - s.FirstToken).Seconds() / float64(length-1))
	}
}

// statsCollector reads an engine's gauges and counters at each scrape, all at one instant.
type statsCollector struct {
	engine *engine.Engine
	stats  []stat
}

type stat struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
	read func(engine.Stats) float64
}

func newStatsCollector(e *engine.Engine) *statsCollector {
	gauge := func(name, help string, read func(engine.Stats) float64) stat {
		return stat{prometheus.NewDesc(name, help, nil, nil), prometheus.GaugeValue, read}
	}
	counter := func(name, help string, read func(engine.Stats) float64) stat {
		return stat{prometheus.NewDesc(name, help, nil, nil), prometheus.CounterValue, read}
	}
	return &statsCollector{engine: e, stats: []stat{
		gauge("requests_running", "Requests that are admitted.",
			func(s engine.Stats) float64 { return float64(s.Running) }),
		gauge("requests_waiting", "Requests in the queue.",
			func(s engine.Stats) float64 { return float64(s.Waiting) }),
		gauge("kv_pages_used", "KV pages held by live requests.",
			func(s engine.Stats) float64 { return float64(s.PagesUsed) }),
		gauge("kv_pages_cached", "KV pages that only the prefix cache holds.",
			func(s engine.Stats) float64 { return float64(s.PagesCached) }),
		gauge("kv_pages_capacity", "KV pages in the pool.",
			func(s engine.Stats) float64 { return float64(s.PagesCapacity) }),
		gauge("kv_usage_ratio", "Used KV pages as a fraction of the pool.",
			func(s engine.Stats) float64 { return float64(s.PagesUsed) / float64(s.PagesCapacity) }),
		counter("prefill_tokens_total", "Prompt tokens computed.",
			func(s engine.Stats) float64 { return float64(s.PrefillTokens) }),
		counter("cached_tokens_total", "Prompt tokens found in the prefix cache.",
			func(s engine.Stats) float64 { return float64(s.CachedTokens) }),
		counter("generated_tokens_total", "Tokens generated.",
			func(s engine.Stats) float64 { return float64(s.GeneratedTokens) }),
		counter("preemptions_total", "Times that a request gave up its pages, to be recomputed.",
			func(s engine.Stats) float64 { return float64(s.Preemptions) }),
	}}
}

func (c *statsCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, s := range c.stats {
		descs <- s.desc
	}
}

func (c *statsCollector) Collect(metrics chan<- prometheus.Metric) {
	now := c.engine.Stats()
	for _, s := range c.stats {
		metrics <- prometheus.MustNewConstMetric(s.desc, s.kind, s.read(now))
	}
}
