package server

import (
	"cmp"
	"context"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/gzip" // or gRPC refuses a compressed call before we see it
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/penstock-llm/penstock/internal/base/requestid"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

const (
	// maxStreams on one connection is far above the queue's default, so that a full queue refuses a
	// call, as over HTTP, instead of its client holding it back.
	maxStreams = 1 << 15
	// leastPingInterval is below that of any client library.
	leastPingInterval = time.Second
)

func (s *Server) newGRPCServer(options ...grpc.ServerOption) *grpc.Server {
	security := insecure.NewCredentials()
	if s.tls != nil {
		security = credentials.NewTLS(s.tls)
	}
	server := grpc.NewServer(append(options,
		grpc.Creds(closable{security}),
		grpc.ForceServerCodecV2(newOutboxCodec()),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxHeaderListSize(maxHeaderBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		// Fixed windows bound what a client can send before its bytes are counted.
		grpc.StaticStreamWindowSize(2*pieceBytes),
		grpc.StaticConnWindowSize(maxRequestBytes),
		grpc.ConnectionTimeout(s.clientTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: idleTimeout, Time: 2 * s.clientTimeout, Timeout: s.clientTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: leastPingInterval, PermitWithoutStream: true}),
	)...)
	services := registrar{server, s}
	penstockv1.RegisterInferenceServer(services, &inferenceService{server: s})
	s.registerV2(services)
	grpc_health_v1.RegisterHealthServer(services, s.health)
	reflection.Register(services)
	return server
}

// registrar puts [Server.serveRPC] around every method. An interceptor would come too late for a
// unary one, whose message has been read by then, key or no key.
type registrar struct {
	*grpc.Server
	owner *Server
}

func (r registrar) RegisterService(service *grpc.ServiceDesc, implementation any) {
	wrapped := *service
	wrapped.Methods, wrapped.Streams = nil, nil
	add := func(method grpc.StreamDesc) {
		name, served := "/"+service.ServiceName+"/"+method.StreamName, method
		served.Handler = func(_ any, stream grpc.ServerStream) error {
			return r.owner.serveRPC(name, method, implementation, stream)
		}
		wrapped.Streams = append(wrapped.Streams, served)
	}
	for _, method := range service.Streams {
		add(method)
	}
	for _, method := range service.Methods {
		add(grpc.StreamDesc{StreamName: method.MethodName, Handler: func(implementation any, stream grpc.ServerStream) error {
			reply, err := method.Handler(implementation, stream.Context(), stream.RecvMsg, nil)
			if err != nil {
				return err
			}
			return cancelled(stream.SendMsg(reply))
		}})
	}
	r.Server.RegisterService(&wrapped, implementation)
}

// rpcKind says which methods are probes, and which do no work of their own.
func rpcKind(method string) (public, routine bool) {
	switch strings.TrimPrefix(method, "/inference.GRPCInferenceService/") {
	case "ServerLive", "ServerReady", "ModelReady":
		return true, true
	case "ServerMetadata", "ModelMetadata", "ModelStreamInfer": // each request on that stream is a call
		return false, true
	}
	return strings.HasPrefix(method, "/grpc.health."), strings.HasPrefix(method, "/grpc.")
}

func (s *Server) serveRPC(name string, method grpc.StreamDesc, implementation any, stream grpc.ServerStream) error {
	header := func(name string) string {
		if values := metadata.ValueFromIncomingContext(stream.Context(), name); len(values) > 0 {
			return values[0]
		}
		return ""
	}
	c := &call{id: requestid.New(header(requestid.Header)), route: name}
	c.public, c.routine = rpcKind(name)

	// Only returning ends a wait on the stream, so the handler has a goroutine of its own.
	ended := make(chan error, 1)
	end := func(err error) {
		select {
		case ended <- err:
		default:
		}
	}
	giveUp := func(err error) { end(classify(stream.Context(), err, c.id).grpcError()) }
	go func() {
		var theirs error
		failed := s.observe(stream.Context(), c, func(ctx context.Context) error {
			// A compressed reply would be a copy, which the outbox could not follow.
			if err := cmp.Or(grpc.SetSendCompressor(ctx, encoding.Identity), grpc.SetHeader(ctx, metadata.Pairs(requestid.Header, c.id))); err != nil {
				return cancelled(err)
			}
			if err := s.key.check(c, header("authorization")); err != nil {
				return err
			}
			bounded := &rpcStream{
				ServerStream: stream, ctx: ctx, call: c, manyRequests: method.ClientStreams, timeout: s.clientTimeout, giveUp: giveUp,
				outbox: outbox{freed: make(chan struct{}, 1)},
			}
			c.flush = bounded.flush
			err := cmp.Or(method.Handler(implementation, bounded), c.flush())
			// The statuses of gRPC's own services are part of their protocols.
			if _, isStatus := status.FromError(err); isStatus && c.routine {
				theirs, err = err, nil
			}
			return err
		})
		if failed != nil {
			theirs = failed.grpcError()
		}
		end(theirs)
	}()
	return <-ended
}
