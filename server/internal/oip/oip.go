// Package oip is the dialect of the Open Inference Protocol (KServe V2), with the tensors of Triton's
// vLLM backend. REST and gRPC each read an [inferRequest] for [Dialect.infer], and encode the replies that it sends.
package oip

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
)

const (
	// modelVersion is the protocol's one version of the model, which Triton's clients need to be a number.
	modelVersion = "1"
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
