package grpcserve

import (
	"context"
	"sync"

	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
)

// healthService is gRPC's health service, kept in step with the readiness probe.
type healthService struct {
	*health.Server
	mu    sync.Mutex // so that an older verdict never replaces a newer one
	ready func() bool
	names []string // of the services that it knows; the empty one is the whole server
}

func newHealthService(o Options) *healthService {
	h := &healthService{Server: health.NewServer(), ready: o.Ready, names: []string{""}}
	for _, service := range o.Services {
		if service.InHealth {
			h.names = append(h.names, service.Description.ServiceName)
		}
	}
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
	for _, name := range h.names {
		h.SetServingStatus(name, status)
	}
}

func (h *healthService) Check(ctx context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	h.refresh()
	return h.Server.Check(ctx, request)
}
