package oip

import (
	"net/http"
	"slices"

	"github.com/penstock-llm/penstock/proto/inference"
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

const serverName = "penstock"

var extensions = []string{"binary_tensor_data", "generate", "parameters"}

func (d Dialect) showServer(w *httpserve.Exchange, _ *http.Request) error {
	return w.WriteJSON(http.StatusOK, wire.Object[any]{{"name", serverName}, {"version", d.models.Build()}, {"extensions", extensions}})
}

func (d Dialect) listModels(w *httpserve.Exchange, _ *http.Request) error {
	return w.WriteJSON(http.StatusOK, wire.Object[any]{{"models", d.models.Names()}})
}

// modelMetadata serves REST too: the generated struct's JSON is the protocol's.
func (d Dialect) modelMetadata(c *call.Call, t target) (*inference.ModelMetadataResponse, error) {
	m, err := d.accept(c, t)
	if err != nil {
		return nil, err
	}
	name, inputs := d.nameOf(t), modelInputs
	if m.Classifies() {
		inputs = inputs[:1]
	}
	described := &inference.ModelMetadataResponse{Name: name, Versions: []string{modelVersion}, Platform: serverName, Properties: d.models.Card(m, name).Properties()}
	for _, input := range inputs {
		described.Inputs = append(described.Inputs, input.metadata())
	}
	for _, output := range outputsOf(m, &serving.Request{}) {
		described.Outputs = append(described.Outputs, output.metadata())
	}
	return described, nil
}

func (s tensorSpec) metadata() *inference.ModelMetadataResponse_TensorMetadata {
	return &inference.ModelMetadataResponse_TensorMetadata{Name: s.Name, Datatype: s.Datatype, Shape: s.Shape}
}

func (d Dialect) showModel(w *httpserve.Exchange, r *http.Request) error {
	described, err := d.modelMetadata(w.Call, d.targetOf(r))
	if err != nil {
		return err
	}
	return w.WriteJSON(http.StatusOK, described)
}
