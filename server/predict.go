package server

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/penstock-llm/penstock/internal/engine"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// inferenceService is penstock.v1.Inference, for gRPC callers and the gateway alike.
type inferenceService struct {
	penstockv1.UnimplementedInferenceServer
	server *Server
}

func (s *inferenceService) Predict(ctx context.Context, request *penstockv1.PredictRequest) (*penstockv1.PredictResponse, error) {
	predictions, err := s.predict(ctx, request, nil)
	if err != nil {
		return nil, err
	}
	return &penstockv1.PredictResponse{Predictions: predictions}, nil
}

func (s *inferenceService) Generate(request *penstockv1.PredictRequest, stream grpc.ServerStreamingServer[penstockv1.GenerateResponse]) error {
	_, err := s.predict(stream.Context(), request, stream.Send)
	return err
}

// predict answers a request, and streams it too if send is not nil.
func (s *inferenceService) predict(ctx context.Context, request *penstockv1.PredictRequest, send func(*penstockv1.GenerateResponse) error) ([]*penstockv1.Prediction, error) {
	m, err := s.server.accept(callFrom(ctx), request.GetName())
	if err != nil {
		return nil, err
	}
	parameters := request.GetParameters()
	if parameters == nil {
		parameters = &penstockv1.Parameters{}
	}
	// The gateway has measured its request already, as JSON.
	if _, overGRPC := grpc.Method(ctx); overGRPC && proto.Size(request) > maxRequestBytes {
		return nil, errTooLarge()
	}
	if err := checkPredict(request.GetInstances(), parameters); err != nil {
		return nil, err
	}

	count := len(request.GetInstances())
	p := &predictor{
		instances: request.GetInstances(), details: parameters.GetDetails(), send: send,
		predictions: make([]*penstockv1.Prediction, count), texts: make([]strings.Builder, count),
	}
	requests := make([]engine.Request, count)
	for i, instance := range p.instances {
		in, err := m.read(textOrIDs{instance.Text, instance.GetInputIds()}, p.spell(engine.FieldPrompt, i), true)
		if err != nil {
			return nil, err
		}
		if parameters.MaxInputTokens != nil {
			in.truncate(parameters.GetMaxInputTokens())
		}
		requests[i] = predictRequest(in.tokens, parameters, send != nil)
		p.predictions[i] = &penstockv1.Prediction{TruncatedTokens: int32(in.cut), Shorthand: instance.GetShorthand()}
		if p.details {
			p.predictions[i].ModelInput = new(in.text())
		}
	}
	return p.predictions, s.server.generate(ctx, m, requests, p)
}

// checkPredict checks what the engine never sees.
func checkPredict(instances []*penstockv1.Instance, parameters *penstockv1.Parameters) error {
	switch {
	case len(instances) == 0:
		return invalid("instances", "must list at least one input")
	case len(instances) > maxInputs:
		return invalid("instances", "%s", tooMany(maxInputs))
	case parameters.MaxInputTokens != nil && parameters.GetMaxInputTokens() < 1:
		return invalid("parameters.max_input_tokens", "must be at least 1, not %d; leave it out to cut nothing", parameters.GetMaxInputTokens())
	case len(parameters.ProtoReflect().GetUnknown()) > 0:
		return invalid("parameters", "has a field that this version of the server does not know")
	}
	for i, instance := range instances {
		if hasText, hasIDs := instance.Text != nil, len(instance.GetInputIds()) > 0; hasText == hasIDs {
			return invalid(fmt.Sprintf("instances[%d]", i), "must have either text or at least one of input_ids, and not both")
		}
	}
	return nil
}

func predictRequest(prompt []int32, p *penstockv1.Parameters, stream bool) engine.Request {
	return engine.Request{
		Prompt:            engine.IDs(prompt),
		BestOf:            p.BestOf,
		MaxTokens:         p.MaxOutputTokens,
		MinTokens:         p.GetMinOutputTokens(),
		IgnoreEOS:         p.GetIgnoreEos(),
		Stop:              p.GetStoppingWords(),
		Seed:              p.Seed,
		RepetitionPenalty: p.RepetitionPenalty,
		FrequencyPenalty:  p.GetFrequencyPenalty(),
		PresencePenalty:   p.GetPresencePenalty(),
		Temperature:       p.Temperature,
		TopK:              p.GetTopK(),
		TopP:              p.TopP,
		MinP:              p.GetMinP(),
		Stream:            stream,
	}
}

// predictor is the [adapter] that builds predictions.
type predictor struct {
	instances   []*penstockv1.Instance
	details     bool
	send        func(*penstockv1.GenerateResponse) error // nil unless streaming
	predictions []*penstockv1.Prediction
	texts       []strings.Builder
}

func (p *predictor) spell(field engine.Field, index int) string {
	switch instance := p.instances[index]; {
	case field != engine.FieldPrompt:
		return "parameters." + string(field)
	case instance.GetShorthand():
		return fmt.Sprintf("instances[%d]", index)
	case instance.Text != nil:
		return fmt.Sprintf("instances[%d].text", index)
	default:
		return fmt.Sprintf("instances[%d].input_ids", index)
	}
}

func (p *predictor) deliver(index int, events []engine.Event) error {
	prediction, text := p.predictions[index], &p.texts[index]
	sent := text.Len()
	var finished *penstockv1.Prediction
	for _, event := range events {
		switch d := event.Delta; {
		case event.Summary != nil:
			p.finish(index, event.Summary)
			finished = prediction
		case !d.Rejected:
			text.WriteString(d.Text)
			prediction.OutputTokens += int32(len(d.Tokens))
			prediction.FinishReason = string(d.Finish)
		case p.details:
			prediction.Candidates = append(prediction.Candidates,
				&penstockv1.Candidate{Text: d.Text, FinishReason: string(d.Finish), OutputTokens: int32(len(d.Tokens))})
		}
	}
	if p.send == nil || text.Len() == sent && finished == nil {
		return nil
	}
	return cancelled(p.send(&penstockv1.GenerateResponse{Index: int32(index), Text: text.String()[sent:], Prediction: finished}))
}

func (p *predictor) finish(index int, summary *engine.Summary) {
	prediction := p.predictions[index]
	prediction.Text = p.texts[index].String()
	prediction.InputTokens = int32(summary.PromptTokens)
	prediction.CachedTokens = int32(summary.CachedTokens)
	prediction.Seed = summary.Seed
	if p.details {
		best := &penstockv1.Candidate{Text: prediction.Text, FinishReason: prediction.FinishReason, OutputTokens: prediction.OutputTokens}
		prediction.Candidates = append([]*penstockv1.Candidate{best}, prediction.Candidates...)
	}
}
