package bench

import (
	"cmp"
	"slices"
	"time"
)

// Summary is the result of a sweep. Times are in seconds, and throughput in requests a second.
type Summary struct {
	Levels []Level `json:"latencies"`
	// ThroughputAtTarget is nil if the target lies outside the measured mean latencies.
	ThroughputAtTarget *float64 `json:"throughput_at_target"`
	LatencyTarget      float64  `json:"latency_target"`
	Workload           Workload `json:"workload"`
}

// Level is the result at one concurrency. Failed requests count only in Samples and the errors.
type Level struct {
	Concurrency int     `json:"batch_size"`
	Throughput  float64 `json:"throughput"`
	// Latency is nil if every request failed.
	*Latency
	Samples       int            `json:"samples"`
	Errors        int            `json:"errors"`
	ErrorsByCause map[string]int `json:"errors_by_cause"`
	// The token counts are sums of what the server reported, for the replies that it returned.
	InputTokens  int `json:"input_tokens"`
	OutputTokens int `json:"output_tokens"`
	CachedTokens int `json:"cached_tokens"`
}

// Latency describes the times from sending a request to having its whole reply.
type Latency struct {
	Mean float64 `json:"latency_mean"`
	P50  float64 `json:"latency_p50"`
	P90  float64 `json:"latency_p90"`
	P99  float64 `json:"latency_p99"`
}

func summarize(concurrency int, outcomes []outcome, elapsed time.Duration) Level {
	level := Level{Concurrency: concurrency, Samples: len(outcomes), ErrorsByCause: map[string]int{}}
	var seconds []float64
	var total float64
	for _, o := range outcomes {
		if o.cause != "" {
			level.Errors++
			level.ErrorsByCause[o.cause]++
			continue
		}
		seconds = append(seconds, o.latency.Seconds())
		total += o.latency.Seconds()
		level.InputTokens += o.usage.InputTokens
		level.OutputTokens += o.usage.OutputTokens
		level.CachedTokens += o.usage.CachedTokens
	}
	if len(seconds) > 0 {
		slices.Sort(seconds)
		level.Throughput = float64(len(seconds)) / elapsed.Seconds()
		level.Latency = &Latency{
			Mean: total / float64(len(seconds)),
			P50:  percentile(seconds, 50),
			P90:  percentile(seconds, 90),
			P99:  percentile(seconds, 99),
		}
	}
	return level
}

// percentile interpolates linearly between the two nearest ranks.
func percentile(sorted []float64, p float64) float64 {
	rank := p / 100 * float64(len(sorted)-1)
	below := int(rank)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (rank-float64(below))*(sorted[above]-sorted[below])
}

func (s *Summary) add(level Level) {
	s.Levels = append(s.Levels, level)
	s.ThroughputAtTarget = throughputAt(s.Levels, s.LatencyTarget)
}

// throughputAt interpolates the concurrency at which mean latency first rises through the target.
// In a closed loop, throughput is that concurrency over the latency.
func throughputAt(levels []Level, target float64) *float64 {
	levels = slices.DeleteFunc(slices.Clone(levels), func(l Level) bool { return l.Latency == nil })
	slices.SortStableFunc(levels, func(a, b Level) int { return cmp.Compare(a.Concurrency, b.Concurrency) })
	for i := 1; i < len(levels); i++ {
		low, high := levels[i-1], levels[i]
		if low.Mean <= target && target <= high.Mean && low.Mean < high.Mean {
			share := (target - low.Mean) / (high.Mean - low.Mean)
			return new((float64(low.Concurrency) + share*float64(high.Concurrency-low.Concurrency)) / target)
		}
	}
	return nil
}
