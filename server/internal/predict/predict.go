// Package predict is the dialect of KServe's predict route, and of the gRPC service penstock.v1.Inference.
package predict

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/params"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/grpcserve"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// Dialect is the service penstock.v1.Inference, for gRPC callers and the gateway alike.
type Dialect struct {
	penstockv1.UnimplementedInferenceServer
	models *serving.Models
}

// New returns the dialect.
func New(models *serving.Models) Dialect { return Dialect{models: models} }

// Routes are the dialect's HTTP routes.
func (d Dialect) Routes() []httpserve.Route {
	gateway := d.newGateway()
	return []httpserve.Route{
		httpserve.Post("/v1/models/{model}:predict", "predict", gateway),
		httpserve.Post("/models/{model}/predict", "predict", gateway),
		httpserve.Post("/models/predict", "predict", gateway),
	}
}

// Services are the dialect's gRPC services.
func (d Dialect) Services() []grpcserve.Service {
	return []grpcserve.Service{{Description: &penstockv1.Inference_ServiceDesc, Implementation: d, InHealth: true}}
}

// Predict answers with whole predictions.
func (d Dialect) Predict(ctx context.Context, request *penstockv1.PredictRequest) (*penstockv1.PredictResponse, error) {
	return d.Answer(ctx, request, nil)
}

// Generate streams the predictions' text as it comes.
func (d Dialect) Generate(request *penstockv1.PredictRequest, stream grpc.ServerStreamingServer[penstockv1.GenerateResponse]) error {
	_, err := d.Answer(stream.Context(), request, stream.Send)
	return err
}

// predictCall is what generating and scoring have in common.
type predictCall struct {
	instances
	reader      *serving.Reader
	settings    engine.Request // of every instance
	details     bool
	send        func(*penstockv1.GenerateResponse) error // nil unless streaming
	predictions []*penstockv1.Prediction
}

// predictor is an [adapter] that also builds its requests.
type predictor interface {
	serving.Sink
	request(index int, in serving.Input) (engine.Request, error)
}

// Answer answers a request, and streams it too if send is not nil.
func (d Dialect) Answer(ctx context.Context, request *penstockv1.PredictRequest, send func(*penstockv1.GenerateResponse) error) (*penstockv1.PredictResponse, error) {
	m, err := d.models.Accept(call.From(ctx), request.GetName())
	if err != nil {
		return nil, err
	}
	c, err := newPredictCall(m, request, send)
	if err != nil {
		return nil, err
	}
	newPredictor := newTextPredictor
	if m.Classifies() {
		newPredictor = newScorePredictor
	}
	p, err := newPredictor(c, request)
	if err != nil {
		return nil, err
	}

	var requests []engine.Request
	for i := range c.instances {
		in, err := c.input(i)
		if err != nil {
			return nil, err
		}
		r, err := p.request(i, in)
		if err != nil {
			return nil, err
		}
		requests = append(requests, r)
		// Templates can multiply a body's size, so nothing is read after an input that can't fit.
		if len(r.Prompt) > m.Info.Context {
			return nil, serving.Respell(m.Engine.Check(requests...), p, len(c.instances) > 1)
		}
	}
	return &penstockv1.PredictResponse{Predictions: c.predictions, Version: m.Version}, d.models.Generate(ctx, m, requests, p)
}

// newPredictCall checks what the engine never sees.
func newPredictCall(m *serving.Model, request *penstockv1.PredictRequest, send func(*penstockv1.GenerateResponse) error) (*predictCall, error) {
	list, parameters := request.GetInstances(), cmp.Or(request.GetParameters(), &penstockv1.Parameters{})
	switch {
	case len(list) == 0:
		return nil, wire.Invalid("instances", "must list at least one input")
	case len(list) > wire.MaxInputs:
		return nil, wire.Invalid("instances", "%s", wire.TooMany(wire.MaxInputs))
	}
	if path, found := findUnknown(request.ProtoReflect()); found {
		return nil, wire.Invalid(cmp.Or(strings.TrimPrefix(path, "."), "message"), "has a field that this version of the server does not know")
	}
	own := params.FromProto(parameters)
	if m.Classifies() { // it ignores the rest
		own = params.Generation{MaxInputTokens: own.MaxInputTokens, Details: own.Details, CacheSalt: own.CacheSalt}
	}
	if fault, ok := errors.AsType[*params.Error](own.Check()); ok {
		return nil, wire.Invalid("parameters."+fault.Field, "%s", fault.Message)
	}
	g := own.Over(m.Defaults)
	reader, err := m.NewReader(g.MaxInputTokens, "parameters.max_input_tokens")
	c := &predictCall{instances: list, reader: reader, settings: engine.NewRequest(g), details: params.Or(g.Details, false), send: send}
	c.settings.Stream = send != nil
	for _, instance := range list {
		c.predictions = append(c.predictions, &penstockv1.Prediction{Shorthand: instance.GetShorthand()})
	}
	return c, err
}

// findUnknown looks, at any depth, for a field from a newer version of the protocol. The path is
// that of the message which has it.
func findUnknown(message protoreflect.Message) (path string, found bool) {
	if len(message.GetUnknown()) > 0 {
		return "", true
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.Message() == nil:
		case field.IsList():
			for i := 0; i < value.List().Len() && !found; i++ {
				if path, found = findUnknown(value.List().Get(i).Message()); found {
					path = fmt.Sprintf(".%s[%d]%s", field.Name(), i, path)
				}
			}
		default:
			if path, found = findUnknown(value.Message()); found {
				path = fmt.Sprintf(".%s%s", field.Name(), path)
			}
		}
		return !found
	})
	return path, found
}

// read gives an instance's prompt, and notes it in the prediction.
func (c *predictCall) read(index int, in serving.Input) (prompt []int64, err error) {
	read, err := c.reader.Read(in, c.FieldName(engine.FieldPrompt, index))
	c.predictions[index].TruncatedTokens = int32(read.Truncated)
	if c.details {
		c.predictions[index].ModelInput = &read.Text
	}
	return engine.IDs(read.IDs), err
}
