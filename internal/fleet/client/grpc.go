package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json/v2"
	"errors"
	"io"
	"net/url"
	"slices"
	"strings"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/penstock-llm/penstock/proto/inference"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

type grpcSender struct {
	conn          *grpc.ClientConn
	model, apiKey string
	stream        bool
}

func (c *Client) useGRPC(address *url.URL, tlsConfig *tls.Config, o Options) error {
	transport := insecure.NewCredentials()
	if address.Scheme == "grpcs" {
		transport = credentials.NewTLS(tlsConfig)
	}
	conn, err := grpc.NewClient("dns:///"+address.Host, grpc.WithTransportCredentials(transport), grpc.WithDisableRetry(), grpc.WithDisableServiceConfig())
	c.Route, c.Model = GRPC, cmp.Or(c.Model, strings.TrimPrefix(address.Path, "/"))
	sender := grpcSender{conn, c.Model, o.APIKey, o.Stream}
	c.send, c.card, c.Close = sender.send, sender.card, func() { _ = conn.Close() }
	return err
}

func (s grpcSender) authorize(ctx context.Context) context.Context {
	if s.apiKey == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+s.apiKey)
}

func (s grpcSender) card(ctx context.Context, card *Card) error {
	model, err := inference.NewGRPCInferenceServiceClient(s.conn).ModelMetadata(s.authorize(ctx), &inference.ModelMetadataRequest{Name: s.model})
	if err != nil {
		return grpcFailure(err)
	}
	variants := cmp.Or(model.GetProperties()["variants"], "null") // JSON within a text
	delete(model.GetProperties(), "variants")
	data, err := json.Marshal(model.GetProperties())
	if err != nil || json.Unmarshal(data, card, json.StringifyNumbers(true)) != nil || json.Unmarshal([]byte(variants), &card.Variants) != nil {
		return fail(causeBadReply, "the model's properties are not a penstock's")
	}
	return nil
}

func (s grpcSender) send(ctx context.Context, request *penstockv1.PredictRequest, reply *Reply) error {
	ctx = s.authorize(ctx)
	request = &penstockv1.PredictRequest{Name: s.model, Instances: request.GetInstances(), Parameters: request.GetParameters(), RewardLabel: request.RewardLabel}
	service := penstockv1.NewInferenceClient(s.conn)
	if !s.stream {
		response, err := service.Predict(ctx, request)
		if err != nil {
			return grpcFailure(err)
		}
		reply.Version, reply.Variant = response.GetVersion(), response.GetVariant()
		return reply.setPrediction(request, response.GetPredictions()...)
	}
	stream, err := service.Generate(ctx, request)
	var piece penstockv1.GenerateResponse
	var prediction *penstockv1.Prediction
	for err == nil {
		if err = stream.RecvMsg(&piece); err == nil {
			reply.noteTokens()
			prediction = piece.GetPrediction()
		}
	}
	if !errors.Is(err, io.EOF) {
		return grpcFailure(err)
	}
	return reply.setPrediction(request, prediction)
}

var permanentCodes = []codes.Code{codes.InvalidArgument, codes.NotFound, codes.PermissionDenied, codes.ResourceExhausted, codes.Unauthenticated, codes.Unimplemented}

func grpcFailure(err error) *Failure {
	s := status.Convert(err)
	cause := "gRPC " + s.Code().String()
	if s.Code() == codes.Unavailable {
		cause = CauseConnection
	}
	permanent := slices.Contains(permanentCodes, s.Code())
	for _, detail := range s.Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok && codePattern.MatchString(info.GetReason()) {
			cause = info.GetReason()
		}
		if _, ok := detail.(*errdetails.RetryInfo); ok {
			permanent = false
		}
	}
	failure := fail(cause, "%s", s.Message())
	failure.Permanent = permanent
	return failure
}
