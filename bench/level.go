package bench

import (
	"math"
	"slices"
	"time"

	"github.com/penstock-llm/penstock/internal/fleet/client"
)

// Level is the result at one load. Failed requests count only in Samples and the errors.
type Level struct {
	// Concurrency is the number of clients or, at a Rate, the mean number of requests in flight, rounded.
	Concurrency int     `json:"batch_size"`
	Rate        float64 `json:"rate,omitzero"`
	Throughput  float64 `json:"throughput"`
	// Latency is nil if every request failed.
	*Latency
	// Streaming is nil if nothing streamed.
	*Streaming
	Samples       int            `json:"samples"`
	Duration      float64        `json:"duration"`
	Errors        int            `json:"errors"`
	ErrorsByCause map[string]int `json:"errors_by_cause"`
	// ErrorMessages has the first message of each cause.
	ErrorMessages map[string]string `json:"error_messages,omitempty"`
	// The token counts are sums of what the server reported.
	InputTokens  int `json:"input_tokens"`
	OutputTokens int `json:"output_tokens"`
	CachedTokens int `json:"cached_tokens"`
}

// Latency describes the times from sending a request to having its whole reply.
type Latency struct {
	Mean float64 `json:"latency_mean"`
	P5   float64 `json:"latency_p5"`
	P50  float64 `json:"latency_p50"`
	P90  float64 `json:"latency_p90"`
	P99  float64 `json:"latency_p99"`
}

// Streaming describes the times to a request's first token, and each request's mean time per later
// token. Those are zero if every reply came in one piece.
type Streaming struct {
	FirstTokenMean float64 `json:"time_to_first_token_mean"`
	FirstTokenP50  float64 `json:"time_to_first_token_p50"`
	FirstTokenP90  float64 `json:"time_to_first_token_p90"`
	FirstTokenP99  float64 `json:"time_to_first_token_p99"`
	PerTokenMean   float64 `json:"time_per_token_mean,omitzero"`
	PerTokenP50    float64 `json:"time_per_token_p50,omitzero"`
	PerTokenP90    float64 `json:"time_per_token_p90,omitzero"`
	PerTokenP99    float64 `json:"time_per_token_p99,omitzero"`
}

func summarize(l load, replies []client.Reply, elapsed time.Duration) Level {
	level := Level{
		Concurrency: l.clients, Rate: l.rate, Samples: len(replies), Duration: elapsed.Seconds(),
		ErrorsByCause: map[string]int{}, ErrorMessages: map[string]string{},
	}
	var latencies, firstTokens, perTokens []float64
	for _, r := range replies {
		if f := r.Failure; f != nil {
			level.Errors++
			if level.ErrorsByCause[f.Cause]++; level.ErrorsByCause[f.Cause] == 1 {
				level.ErrorMessages[f.Cause] = f.Detail
			}
			continue
		}
		latencies = append(latencies, r.Latency.Seconds())
		if r.FirstToken > 0 {
			firstTokens = append(firstTokens, r.FirstToken.Seconds())
		}
		if r.PerToken > 0 {
			perTokens = append(perTokens, r.PerToken.Seconds())
		}
		level.InputTokens += r.InputTokens
		level.OutputTokens += r.OutputTokens
		level.CachedTokens += r.CachedTokens
	}
	if len(latencies) == 0 {
		return level
	}
	level.Throughput, level.Latency = float64(len(latencies))/level.Duration, new(describe(latencies))
	if l.rate > 0 {
		level.Concurrency = int(math.Round(level.Throughput * level.Mean))
	}
	if len(firstTokens) > 0 {
		first, per := describe(firstTokens), describe(perTokens)
		level.Streaming = &Streaming{first.Mean, first.P50, first.P90, first.P99, per.Mean, per.P50, per.P90, per.P99}
	}
	return level
}

func describe(seconds []float64) Latency {
	if len(seconds) == 0 {
		return Latency{}
	}
	slices.Sort(seconds)
	var total float64
	for _, s := range seconds {
		total += s
	}
	return Latency{total / float64(len(seconds)), percentile(seconds, 5), percentile(seconds, 50), percentile(seconds, 90), percentile(seconds, 99)}
}

// percentile interpolates linearly between the two nearest ranks.
func percentile(sorted []float64, p float64) float64 {
	rank := p / 100 * float64(len(sorted)-1)
	below := int(rank)
	above := min(below+1, len(sorted)-1)
	return sorted[below] + (rank-float64(below))*(sorted[above]-sorted[below])
}

func (l Level) load() load { return load{l.Concurrency, l.Rate} }
