package server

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
)

// PredictDialect is the service penstock.v1.Inference, for gRPC callers and the gateway alike.
type PredictDialect struct {
	penstockv1.UnimplementedInferenceServer
	models *Models
}

// NewPredict returns the dialect.
func NewPredict(models *Models) PredictDialect { return PredictDialect{models: models} }

// Routes are the dialect's HTTP routes.
func (d PredictDialect) Routes() []route {
	gateway := d.newGateway()
	return []route{
		post("/v1/models/{model}:predict", "predict", gateway),
		post("/models/{model}/predict", "predict", gateway),
		post("/models/predict", "predict", gateway),
	}
}

// Services are the dialect's gRPC services.
func (d PredictDialect) Services() []Service {
	return []Service{{Description: &penstockv1.Inference_ServiceDesc, Implementation: d, InHealth: true}}
}

// Predict answers with whole predictions.
func (d PredictDialect) Predict(ctx context.Context, request *penstockv1.PredictRequest) (*penstockv1.PredictResponse, error) {
	return d.Answer(ctx, request, nil)
}

// Generate streams the predictions' text as it comes.
func (d PredictDialect) Generate(request *penstockv1.PredictRequest, stream grpc.ServerStreamingServer[penstockv1.GenerateResponse]) error {
	_, err := d.Answer(stream.Context(), request, stream.Send)
	return err
}

// predictCall is what generating and scoring have in common.
type predictCall struct {
	instances
	reader      *reader
	settings    engine.Request // of every instance
	details     bool
	send        func(*penstockv1.GenerateResponse) error // nil unless streaming
	predictions []*penstockv1.Prediction
}

// predictor is an [adapter] that also builds its requests.
type predictor interface {
	adapter
	request(index int, in input) (engine.Request, error)
}

// Answer answers a request, and streams it too if send is not nil.
func (d PredictDialect) Answer(ctx context.Context, request *penstockv1.PredictRequest, send func(*penstockv1.GenerateResponse) error) (*penstockv1.PredictResponse, error) {
	m, err := d.models.accept(callFrom(ctx), request.GetName())
	if err != nil {
		return nil, err
	}
	c, err := newPredictCall(m, request, send)
	if err != nil {
		return nil, err
	}
	newPredictor := newTextPredictor
	if m.classifies() {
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
		if len(r.Prompt) > m.info.Context {
			return nil, respell(m.Engine.Check(requests...), p, len(c.instances) > 1)
		}
	}
	return &penstockv1.PredictResponse{Predictions: c.predictions, Version: m.version}, d.models.generate(ctx, m, requests, p)
}

// newPredictCall checks what the engine never sees.
func newPredictCall(m *servedModel, request *penstockv1.PredictRequest, send func(*penstockv1.GenerateResponse) error) (*predictCall, error) {
	list, parameters := request.GetInstances(), cmp.Or(request.GetParameters(), &penstockv1.Parameters{})
	switch {
	case len(list) == 0:
		return nil, invalid("instances", "must list at least one input")
	case len(list) > maxInputs:
		return nil, invalid("instances", "%s", tooMany(maxInputs))
	}
	if path, found := findUnknown(request.ProtoReflect()); found {
		return nil, invalid(cmp.Or(strings.TrimPrefix(path, "."), "message"), "has a field that this version of the server does not know")
	}
	own := params.FromProto(parameters)
	if m.classifies() { // it ignores the rest
		own = params.Generation{MaxInputTokens: own.MaxInputTokens, Details: own.Details, CacheSalt: own.CacheSalt}
	}
	if fault, ok := errors.AsType[*params.Error](own.Check()); ok {
		return nil, invalid("parameters."+fault.Field, "%s", fault.Message)
	}
	g := own.Over(m.defaults)
	reader, err := m.newReader(g.MaxInputTokens, "parameters.max_input_tokens")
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
func (c *predictCall) read(index int, in input) (prompt []int64, err error) {
	read, err := c.reader.read(in, c.spell(engine.FieldPrompt, index))
	c.predictions[index].TruncatedTokens = int32(read.Truncated)
	if c.details {
		c.predictions[index].ModelInput = &read.Text
	}
	return engine.IDs(read.IDs), err
}
