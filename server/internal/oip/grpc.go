package oip

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/proto/inference"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/grpcserve"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// maxStreamRequests are answered at once on one stream, or fewer if together they are larger than
// one request may be. The rest wait unread.
const maxStreamRequests = 1024

// finalParameter marks a request's last response on a stream.
const finalParameter = "triton_final_response"

// v2Service is inference.GRPCInferenceService.
type v2Service struct {
	inference.UnimplementedGRPCInferenceServiceServer
	Dialect
}

// Services are the dialect's gRPC services.
func (d Dialect) Services() []grpcserve.Service {
	service, description := &v2Service{Dialect: d}, inference.GRPCInferenceService_ServiceDesc
	description.Methods = slices.Clone(description.Methods)
	for i, method := range description.Methods {
		if method.MethodName == "ModelInfer" { // the generated handler would decode a message of any shape
			description.Methods[i].Handler = service.modelInfer
		}
	}
	return []grpcserve.Service{{Description: &description, Implementation: service, Kinds: map[string]call.Kind{
		"ServerLive": call.Probe, "ServerReady": call.Probe, "ModelReady": call.Probe,
		"ServerMetadata": call.Routine, "ModelMetadata": call.Routine,
		"ModelStreamInfer": call.Routine, // each request on the stream is a call of its own
	}}}
}

func (s *v2Service) ServerLive(_ context.Context, _ *inference.ServerLiveRequest) (*inference.ServerLiveResponse, error) {
	return &inference.ServerLiveResponse{Live: s.models.Alive()}, nil
}

func (s *v2Service) ServerReady(_ context.Context, _ *inference.ServerReadyRequest) (*inference.ServerReadyResponse, error) {
	return &inference.ServerReadyResponse{Ready: s.models.Unready() == nil}, nil
}

func (s *v2Service) ModelReady(_ context.Context, request *inference.ModelReadyRequest) (*inference.ModelReadyResponse, error) {
	ready, err := s.modelReady(v2Target{request.GetName(), request.GetVersion()})
	return &inference.ModelReadyResponse{Ready: ready}, err
}

func (s *v2Service) ServerMetadata(_ context.Context, _ *inference.ServerMetadataRequest) (*inference.ServerMetadataResponse, error) {
	m := s.serverMetadata()
	return &inference.ServerMetadataResponse{Name: m.Name, Version: m.Version, Extensions: m.Extensions}, nil
}

func (s *v2Service) ModelMetadata(ctx context.Context, request *inference.ModelMetadataRequest) (*inference.ModelMetadataResponse, error) {
	describe := func(specs []tensorSpec) (list []*inference.ModelMetadataResponse_TensorMetadata) {
		for _, spec := range specs {
			list = append(list, &inference.ModelMetadataResponse_TensorMetadata{Name: spec.Name, Datatype: spec.Datatype, Shape: spec.Shape})
		}
		return list
	}
	m, err := s.modelMetadata(call.From(ctx), v2Target{request.GetName(), request.GetVersion()})
	return &inference.ModelMetadataResponse{
		Name: m.Name, Versions: m.Versions, Platform: m.Platform, Inputs: describe(m.Inputs), Outputs: describe(m.Outputs),
		Properties: m.Properties,
	}, err
}

//nolint:revive // the order of the parameters is that of [grpc.MethodHandler]
func (s *v2Service) modelInfer(_ any, ctx context.Context, receive func(any) error, _ grpc.UnaryServerInterceptor) (response any, err error) {
	var received wireRequest
	if err := receive(&received); err != nil {
		return nil, err
	}
	message, err := decodeInferRequest(&received)
	if err != nil {
		return nil, err
	}
	request, err := requestOf(message)
	if err != nil {
		return nil, err
	}
	err = s.infer(ctx, request, func(reply *v2Reply) error {
		response = s.response(message, reply)
		if len(reply.settings.Unknown) == 0 {
			return nil
		}
		return call.Cancelled(grpc.SetHeader(ctx, metadata.Pairs(call.IgnoredHeader, reply.settings.Ignored())))
	})
	return response, err
}

// ModelStreamInfer makes each request a call of its own. The stream itself is only their carrier:
// it is not counted, and Shutdown doesn't wait for it.
func (s *v2Service) ModelStreamInfer(stream inference.GRPCInferenceService_ModelStreamInferServer) error {
	ctx := stream.Context()
	carrier := call.From(ctx)
	var sending sync.Mutex
	send := func(response *inference.ModelStreamInferResponse) error {
		sending.Lock()
		defer sending.Unlock()
		err := stream.Send(response)
		if err == nil && response.GetInferResponse().GetParameters()[finalParameter].GetBoolParam() {
			err = grpcserve.Flush(ctx) // Shutdown waits for the request only until this returns
		}
		return call.Cancelled(err)
	}
	var running sync.WaitGroup
	defer running.Wait() // even a message that can't be read lets those before it finish

	room := semaphore.NewWeighted(wire.MaxRequestBytes)
	for number := 1; ; number++ {
		var received wireRequest
		err := stream.RecvMsg(&received)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			if ctx.Err() == nil {
				carrier.Kind = call.Work // a refused message has no call of its own to be counted as
			}
			return err
		}
		share := max(carrier.Reservation.Bytes(), wire.MaxRequestBytes/maxStreamRequests)
		if err := room.Acquire(ctx, share); err != nil {
			return err
		}
		c := carrier.Fork(number)
		running.Go(func() {
			defer room.Release(share)
			s.answerOnStream(ctx, c, &received, send)
		})
	}
}

