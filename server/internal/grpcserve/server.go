// Package grpcserve is the gRPC transport. It makes a call of each RPC, and holds it to the same bounds
// on bytes and on slow clients as an HTTP request. It knows no dialect.
package grpcserve

import (
	"cmp"
	"context"
	"crypto/tls"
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
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

const (
	// maxStreams on one connection is far above the queue's default, so that a full queue refuses a
	// call, as over HTTP, instead of its client holding it back.
	maxStreams = 1 << 15
	// leastPingInterval is below that of any client library.
	leastPingInterval = time.Second
)

// Service is a gRPC service that the server answers.
type Service struct {
	Description    *grpc.ServiceDesc
	Implementation any
	// Kinds has, by name, the methods that are not [call.Work].
	Kinds map[string]call.Kind
	// InHealth says that the health service knows this one by name.
	InHealth bool
}

// Options configure a [Server].
type Options struct {
	Services []Service
	// Ready is the health service's verdict.
	Ready func() bool

	Observer      *call.Observer
	Key           *call.Key
	TLS           *tls.Config
	ClientTimeout time.Duration
}

// Server answers the given services, and gRPC's own for health and reflection.
type Server struct {
	*grpc.Server
	options Options
	health  *healthService
}

// New returns a server that is not yet listening.
func New(o Options) *Server {
	s := &Server{Server: grpc.NewServer(serverOptions(o)...), options: o, health: newHealthService(o)}
	for _, service := range o.Services {
		kindOf := func(method string) call.Kind { return service.Kinds[method] }
		registrar{s, kindOf}.RegisterService(service.Description, service.Implementation)
	}
	grpc_health_v1.RegisterHealthServer(registrar{s, func(string) call.Kind { return call.Probe }}, s.health)
	reflection.Register(registrar{s, func(string) call.Kind { return call.Routine }})
	return s
}

// RefreshHealth tells those who watch the health service of any change in readiness.
func (s *Server) RefreshHealth() { s.health.refresh() }

func serverOptions(o Options) []grpc.ServerOption {
	security := insecure.NewCredentials()
	if o.TLS != nil {
		security = credentials.NewTLS(o.TLS)
	}
	return []grpc.ServerOption{
		grpc.Creds(closable{security}),
		grpc.ForceServerCodecV2(newOutboxCodec()),
		grpc.MaxRecvMsgSize(wire.MaxRequestBytes),
		grpc.MaxHeaderListSize(call.MaxHeaderBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		// Fixed windows bound what a client can send before its bytes are counted.
		grpc.StaticStreamWindowSize(2 * call.ChunkBytes),
		grpc.StaticConnWindowSize(wire.MaxRequestBytes),
		grpc.ConnectionTimeout(o.ClientTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: call.IdleTimeout, Time: 2 * o.ClientTimeout, Timeout: o.ClientTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: leastPingInterval, PermitWithoutStream: true}),
	}
}

// registrar puts [Server.serveRPC] around every method. An interceptor would come too late for a
// unary one, whose message has been read by then, key or no key.
type registrar struct {
	*Server
	kindOf func(method string) call.Kind
}

func (r registrar) RegisterService(service *grpc.ServiceDesc, implementation any) {
	wrapped := *service
	wrapped.Methods, wrapped.Streams = nil, nil
	add := func(method grpc.StreamDesc) {
		name, kind, served := "/"+service.ServiceName+"/"+method.StreamName, r.kindOf(method.StreamName), method
		served.Handler = func(_ any, stream grpc.ServerStream) error {
			return r.serveRPC(name, kind, method, implementation, stream)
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
			return call.Cancelled(stream.SendMsg(reply))
		}})
	}
	r.Server.RegisterService(&wrapped, implementation)
}

func (s *Server) serveRPC(name string, kind call.Kind, method grpc.StreamDesc, implementation any, stream grpc.ServerStream) error {
	header := func(name string) string {
		if values := metadata.ValueFromIncomingContext(stream.Context(), name); len(values) > 0 {
			return values[0]
		}
		return ""
	}
	c := s.options.Observer.NewCall(header(requestid.Header), name, kind)

	// Only returning ends a wait on the stream, so the handler has a goroutine of its own.
	ended := make(chan error, 1)
	end := func(err error) {
		select {
		case ended <- err:
		default:
		}
	}
	giveUp := func(err error) { end(grpcError(call.Classify(stream.Context(), err, c.ID))) }
	go func() {
		var theirs error
		failed := c.Run(stream.Context(), func(ctx context.Context) error {
			// A compressed reply would be a copy, which the outbox could not follow.
			if err := cmp.Or(grpc.SetSendCompressor(ctx, encoding.Identity), grpc.SetHeader(ctx, metadata.Pairs(requestid.Header, c.ID))); err != nil {
				return call.Cancelled(err)
			}
			if err := s.options.Key.Check(c, header("authorization")); err != nil {
				return err
			}
			bounded := &rpcStream{
				ServerStream: stream, call: c, manyRequests: method.ClientStreams, timeout: s.options.ClientTimeout, giveUp: giveUp,
				outbox: outbox{freed: make(chan struct{}, 1)},
			}
			bounded.ctx = context.WithValue(ctx, streamKey{}, bounded)
			err := cmp.Or(method.Handler(implementation, bounded), bounded.flush())
			// The statuses of gRPC's own services are part of their protocols.
			if _, isStatus := status.FromError(err); isStatus && c.Kind != call.Work {
				theirs, err = err, nil
			}
			return err
		})
		if failed != nil {
			theirs = grpcError(failed)
		}
		end(theirs)
	}()
	return <-ended
}
