// Package oip is the dialect of the Open Inference Protocol (KServe V2), with the tensors of Triton's
// vLLM backend. REST and gRPC each read an [inferRequest] for [Dialect.infer], and encode the replies that it sends.
package oip

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/proto/inference"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// modelVersion is the protocol's one version of the model, which Triton's clients need to be a number.
const modelVersion = "1"

// Dialect answers the protocol over REST and gRPC.
type Dialect struct{ models *serving.Models }

// New returns the dialect.
func New(models *serving.Models) Dialect { return Dialect{models} }

// Routes are the dialect's HTTP routes.
func (d Dialect) Routes() []httpserve.Route {
	infer := httpserve.Post("/v2/models/{model}/infer", "v2 infer", d.inferREST)
	infer.ReplyHeaders = []string{jsonLengthHeader}
	return []httpserve.Route{
		httpserve.Get("/v2", "v2 server", d.showServer),
		httpserve.Get("/v2/models", "v2 models", d.listModels),
		httpserve.Get("/v2/models/{model}", "v2 model", d.showModel),
		httpserve.Probe("/v2/models/{model}/ready", "v2 model ready", d.showModelReady),
		infer,
		httpserve.Post("/v2/models/{model}/generate", "v2 generate", d.generateWhole),
		httpserve.Post("/v2/models/{model}/generate_stream", "v2 generate_stream", d.generateStream),
	}
}

// target is the model that a caller asks for. Either part may be empty.
type target struct{ name, version string }

// targetOf reads NAME or NAME/versions/VERSION from a path. A name may itself have slashes.
func (d Dialect) targetOf(r *http.Request) target {
	path := r.PathValue(httpserve.ModelParameter)
	if name, version, found := strings.CutLast(path, "/versions/"); found && name != "" && !slices.Contains(d.models.Names(), path) {
		return target{name, version}
	}
	return target{name: path}
}

func (d Dialect) nameOf(t target) string { return cmp.Or(t.name, d.models.Names()[0]) }

func (t target) checkVersion() error {
	if t.version != "" && t.version != modelVersion {
		return call.Errorf(call.CodeModelNotFound, "there is no version %.40q; ask for %q, or leave it out", t.version, modelVersion)
	}
	return nil
}

func (d Dialect) accept(c *call.Call, t target) (*serving.Model, error) {
	if err := t.checkVersion(); err != nil {
		return nil, err
	}
	return d.models.Accept(c, t.name)
}

// modelReady needs no key, so unlike [serving.Models.Accept] it doesn't tell which names there are.
func (d Dialect) modelReady(t target) (bool, error) {
	if !slices.Contains(d.models.Names(), d.nameOf(t)) {
		return false, call.Errorf(call.CodeModelNotFound, "there is no model %.200q here; GET /v2/models lists the names", t.name)
	}
	return d.models.Ready(), t.checkVersion()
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
	name := d.nameOf(t)
	described := &inference.ModelMetadataResponse{Name: name, Versions: []string{modelVersion}, Platform: serverName, Properties: d.models.Card(m, name).Properties()}
	for _, input := range inputsOf(m) {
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
