package predict

import (
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// timingsOf divides a request's time among its phases. With no token generated, there is no decoding.
func timingsOf(s *engine.Summary) *penstockv1.Timings {
	firstToken := s.FirstToken
	if firstToken == 0 {
		firstToken = s.Total
	}
	t := &penstockv1.Timings{QueueMs: milliseconds(s.Queued), PrefillMs: milliseconds(firstToken - s.Queued), DecodeMs: milliseconds(s.Total - firstToken)}
	if s.Scoring != nil {
		t.ScoringMs = milliseconds(s.Scoring.Total)
	}
	return t
}

func milliseconds(d time.Duration) *float64 { return new(float64(d.Microseconds()) / 1000) }
