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
	mu      sync.Mutex // so that an older verdict never replaces a newer one
	options Options
}

func (h *healthService) refresh() {
	h.mu.Lock()
	defer h.mu.Unlock()
	status := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if h.options.Ready() {
		status = grpc_health_v1.HealthCheckResponse_SERVING
	}
	h.SetServingStatus("", status) // of the whole server
	for _, service := range h.options.Services {
		if service.InHealth {
			h.SetServingStatus(service.Description.ServiceName, status)
		}
	}
}

func (h *healthService) Check(ctx context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	h.refresh()
	return h.Server.Check(ctx, request)
}
