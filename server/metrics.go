package server

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/penstock-llm/penstock/internal/base/logqueue"
	"github.com/penstock-llm/penstock/internal/keys"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
)

// registries are a server's own, so that a process can hold several servers.
type registries struct{ public, byCaller *prometheus.Registry }

func newRegistries(ring *keys.Ring, log *logqueue.Queue) registries {
	r := registries{prometheus.NewRegistry(), prometheus.NewRegistry()}
	prefixed(r.public).MustRegister(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "log_lines_dropped_total", Help: "Lines that the log did not take.",
	}, func() float64 { return float64(log.Dropped()) }))
	if ring != nil {
		prefixed(r.byCaller).MustRegister(call.UsageCollector(ring))
	}
	return r
}

func prefixed(registry *prometheus.Registry) prometheus.Registerer {
	return prometheus.WrapRegistererWithPrefix("penstock_", registry)
}

// serve adds the metrics by caller only for an admin key.
func (r registries) serve(w *httpserve.Exchange, request *http.Request) error {
	var shown prometheus.Gatherer = r.public
	if key := w.Call.Key; key != nil && key.Admin {
		shown = prometheus.Gatherers{r.public, r.byCaller}
	}
	promhttp.HandlerFor(shown, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(w, request)
	return nil
}
