package server

import (
	"net/http"

	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/openapi"
	"github.com/penstock-llm/penstock/server/internal/playground"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// statusRoutes belong to no one dialect. The probes' bodies are those that KServe's client parses.
type statusRoutes struct {
	models  *serving.Models
	metrics registries
}

func (d statusRoutes) routes() []httpserve.Route {
	return append(playground.Routes(),
		httpserve.Probe("/", "root", d.root),
		httpserve.Probe("/health", "health", d.readiness),
		httpserve.Probe("/v2/health/live", "live", d.liveness),
		httpserve.Probe("/v2/health/ready", "ready", d.readiness),
		httpserve.Probe("/metrics", "metrics", d.metrics.serve),
		httpserve.Probe("/openapi.json", "openapi", showDocument),
		httpserve.Get("/v1/models", "models", d.listModels),
		httpserve.Get("/v1/models/{model}", "model", d.showModel),
		httpserve.Get("/openai/v1/models", "models", d.listModels),
		httpserve.Get("/openai/v1/models/{model}", "model", d.showModel),
	)
}

func (d statusRoutes) root(w *httpserve.Exchange, _ *http.Request) error {
	if d.models.Err() != nil {
		return w.WriteProbe(false, wire.Object[any]{{"status", "failed"}})
	}
	return w.WriteProbe(true, wire.Object[any]{{"status", "alive"}})
}

func (d statusRoutes) liveness(w *httpserve.Exchange, _ *http.Request) error {
	alive := d.models.Err() == nil
	return w.WriteProbe(alive, wire.Object[any]{{"live", alive}})
}

func (d statusRoutes) readiness(w *httpserve.Exchange, _ *http.Request) error {
	ready := d.models.Ready()
	return w.WriteProbe(ready, wire.Object[any]{{"ready", ready}})
}

// listModels fails until the model is ready, because load generators poll it to know when to start.
func (d statusRoutes) listModels(w *httpserve.Exchange, _ *http.Request) error {
	m, err := d.models.Accept(w.Call, "")
	if err != nil {
		return err
	}
	cards := make([]serving.Card, len(d.models.Names()))
	for i, name := range d.models.Names() {
		cards[i] = d.models.Card(m, name)
	}
	return w.WriteJSON(http.StatusOK, wire.Object[any]{{"models", d.models.Names()}, {"object", "list"}, {"data", cards}})
}

func (d statusRoutes) showModel(w *httpserve.Exchange, r *http.Request) error {
	name := r.PathValue(httpserve.ModelParameter)
	m, err := d.models.Accept(w.Call, name)
	if err != nil {
		return err
	}
	return w.WriteJSON(http.StatusOK, d.models.Card(m, name))
}

// showDocument charges nothing to the call, which needs no key and shares the bytes.
func showDocument(w *httpserve.Exchange, _ *http.Request) error {
	document, err := openapi.JSON()
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", httpserve.JSONType)
	_, err = w.Write(document)
	return call.Cancelled(err)
}
