// Package oip is the dialect of the Open Inference Protocol (KServe V2), with the tensors of Triton's
// vLLM backend. REST and gRPC each build one request type for the same inference, and write what that sends.
package oip

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

const (
	// v2Version is the protocol's one version of the model, which Triton's clients need to be a number.
	v2Version = "1"
	// versionParameter has ours, in a reply.
	versionParameter = "version"
)

// Dialect answers the protocol over REST and gRPC.
type Dialect struct{ models *serving.Models }

// New returns the dialect.
func New(models *serving.Models) Dialect { return Dialect{models} }

// Routes are the dialect's HTTP routes.
func (d Dialect) Routes() []httpserve.Route {
	infer := httpserve.Post("/v2/models/{model}/infer", "v2 infer", d.inferREST)
	infer.ReplyHeaders = []string{jsonLengthHeader}
	return []httpserve.Route{
		httpserve.Get("/v2", "v2 server", d.showV2Server),
		httpserve.Get("/v2/models", "v2 models", d.listV2Models),
		httpserve.Get("/v2/models/{model}", "v2 model", d.showV2Model),
		httpserve.Probe("/v2/models/{model}/ready", "v2 model ready", d.v2Readiness),
		infer,
		httpserve.Post("/v2/models/{model}/generate", "v2 generate", d.generateWhole),
		httpserve.Post("/v2/models/{model}/generate_stream", "v2 generate_stream", d.generateStream),
	}
}

// v2Target is the model that a caller asks for. Either part may be empty.
type v2Target struct{ name, version string }

// targetOf reads NAME or NAME/versions/VERSION from a path. A name may itself have slashes.
func (d Dialect) targetOf(r *http.Request) v2Target {
	path := r.PathValue(httpserve.ModelParameter)
	if name, version, found := strings.CutLast(path, "/versions/"); found && name != "" && !slices.Contains(d.models.Names(), path) {
		return v2Target{name, version}
	}
	return v2Target{name: path}
}

func (d Dialect) nameOf(t v2Target) string { return cmp.Or(t.name, d.models.Names()[0]) }

func (t v2Target) checkVersion() error {
	if t.version != "" && t.version != v2Version {
		return call.Errorf(call.CodeModelNotFound, "there is no version %.40q; ask for %q, or leave it out", t.version, v2Version)
	}
	return nil
}

func (d Dialect) acceptV2(c *call.Call, t v2Target) (*serving.Model, error) {
	if err := t.checkVersion(); err != nil {
		return nil, err
	}
	return d.models.Accept(c, t.name)
}

// modelReady needs no key, so unlike [Server.accept] it doesn't tell which names there are.
func (d Dialect) modelReady(t v2Target) (bool, error) {
	if !slices.Contains(d.models.Names(), d.nameOf(t)) {
		return false, call.Errorf(call.CodeModelNotFound, "there is no model %.200q here; GET /v2/models lists the names", t.name)
	}
	return d.models.Unready() == nil, t.checkVersion()
}

func (d Dialect) v2Readiness(w *httpserve.Exchange, r *http.Request) error {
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

func (d Dialect) showV2Server(w *httpserve.Exchange, _ *http.Request) error {
	return w.WriteJSON(http.StatusOK, d.serverMetadata())
}

func (d Dialect) listV2Models(w *httpserve.Exchange, _ *http.Request) error {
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

func (d Dialect) modelMetadata(c *call.Call, t v2Target) (modelMetadata, error) {
	m, err := d.acceptV2(c, t)
	if err != nil {
		return modelMetadata{}, err
	}
	described := modelMetadata{Name: d.nameOf(t), Versions: []string{v2Version}, Platform: "penstock", Inputs: v2Inputs, Properties: d.models.Card(m, d.nameOf(t)).Properties()}
	if m.Classifies() {
		described.Inputs = v2Inputs[:1]
	}
	for _, output := range outputsOf(m) {
		described.Outputs = append(described.Outputs, output.tensorSpec)
	}
	return described, nil
}

func (d Dialect) showV2Model(w *httpserve.Exchange, r *http.Request) error {
	described, err := d.modelMetadata(w.Call, d.targetOf(r))
	if err != nil {
		return err
	}
	return w.WriteJSON(http.StatusOK, described)
}
