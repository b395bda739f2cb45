// Package predict is the dialect of KServe's predict route, and of the gRPC service penstock.v1.Inference.
package predict

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/grpcserve"
	"github.com/penstock-llm/penstock/server/internal/httpserve"
	"github.com/penstock-llm/penstock/server/internal/serving"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// Dialect is the service penstock.v1.Inference, for gRPC callers and HTTP callers alike.
type Dialect struct {
	penstockv1.UnimplementedInferenceServer
	models *serving.Models
}

// New returns the dialect.
func New(models *serving.Models) Dialect { return Dialect{models: models} }

// Routes are the dialect's HTTP routes. The first two are those of proto/gateway.yaml.
func (d Dialect) Routes() []httpserve.Route {
	return []httpserve.Route{
		httpserve.Post("/v1/models/{model}:predict", "predict", d.serveHTTP),
		httpserve.Post("/models/{model}/predict", "predict", d.serveHTTP),
		httpserve.Post("/models/predict", "predict", d.serveHTTP),
		httpserve.Post("/v1/feedback", "feedback", d.serveFeedback),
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

// Answer answers a request, and streams it too if send is not nil.
func (d Dialect) Answer(ctx context.Context, message *penstockv1.PredictRequest, send func(*penstockv1.GenerateResponse) error) (*penstockv1.PredictResponse, error) {
	m, err := d.models.Accept(call.From(ctx), message.GetName())
	if err != nil {
		return nil, err
	}
	request, err := decode(message)
	if err != nil {
		return nil, err
	}
	if m, err = m.Choose(call.From(ctx), request); err != nil {
		return nil, err
	}
	request.Stream = new(send != nil)
	r := &reply{request: request, Reply: call.From(ctx).Reply, details: wire.IsTrue(cmp.Or(request.Details, m.Defaults.Details)), send: send}
	r.memory = &call.From(ctx).Reservation
	for _, instance := range message.GetInstances() {
		r.predictions = append(r.predictions, &penstockv1.Prediction{Shorthand: instance.GetShorthand()})
	}
	var sink serving.Sink
	if m.Classifies() {
		sink, err = newScoreSink(ctx, r, m, message)
	} else {
		sink, err = newTextSink(r, message)
	}
	if err != nil {
		return nil, err
	}
	return &penstockv1.PredictResponse{Predictions: r.predictions, Id: r.ID, Variant: r.Variant, Version: r.Version}, m.Run(ctx, request, sink)
}

// decode reads what a message means to any model.
func decode(message *penstockv1.PredictRequest) (*serving.Request, error) {
	switch count := len(message.GetInstances()); {
	case count == 0:
		return nil, wire.Invalid("instances", "must list at least one input")
	case count > wire.MaxInputs:
		return nil, wire.Invalid("instances", "%s", wire.TooMany(wire.MaxInputs))
	}
	if path, found := findUnknown(message.ProtoReflect()); found {
		return nil, wire.Invalid(cmp.Or(strings.TrimPrefix(path, "."), "message"), "has a field that this version of the server does not know")
	}
	request := &serving.Request{Values: *params.FromProto(message.GetParameters()), CutToDefault: true}
	for i, instance := range message.GetInstances() {
		in, err := inputOf(instance, instanceField(i))
		if err != nil {
			return nil, err
		}
		request.Inputs = append(request.Inputs, in)
	}
	return request, nil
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

// reply is what the sinks of a generator and of a classifier have in common.
type reply struct {
	call.Reply
	request     *serving.Request
	details     bool
	send        func(*penstockv1.GenerateResponse) error // nil unless streaming
	predictions []*penstockv1.Prediction
	memory      *call.Reservation
}

// Begin notes in each prediction what the model reads.
func (r *reply) Begin(prompts []serving.Prompt) {
	for i, p := range prompts {
		prediction := r.predictions[i]
		prediction.TruncatedTokens, prediction.PartlyRead = int32(p.Truncated), serving.IfTrue(p.Partial)
		if r.details && len(p.Candidates) == 0 {
			prediction.ModelInput = new(p.Text)
		}
		for _, input := range p.Candidates {
			candidate := &penstockv1.Candidate{PartlyRead: serving.IfTrue(input.Partial)}
			if r.details {
				candidate.RewardInput = new(input.Text)
			}
			prediction.Candidates = append(prediction.Candidates, candidate)
		}
	}
}

// stream sends one instance's new text, and its prediction if that is finished.
func (r *reply) stream(index int, text string, finished *penstockv1.Prediction) error {
	return call.Cancelled(r.send(&penstockv1.GenerateResponse{
		Index: int32(index), Text: text, Prediction: finished, Id: r.ID, Variant: r.Variant, Version: r.Version,
	}))
}

func instanceField(index int) string { return fmt.Sprintf("instances[%d]", index) }

// inputOf checks the form of the instance that came in the named field.
func inputOf(instance *penstockv1.Instance, field string) (in serving.Input, err error) {
	forms := 0
	for _, given := range []bool{instance.Text != nil, len(instance.GetInputIds()) > 0, serving.IsConversation(instance)} {
		if given {
			forms++
		}
	}
	in = serving.Input{Field: field, Text: instance.Text, IDs: instance.GetInputIds(), Candidates: instance.GetCandidates(), TextPair: instance.TextPair}
	switch {
	case forms != 1:
		err = wire.Invalid(field, "must have either text, or at least one of input_ids, or a conversation, and only one of them")
	case in.TextPair != nil && (in.Text == nil || len(in.Candidates) > 0):
		err = wire.Invalid(field+".text_pair", "needs text, which is the first of the pair, and no candidates")
	case serving.IsConversation(instance):
		in.Conversation, err = serving.ConversationOf(instance, field+".")
	case in.Text == nil:
		in.Field += ".input_ids"
	case !instance.GetShorthand() && len(in.Candidates) == 0 && in.TextPair == nil: // otherwise there is no member that is alone at fault
		in.Field += ".text"
	}
	return in, err
}

func formatterOf(f *penstockv1.Formatter) submission.Formatter {
	return submission.Formatter{
		MemoryTemplate: (*submission.Template)(f.MemoryTemplate), PromptTemplate: (*submission.Template)(f.PromptTemplate),
		BotTemplate: (*submission.Template)(f.BotTemplate), UserTemplate: (*submission.Template)(f.UserTemplate),
		ResponseTemplate: (*submission.Template)(f.ResponseTemplate), TruncateByMessage: f.TruncateByMessage,
		SystemTemplate: (*submission.Template)(f.SystemTemplate), KeepPrompt: f.KeepPrompt, TruncationStep: f.TruncationStep,
	}
}
