package oip

import (
	"context"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/penstock-llm/penstock/proto/inference"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/grpcserve"
)

// inferenceService is inference.GRPCInferenceService.
type inferenceService struct {
	inference.UnimplementedGRPCInferenceServiceServer
	Dialect
}

// Services are the dialect's gRPC services.
func (d Dialect) Services() []grpcserve.Service {
	service, description := &inferenceService{Dialect: d}, inference.GRPCInferenceService_ServiceDesc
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

func (s *inferenceService) ServerLive(_ context.Context, _ *inference.ServerLiveRequest) (*inference.ServerLiveResponse, error) {
	return &inference.ServerLiveResponse{Live: s.models.Err() == nil}, nil
}

func (s *inferenceService) ServerReady(_ context.Context, _ *inference.ServerReadyRequest) (*inference.ServerReadyResponse, error) {
	return &inference.ServerReadyResponse{Ready: s.models.Ready()}, nil
}

func (s *inferenceService) ModelReady(_ context.Context, request *inference.ModelReadyRequest) (*inference.ModelReadyResponse, error) {
	ready, err := s.modelReady(target{request.GetName(), request.GetVersion()})
	return &inference.ModelReadyResponse{Ready: ready}, err
}

func (s *inferenceService) ServerMetadata(_ context.Context, _ *inference.ServerMetadataRequest) (*inference.ServerMetadataResponse, error) {
	return &inference.ServerMetadataResponse{Name: serverName, Version: s.models.Build(), Extensions: extensions}, nil
}

func (s *inferenceService) ModelMetadata(ctx context.Context, request *inference.ModelMetadataRequest) (*inference.ModelMetadataResponse, error) {
	return s.modelMetadata(call.From(ctx), target{request.GetName(), request.GetVersion()})
}

//nolint:revive // the order of the parameters is that of [grpc.MethodHandler]
func (s *inferenceService) modelInfer(_ any, ctx context.Context, receive func(any) error, _ grpc.UnaryServerInterceptor) (response any, err error) {
	var received rawRequest
	if err := receive(&received); err != nil {
		return nil, err
	}
	request := &inferRequest{}
	if err := request.readMessage(ctx, &received); err != nil {
		return nil, err
	}
	err = s.infer(ctx, request, func(reply *sink) error {
		response = s.response(request, reply)
		if len(reply.request.Unknown) == 0 {
			return nil
		}
		return call.Cancelled(grpc.SetHeader(ctx, metadata.Pairs(call.IgnoredHeader, reply.request.Ignored())))
	})
	return response, err
}

// response takes no reply for a request that failed.
func (s *inferenceService) response(to *inferRequest, reply *sink) *inference.ModelInferResponse {
	response := &inference.ModelInferResponse{
		ModelName: s.nameOf(to.target), ModelVersion: modelVersion, Id: to.id,
		Parameters: map[string]*inference.InferParameter{},
	}
	if reply == nil {
		return response
	}
	for _, p := range reply.parameters() {
		response.Parameters[p.Name] = stringParameter(p.Value.(string))
	}
	for _, t := range reply.tensors {
		response.Outputs = append(response.Outputs, &inference.ModelInferResponse_InferOutputTensor{Name: t.Name, Datatype: t.Datatype, Shape: t.Shape})
		response.RawOutputContents = append(response.RawOutputContents, t.Data.appendRaw(nil))
	}
	return response
}

func stringParameter(text string) *inference.InferParameter {
	return &inference.InferParameter{ParameterChoice: &inference.InferParameter_StringParam{StringParam: text}}
}
