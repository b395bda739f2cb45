package bench

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"time"

	"github.com/penstock-llm/penstock/internal/fleet/client"
)

// formatVersion rises when a field goes or changes its meaning, but not when one is added.
const formatVersion = 1

// Summary is the result of a sweep. Times are in seconds, and throughput in requests a second.
type Summary struct {
	FormatVersion int     `json:"format_version"`
	Levels        []Level `json:"latencies"`
	// ThroughputAtTarget is nil if the target lies outside the measured mean latencies.
	ThroughputAtTarget *float64 `json:"throughput_at_target"`
	LatencyTarget      float64  `json:"latency_target"`
	// Interrupted has the requests that had ended in a level that was cut short. No figure rests on it.
	Interrupted *Level `json:"interrupted,omitzero"`

	Label string `json:"label,omitzero"`
	URL   string `json:"url,omitzero"`
	// Route is predict, openai, chat or grpc.
	Route string `json:"route,omitzero"`
	Model string `json:"model,omitzero"`
	// Server is the model's metadata, if the server is a penstock.
	Server   client.Card `json:"server,omitzero"`
	Started  time.Time   `json:"started,omitzero"`
	Workload Workload    `json:"workload"`
	// Conversations is the number of the user's own that there were to replay.
	Conversations int     `json:"conversations,omitzero"`
	ThinkTime     float64 `json:"think_time,omitzero"`
}

func (s *Summary) add(level Level) {
	s.Levels = append(s.Levels, level)
	s.ThroughputAtTarget = s.throughputAtTarget()
	if s.classified() {
		s.Workload.BestOf, s.Workload.OutputTokens, s.Workload.Stream = 1, 1, false // as in the workload reward
	}
}

// classified reports whether the model is a classifier. On these routes, only a classifier's reply succeeds with no
// tokens.
func (s Summary) classified() bool {
	return (s.Route == client.Predict || s.Route == client.GRPC) &&
		slices.ContainsFunc(s.Levels, func(l Level) bool { return l.InputTokens > 0 && l.OutputTokens == 0 })
}

// succeeded reports whether any request succeeded.
func (s Summary) succeeded() bool {
	return slices.ContainsFunc(s.rows(), func(l *Level) bool { return l.Latency != nil })
}

// measured gives the levels that have a latency, from the lightest load to the heaviest.
func (s Summary) measured() []Level {
	levels := slices.DeleteFunc(slices.Clone(s.Levels), func(l Level) bool { return l.Latency == nil })
	slices.SortStableFunc(levels, func(a, b Level) int {
		return cmp.Or(cmp.Compare(a.Rate, b.Rate), cmp.Compare(a.Concurrency, b.Concurrency))
	})
	return levels
}

// throughputAtTarget interpolates the requests in flight where mean latency first rises through the
// target. By Little's law, throughput is that number over the latency.
func (s Summary) throughputAtTarget() *float64 {
	levels, target := s.measured(), s.LatencyTarget
	for i := 1; i < len(levels); i++ {
		low, high := levels[i-1], levels[i]
		if low.Mean <= target && target <= high.Mean && low.Mean < high.Mean {
			share := (target - low.Mean) / (high.Mean - low.Mean)
			return new((s.inFlight(low) + share*(s.inFlight(high)-s.inFlight(low))) / target)
		}
	}
	return nil
}

// inFlight gives a level's mean number of requests in flight. That is the number of clients if they were nearly always
// busy. Otherwise, as when many wait for a level's last requests, it follows from Little's law.
func (s Summary) inFlight(l Level) float64 {
	const busyShare = 0.9
	clients, measured := float64(l.Concurrency), l.Throughput*l.Mean
	if clients == 0 || l.Rate > 0 || l.Errors > 0 || s.ThinkTime > 0 || measured < busyShare*clients {
		return measured
	}
	return clients
}

// Meets says why the sweep does not show a throughput within its latency target, or returns nil. The
// figure is ThroughputAtTarget or, if the target was never reached, the best level's. A level that
// was not too slow must also have no errors.
func (s Summary) Meets(minThroughput float64) error {
	var best float64
	for _, l := range s.Levels {
		if l.Latency != nil && l.Mean > s.LatencyTarget {
			continue
		}
		if l.Errors > 0 {
			return fmt.Errorf("%d of %d requests failed at %v: %v", l.Errors, l.Samples, l.load(), l.ErrorsByCause)
		}
		best = max(best, l.Throughput)
	}
	if best == 0 {
		return fmt.Errorf("no level had a mean latency within %g s", s.LatencyTarget)
	}
	if best = *cmp.Or(s.throughputAtTarget(), &best); best < minThroughput {
		return fmt.Errorf("the throughput within a mean latency of %g s is %.4g requests/s, less than %g", s.LatencyTarget, best, minThroughput)
	}
	return nil
}

func (s Summary) encode() ([]byte, error) {
	s.FormatVersion = formatVersion
	data, err := json.Marshal(s, jsontext.WithIndent("  "), json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
	return append(data, '\n'), err
}
