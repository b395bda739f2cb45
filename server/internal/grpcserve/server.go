// Package grpcserve is the gRPC transport. It makes a call of each RPC, and holds it to the same bounds
// on bytes and on slow clients as an HTTP request. It knows no dialect.
package grpcserve

import (
	"context"
	"crypto/tls"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	_ "google.golang.org/grpc/encoding/gzip" // or gRPC refuses a compressed call before we see it
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/reflection"

	"github.com/penstock-llm/penstock/internal/keys"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/conns"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

const (
	// maxStreams on one connection is far above the queue's default, so that a full queue refuses a
	// call, as over HTTP, instead of its client holding it back.
	maxStreams   = 1 << 15
	streamWindow = 2 * call.ChunkBytes
	// readBufferBytes is held by each connection, however idle. Larger frames bypass it.
	readBufferBytes = 2 << 10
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
	Connections   *conns.Count
	Keys          *keys.Ring
	TLS           *tls.Config
	ClientTimeout time.Duration
}

// Server answers the given services, and gRPC's own for health and reflection.
type Server struct {
	*grpc.Server
	options Options
	methods map[string]method // by full name

	health   *health.Server
	healthMu sync.Mutex // so that an older verdict never replaces a newer one
}

// New returns a server that is not yet listening.
func New(o Options) *Server {
	s := &Server{options: o, methods: map[string]method{}, health: health.NewServer()}
	s.Server = grpc.NewServer(append(serverOptions(o), grpc.InTapHandle(s.admit))...)
	s.RefreshHealth()
	for _, service := range o.Services {
		registrar{Server: s, kind: call.Work, kinds: service.Kinds}.RegisterService(service.Description, service.Implementation)
	}
	grpc_health_v1.RegisterHealthServer(registrar{Server: s, kind: call.Probe}, freshHealth{s.health, s.RefreshHealth})
	reflection.Register(registrar{Server: s, kind: call.Routine, buffers: 2 * streamWindow})
	return s
}

// Serve answers until the server is stopped.
func (s *Server) Serve(l net.Listener) error { return s.Server.Serve(s.options.Connections.Listen(l)) }

func serverOptions(o Options) []grpc.ServerOption {
	security := insecure.NewCredentials()
	if o.TLS != nil {
		security = credentials.NewTLS(o.TLS)
	}
	return []grpc.ServerOption{
		grpc.Creds(counted{security}),
		grpc.ForceServerCodecV2(newOutboxCodec()),
		grpc.MaxRecvMsgSize(wire.MaxRequestBytes),
		grpc.MaxHeaderListSize(call.MaxHeaderBytes),
		grpc.MaxConcurrentStreams(maxStreams),
		// Fixed windows bound what a client can send before its bytes are counted.
		grpc.StaticStreamWindowSize(streamWindow),
		grpc.StaticConnWindowSize(wire.MaxRequestBytes),
		grpc.ReadBufferSize(readBufferBytes),
		grpc.ConnectionTimeout(o.ClientTimeout),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: call.IdleTimeout, Time: 2 * o.ClientTimeout, Timeout: o.ClientTimeout}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: leastPingInterval, PermitWithoutStream: true}),
	}
}

// RefreshHealth tells those who watch the health service of any change in readiness.
func (s *Server) RefreshHealth() {
	s.healthMu.Lock()
	defer s.healthMu.Unlock()
	status := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if s.options.Ready() {
		status = grpc_health_v1.HealthCheckResponse_SERVING
	}
	s.health.SetServingStatus("", status) // of the whole server
	for _, service := range s.options.Services {
		if service.InHealth {
			s.health.SetServingStatus(service.Description.ServiceName, status)
		}
	}
}

// freshHealth is gRPC's health service, which refreshes its verdict before each check.
type freshHealth struct {
	*health.Server
	refresh func()
}

func (h freshHealth) Check(ctx context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	h.refresh()
	return h.Server.Check(ctx, request)
}
