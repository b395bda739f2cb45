package oip

import (
	"net/http"
	"slices"

	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// modelReady needs no key, so unlike [serving.Models.Accept] it doesn't tell which names there are.
func (d Dialect) modelReady(t target) (bool, error) {
	if !slices.Contains(d.models.Names(), d.nameOf(t)) {
		return false, call.Errorf(call.CodeModelNotFound, "there is no model %.200q here; GET /v2/models lists the names", t.name)
	}
	return d.models.Unready() == nil, t.checkVersion()
}

func (d Dialect) showModelReady(w *httpserve.Exchange, r *http.Request) error {
	target := d.targetOf(r)
	ready, err := d.modelReady(target)
	if err != nil {
		return err
	}
	return w.WriteProbe(ready, wire.Object[any]{{"name", target.name}, {"ready", ready}})
}

type serverMetadata struct {
	Name       string   `json:"name"`
	Version    string   `json:"version"`
	Extensions []string `json:"extensions"`
}

func (d Dialect) serverMetadata() serverMetadata {
	return serverMetadata{"penstock", d.models.Build(), []string{"binary_tensor_data", "generate", "parameters"}}
}

func (d Dialect) showServer(w *httpserve.Exchange, _ *http.Request) error {
	return w.WriteJSON(http.StatusOK, d.serverMetadata())
}

func (d Dialect) listModels(w *httpserve.Exchange, _ *http.Request) error {
	return w.WriteJSON(http.StatusOK, wire.Object[any]{{"models", d.models.Names()}})
}

type modelMetadata struct {
	Name       string            `json:"name"`
	Versions   []string          `json:"versions"`
	Platform   string            `json:"platform"`
	Inputs     []tensorSpec      `json:"inputs"`
	Outputs    []tensorSpec      `json:"outputs"`
	Properties map[string]string `json:"properties"`
}

func (d Dialect) modelMetadata(c *call.Call, t target) (modelMetadata, error) {
	m, err := d.accept(c, t)
	if err != nil {
		return modelMetadata{}, err
	}
	described := modelMetadata{Name: d.nameOf(t), Versions: []string{modelVersion}, Platform: "penstock", Inputs: modelInputs, Properties: d.models.Card(m, d.nameOf(t)).Properties()}
	if m.Classifies() {
		described.Inputs = modelInputs[:1]
	}
	for _, output := range outputsOf(m, &serving.Request{}) {
		described.Outputs = append(described.Outputs, output.tensorSpec)
	}
	return described, nil
}

func (d Dialect) showModel(w *httpserve.Exchange, r *http.Request) error {
	described, err := d.modelMetadata(w.Call, d.targetOf(r))
	if err != nil {
		return err
	}
	return w.WriteJSON(http.StatusOK, described)
}