func (s *v2Service) answerOnStream(ctx context.Context, c *call.Call, received *wireRequest, send func(*inference.ModelStreamInferResponse) error) {
	var message *inference.ModelInferRequest
	respond := func(reply *v2Reply, failure string) error {
		response := s.response(message, reply)
		response.Parameters[finalParameter] = &inference.InferParameter{
			ParameterChoice: &inference.InferParameter_BoolParam{BoolParam: reply == nil || reply.final},
		}
		if reply != nil && reply.final && len(reply.settings.Unknown) > 0 { // the stream's metadata is not one request's
			response.Parameters[strings.ToLower(call.IgnoredHeader)] = stringParameter(reply.settings.Ignored())
		}
		return send(&inference.ModelStreamInferResponse{ErrorMessage: failure, InferResponse: response})
	}
	failed := c.Run(ctx, func(ctx context.Context) (err error) {
		if err := c.Reservation.AcquireSlot(ctx); err != nil {
			return err
		}
		if message, err = decodeInferRequest(received); err != nil {
			return err
		}
		request, err := requestOf(message)
		if err != nil {
			return err
		}
		request.canStream = true
		return s.infer(ctx, request, func(reply *v2Reply) error { return respond(reply, "") })
	})
	if failed != nil {
		_ = respond(nil, fmt.Sprintf("%s: %s", failed.Code, failed.Message)) // there is nobody left to tell if this fails
	}
}

// response takes no reply for a request that failed.
func (s *v2Service) response(to *inference.ModelInferRequest, reply *v2Reply) *inference.ModelInferResponse {
	response := &inference.ModelInferResponse{
		ModelName: s.nameOf(v2Target{name: to.GetModelName()}), ModelVersion: v2Version, Id: to.GetId(),
		Parameters: map[string]*inference.InferParameter{},
	}
	if reply == nil {
		return response
	}
	response.Parameters[versionParameter] = stringParameter(reply.model.Version)
	for _, t := range reply.tensors() {
		response.Outputs = append(response.Outputs, &inference.ModelInferResponse_InferOutputTensor{Name: t.Name, Datatype: t.Datatype, Shape: t.Shape})
		response.RawOutputContents = append(response.RawOutputContents, t.Data.appendRaw(nil))
	}
	return response
}

func stringParameter(text string) *inference.InferParameter {
	return &inference.InferParameter{ParameterChoice: &inference.InferParameter_StringParam{StringParam: text}}
}

func requestOf(message *inference.ModelInferRequest) (*v2Request, error) {
	inputs, raw := message.GetInputs(), message.GetRawInputContents()
	switch {
	case len(inputs) > maxTensors:
		return nil, wire.Invalid("inputs", "%s", wire.TooMany(maxTensors))
	case len(message.GetOutputs()) > maxTensors:
		return nil, wire.Invalid("outputs", "%s", wire.TooMany(maxTensors))
	case len(message.GetParameters()) > maxParameters:
		return nil, wire.Invalid("parameters", "%s", wire.TooMany(maxParameters))
	case len(raw) > 0 && len(raw) != len(inputs):
		return nil, wire.Invalid("raw_input_contents", "has %d entries for %d inputs; give one for each, or none", len(raw), len(inputs))
	}
	request := &v2Request{v2Target: v2Target{message.GetModelName(), message.GetModelVersion()}, id: message.GetId()}
	for i, in := range inputs {
		t := inputTensor{tensor: tensor{tensorSpec: tensorSpec{in.GetName(), in.GetDatatype(), in.GetShape()}}}
		if t.binary = len(raw) > 0; t.binary {
			t.raw = raw[i]
		}
		texts, flags := in.GetContents().GetBytesContents(), in.GetContents().GetBoolContents()
		if len(texts)+len(flags) > wire.MaxInputs {
			return nil, wire.Invalid(fmt.Sprintf("inputs[%d].contents", i), "%s", wire.TooMany(wire.MaxInputs))
		}
		for _, text := range texts {
			t.Data = append(t.Data, string(text))
		}
		for _, flag := range flags {
			t.Data = append(t.Data, flag)
		}
		request.inputs = append(request.inputs, t)
		request.addStray(fmt.Sprintf("inputs[%d].parameters.", i), membersOf(in.GetParameters()))
	}
	for i, output := range message.GetOutputs() {
		request.outputs = append(request.outputs, output.GetName())
		request.addStray(fmt.Sprintf("outputs[%d].parameters.", i), membersOf(output.GetParameters()))
	}
	request.parameters = []params.Members{membersOf(message.GetParameters())}
	return request, nil
}

func membersOf(parameters map[string]*inference.InferParameter) params.Members {
	members := params.Members{}
	for key, parameter := range parameters {
		var err error
		if members[key], err = wire.AppendJSON(nil, valueOf(parameter)); err != nil {
			members[key] = []byte("1e999") // JSON has no other way to write what is not finite
		}
	}
	return members
}

// valueOf gives whichever field of a parameter is set, or nil.
func valueOf(parameter *inference.InferParameter) any {
	m := parameter.ProtoReflect()
	if field := m.WhichOneof(m.Descriptor().Oneofs().Get(0)); field != nil {
		return m.Get(field).Interface()
	}
	return nil
}
