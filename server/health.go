package server

import (
	"context"
	"sync"

	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"

	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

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
