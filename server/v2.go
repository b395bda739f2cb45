package server

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
)

// The files v2*.go are the Open Inference Protocol (KServe V2), with the tensors of Triton's vLLM
// backend. Each transport builds a [v2Request] for [Server.infer], and writes what that sends.

const (
	// v2Version is the protocol's one version of the model, which Triton's clients need to be a number.
	v2Version = "1"
	// versionParameter has ours, in a reply.
	versionParameter = "version"
)

// V2Dialect answers the protocol over REST and gRPC.
type V2Dialect struct{ models *Models }

// NewV2 returns the dialect.
func NewV2(models *Models) V2Dialect { return V2Dialect{models} }

// Routes are the dialect's HTTP routes.
func (d V2Dialect) Routes() []route {
	infer := post("/v2/models/{model}/infer", "v2 infer", d.inferREST)
	infer.ReplyHeaders = []string{jsonLengthHeader}
	return []route{
		get("/v2", "v2 server", d.showV2Server),
		get("/v2/models", "v2 models", d.listV2Models),
		get("/v2/models/{model}", "v2 model", d.showV2Model),
		probe("/v2/models/{model}/ready", "v2 model ready", d.v2Readiness),
		infer,
		post("/v2/models/{model}/generate", "v2 generate", d.generateWhole),
		post("/v2/models/{model}/generate_stream", "v2 generate_stream", d.generateStream),
	}
}

// v2Target is the model that a caller asks for. Either part may be empty.
type v2Target struct{ name, version string }

// targetOf reads NAME or NAME/versions/VERSION from a path. A name may itself have slashes.
func (d V2Dialect) targetOf(r *http.Request) v2Target {
	path := r.PathValue(modelParameter)
	if name, version, found := strings.CutLast(path, "/versions/"); found && name != "" && !slices.Contains(d.models.Names(), path) {
		return v2Target{name, version}
	}
	return v2Target{name: path}
}

func (d V2Dialect) nameOf(t v2Target) string { return cmp.Or(t.name, d.models.Names()[0]) }

func (t v2Target) checkVersion() error {
	if t.version != "" && t.version != v2Version {
		return newError(codeModelNotFound, "there is no version %.40q; ask for %q, or leave it out", t.version, v2Version)
	}
	return nil
}

func (d V2Dialect) acceptV2(c *call, t v2Target) (*servedModel, error) {
	if err := t.checkVersion(); err != nil {
		return nil, err
	}
	return d.models.accept(c, t.name)
}

// modelReady needs no key, so unlike [Server.accept] it doesn't tell which names there are.
func (d V2Dialect) modelReady(t v2Target) (bool, error) {
	if !slices.Contains(d.models.Names(), d.nameOf(t)) {
		return false, newError(codeModelNotFound, "there is no model %.200q here; GET /v2/models lists the names", t.name)
	}
	return d.models.unready() == nil, t.checkVersion()
}

func (d V2Dialect) v2Readiness(w *exchange, r *http.Request) error {
	target := d.targetOf(r)
	ready, err := d.modelReady(target)
	if err != nil {
		return err
	}
	return w.writeProbe(ready, object[any]{{"name", target.name}, {"ready", ready}})
}

type serverMetadata struct {
	Name       string   `json:"name"`
	Version    string   `json:"version"`
	Extensions []string `json:"extensions"`
}

func (d V2Dialect) serverMetadata() serverMetadata {
	return serverMetadata{"penstock", d.models.Build(), []string{"binary_tensor_data", "generate", "parameters"}}
}

func (d V2Dialect) showV2Server(w *exchange, _ *http.Request) error {
	return w.writeJSON(http.StatusOK, d.serverMetadata())
}

func (d V2Dialect) listV2Models(w *exchange, _ *http.Request) error {
	return w.writeJSON(http.StatusOK, object[any]{{"models", d.models.Names()}})
}

type modelMetadata struct {
	Name       string            `json:"name"`
	Versions   []string          `json:"versions"`
	Platform   string            `json:"platform"`
	Inputs     []tensorSpec      `json:"inputs"`
	Outputs    []tensorSpec      `json:"outputs"`
	Properties map[string]string `json:"properties"`
}

func (d V2Dialect) modelMetadata(c *call, t v2Target) (modelMetadata, error) {
	m, err := d.acceptV2(c, t)
	if err != nil {
		return modelMetadata{}, err
	}
	described := modelMetadata{Name: d.nameOf(t), Versions: []string{v2Version}, Platform: "penstock", Inputs: v2Inputs, Properties: d.models.card(m, d.nameOf(t)).properties()}
	if m.classifies() {
		described.Inputs = v2Inputs[:1]
	}
	for _, output := range outputsOf(m) {
		described.Outputs = append(described.Outputs, output.tensorSpec)
	}
	return described, nil
}

func (d V2Dialect) showV2Model(w *exchange, r *http.Request) error {
	described, err := d.modelMetadata(w.Call, d.targetOf(r))
	if err != nil {
		return err
	}
	return w.writeJSON(http.StatusOK, described)
}
