package server

import (
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/server/internal/serving"
)

// Model is what a [Server] serves.
type Model = serving.Loaded

// SetModel makes the server ready, unless the submission doesn't suit the model. Call it once; the
// caller closes the engine after Shutdown.
func (s *Server) SetModel(m Model) error {
	defer s.grpc.RefreshHealth()
	return s.models.Set(m)
}

// ObserveSteps gives options with which an engine on the named device reports its steps' sizes.
func (s *Server) ObserveSteps(device string, o engine.Options) engine.Options {
	return s.models.ObserveSteps(device, o)
}
