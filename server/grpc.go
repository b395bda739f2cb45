package server

import (
	"context"
	"strings"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

func (s *Server) newGRPCServer(options ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append(options,
		// gRPC refuses a large message before any handler runs, without a code or a log line.
		// The margin lets the handler refuse the likely ones properly.
		grpc.MaxRecvMsgSize(2*maxRequestBytes),
		grpc.ConnectionTimeout(headerTimeout),
		grpc.UnaryInterceptor(func(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			var reply any
			err := s.serveRPC(ctx, info.FullMethod, func(ctx context.Context) (err error) {
				reply, err = handle(ctx, request)
				return err
			})
			return reply, err
		}),
		grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return s.serveRPC(stream.Context(), info.FullMethod, func(ctx context.Context) error {
				return handle(service, contextStream{stream, ctx})
			})
		}),
	)...)
	penstockv1.RegisterInferenceServer(server, &inferenceService{server: s})
	s.registerV2(server)
	grpc_health_v1.RegisterHealthServer(server, s.health)
	reflection.Register(server)
	return server
}

func (s *Server) serveRPC(ctx context.Context, method string, handle func(context.Context) error) error {
	var given string
	if ids := metadata.ValueFromIncomingContext(ctx, requestIDHeader); len(ids) > 0 {
		given = ids[0]
	}
	// Health and reflection are gRPC's own services, whose statuses are part of their protocols.
	c := &call{id: requestID(given), route: method, routine: strings.HasPrefix(method, "/grpc.")}
	var theirs error
	failed := s.observe(ctx, c, func(ctx context.Context) error {
		if err := grpc.SetHeader(ctx, metadata.Pairs(requestIDHeader, c.id)); err != nil {
			return cancelled(err)
		}
		if c.routine {
			theirs = handle(ctx)
			return nil
		}
		return handle(ctx)
	})
	if failed != nil {
		return failed.grpcError()
	}
	return theirs
}

// contextStream is a stream whose context holds its call.
type contextStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s contextStream) Context() context.Context { return s.ctx }

// RecvMsg blames the caller for a message that can't be read. gRPC has sent the status by then.
func (s contextStream) RecvMsg(message any) error {
	err := s.ServerStream.RecvMsg(message)
	if err != nil && !callFrom(s.ctx).routine {
		return invalid("message", "could not be read: %v", err)
	}
	return err
}

// healthService is gRPC's health service, kept in step with the readiness probe.
type healthService struct {
	*health.Server
	mu    sync.Mutex // so that an older verdict never replaces a newer one
	ready func() bool
}

func newHealthService(ready func() bool) *healthService {
	h := &healthService{Server: health.NewServer(), ready: ready}
	h.refresh()
	return h
}

func (h *healthService) refresh() {
	h.mu.Lock()
	defer h.mu.Unlock()
	status := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if h.ready() {
		status = grpc_health_v1.HealthCheckResponse_SERVING
	}
	h.SetServingStatus("", status)
	h.SetServingStatus(penstockv1.Inference_ServiceDesc.ServiceName, status)
}

func (h *healthService) Check(ctx context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	h.refresh()
	return h.Server.Check(ctx, request)
}
