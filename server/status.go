package server

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// statusRoutes belong to no one dialect. The probes' bodies are those that KServe's client parses.
type statusRoutes struct {
	models  *Models
	metrics prometheus.Gatherer
}

func (d statusRoutes) routes() []route {
	metrics := promhttp.HandlerFor(d.metrics, promhttp.HandlerOpts{DisableCompression: true})
	return []route{
		probe("/", "root", d.root),
		probe("/health", "health", d.readiness),
		probe("/v2/health/live", "live", d.liveness),
		probe("/v2/health/ready", "ready", d.readiness),
		probe("/metrics", "metrics", func(w *exchange, r *http.Request) error {
			metrics.ServeHTTP(w, r)
			return nil
		}),
		get("/v1/models", "models", d.listModels),
		get("/v1/models/{model}", "model", d.showModel),
		get("/openai/v1/models", "models", d.listModels),
		get("/openai/v1/models/{model}", "model", d.showModel),
	}
}

func (d statusRoutes) root(w *exchange, _ *http.Request) error {
	if !d.models.alive() {
		return w.writeProbe(false, object[any]{{"status", "failed"}})
	}
	return w.writeProbe(true, object[any]{{"status", "alive"}})
}

func (d statusRoutes) liveness(w *exchange, _ *http.Request) error {
	alive := d.models.alive()
	return w.writeProbe(alive, object[any]{{"live", alive}})
}

func (d statusRoutes) readiness(w *exchange, _ *http.Request) error {
	ready := d.models.unready() == nil
	return w.writeProbe(ready, object[any]{{"ready", ready}})
}

// listModels fails until the model is ready, because load generators poll it to know when to start.
func (d statusRoutes) listModels(w *exchange, r *http.Request) error {
	m, err := d.models.accept(w.Call, "")
	if err != nil {
		return err
	}
	cards := make([]modelCard, len(d.models.Names()))
	for i, name := range d.models.Names() {
		cards[i] = d.models.card(m, name)
	}
	return w.writeJSON(http.StatusOK, object[any]{{"models", d.models.Names()}, {"object", "list"}, {"data", cards}})
}

func (d statusRoutes) showModel(w *exchange, r *http.Request) error {
	name := r.PathValue(modelParameter)
	m, err := d.models.accept(w.Call, name)
	if err != nil {
		return err
	}
	return w.writeJSON(http.StatusOK, d.models.card(m, name))
}
