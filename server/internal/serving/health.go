package serving

import (
	"cmp"
	"iter"
	"time"

	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/call"
)

// Err is nil unless a device has failed, or a step or a slot is stuck, which only a restart mends.
func (s *Models) Err() error {
	if m := s.model.Load(); m != nil {
		return cmp.Or(m.replicas.Err(), s.slots.Err())
	}
	return nil
}

// refusal says why new work is refused, or is nil.
func (s *Models) refusal() error {
	switch {
	case s.Draining():
		return call.NotReady("the server is shutting down; send the request to another replica")
	case s.model.Load() == nil:
		return call.NotReady("the model is still loading; retry when /health answers 200")
	case s.slots.Err() != nil:
		return call.NotReady("work on a request is stuck; the server must be restarted")
	case s.Err() != nil:
		return call.NotReady("the device has failed; the server must be restarted")
	}
	return nil
}

// Ready is true if a request with the default parameters can finish. Without its reward server, a
// model still takes the requests that need no ranking.
func (s *Models) Ready() bool {
	if s.refusal() != nil {
		return false
	}
	for part, remote := range s.model.Load().rewardServers() {
		if !part.Optional && !remote.Answering() {
			return false
		}
	}
	return true
}

// rewardServers yields those that the default parameters wait for, and the optional ones. A variant with no share
// is no default. A server comes once for each variant that uses it.
func (m *Model) rewardServers() iter.Seq2[frontend.Part, *reward.Client] {
	return func(yield func(frontend.Part, *reward.Client) bool) {
		for _, a := range m.arms {
			ranks, isDefault := params.Or(a.Defaults.BestOf, 1) > 1, a.Variant == "" || a.Share > 0
			for _, part := range a.Blend.All() {
				if remote, ok := part.Scorer.(*reward.Client); ok && (part.Optional || isDefault && part.Decides(ranks)) && !yield(part, remote) {
					return
				}
			}
		}
	}
}

// Watch keeps the probes' verdicts true, and calls refresh often, from [Models.Set] until [Models.Drain].
func (s *Models) Watch(refresh func()) {
	m := s.model.Load()
	if m.StallTimeout > 0 {
		go s.slots.Watch(s.serving, m.StallTimeout)
	}
	servers := map[string]*reward.Client{}
	for part, remote := range m.rewardServers() {
		servers[part.ID()] = remote
	}
	for id, remote := range servers {
		go remote.Watch(s.serving, s.logger.With("scorer", id))
	}
	for tick := time.Tick(250 * time.Millisecond); ; {
		select {
		case <-s.serving.Done():
			return
		case <-tick:
			refresh()
		}
	}
}
