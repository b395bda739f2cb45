package bench

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/fleet/client"
)

// verdict says whether a sweep met its latency target, and at what throughput.
type verdict struct {
	// Throughput is zero if the target was missed, or nothing was measured.
	Throughput float64
	Missed     bool
	Basis      string
}

// verdict is computed from the levels, since the stored ThroughputAtTarget may be absent, or for another target.
func (s Summary) verdict() verdict {
	levels, target := s.measured(), s.LatencyTarget
	if len(levels) == 0 {
		return verdict{Basis: "no level was measured"}
	}
	within := slices.DeleteFunc(slices.Clone(levels), func(l Level) bool { return target > 0 && l.Mean > target })
	if len(within) == 0 {
		fastest := slices.MinFunc(levels, func(a, b Level) int { return cmp.Compare(a.Mean, b.Mean) })
		return verdict{Missed: true, Basis: fmt.Sprintf("every level missed the target of %g s; the lowest mean latency was %s", target, seconds(fastest.Mean))}
	}
	v := verdict{Throughput: slices.MaxFunc(within, func(a, b Level) int { return cmp.Compare(a.Throughput, b.Throughput) }).Throughput}
	switch at := s.throughputAtTarget(); {
	case at != nil:
		v.Throughput, v.Basis = *at, fmt.Sprintf("at a mean latency of %g s; the target is met up to that load", target)
	case target == 0:
		v.Basis = "at the best level"
	case len(within) == len(levels):
		v.Basis = fmt.Sprintf("at the best level; every level met the target of %g s", target)
	default:
		v.Basis = fmt.Sprintf("at the best level that met the target of %g s", target)
	}
	if slices.ContainsFunc(s.Levels, func(l Level) bool { return l.Errors > 0 }) {
		v.Basis += ", but some requests failed"
	}
	return v
}

// Verdict says in a line whether the latency target was met, and at what throughput.
func (s Summary) Verdict() string {
	v := s.verdict()
	if v.Throughput == 0 {
		return v.Basis
	}
	return fmt.Sprintf("%.3f requests/s %s", v.Throughput, v.Basis)
}

// DescribeWorkload says what each request asked for.
func (s Summary) DescribeWorkload() string {
	w := s.Workload
	if w == (Workload{}) {
		return ""
	}
	parts := []string{fmt.Sprintf("%d tokens in", w.InputTokens), fmt.Sprintf("%d × %d out", w.BestOf, w.OutputTokens)}
	switch {
	case s.Conversations > 0:
		parts[0] = fmt.Sprintf("%d recorded conversations, up to %s", s.Conversations, parts[0])
	case w.Turns > 0:
		parts[0] = fmt.Sprintf("conversations of %d turns, up to %s", w.Turns, parts[0])
	case s.Route == client.Chat:
		parts[0] = "about " + parts[0]
	}
	if s.classified() {
		parts[1], w.Stream, w.Greedy = "one score out", false, false
	}
	if w.Ongoing {
		parts = append(parts, "with a full history")
	}
	if w.Ranked || s.hasRanker() && !client.IsOpenAI(s.Route) {
		parts = append(parts, "ranked by a reward model")
	}
	if w.Stream {
		parts = append(parts, "streamed")
	}
	if w.Greedy {
		parts = append(parts, "greedy")
	}
	if s.ThinkTime > 0 {
		parts = append(parts, fmt.Sprintf("%g s to think", s.ThinkTime))
	}
	return strings.Join(parts, ", ")
}

func (s Summary) hasRanker() bool { return s.Server.RewardModel != "" && s.Workload.BestOf > 1 }

// Warning is empty unless the route leaves out work that the server does for its own callers.
func (s Summary) Warning() string {
	if !s.hasRanker() || !client.IsOpenAI(s.Route) {
		return ""
	}
	return "ranking is left out: the OpenAI routes return every sample, so the reward model scores none; " +
		"to include it, give the predict URL or, for streams, grpc://HOST:PORT"
}

// DescribeRoute spells out a summary's route.
func DescribeRoute(route string) string {
	return cmp.Or(map[string]string{client.OpenAI: "OpenAI /completions", client.Chat: "OpenAI /chat/completions", client.GRPC: "gRPC"}[route], route)
}

// DescribeServer is empty unless the server gave its model's metadata.
func (s Summary) DescribeServer() string {
	var parts []string
	add := func(format, value string) {
		if value != "" {
			parts = append(parts, fmt.Sprintf(format, value))
		}
	}
	c := s.Server
	if c.Replicas > 1 {
		c.Device = fmt.Sprintf("%d replicas", c.Replicas)
	}
	if c.Hardware != "" {
		c.Device += " (" + c.Hardware + ")"
	}
	add("penstock %s", c.Build)
	add("%s", c.Device)
	add("%s", c.Architecture)
	add("weight profile %s", c.Profile)
	add("KV cache %s", c.KVType)
	add("reward model %s", c.RewardModel)
	add("version %s", c.Version)
	return strings.Join(parts, ", ")
}

// Differences has a line for each setting in which the summaries differ, so that their figures don't compare.
func Differences(summaries []Summary) (lines []string) {
	summaries = distinct(summaries)
	for _, setting := range []struct {
		name string
		of   func(Summary) string
	}{
		{"workloads", func(s Summary) string {
			s.Server = client.Card{} // which not every summary has
			return s.DescribeWorkload()
		}},
		{"routes", func(s Summary) string { return DescribeRoute(s.Route) }},
		{"latency targets", func(s Summary) string { return fmt.Sprintf("%g s", s.LatencyTarget) }},
	} {
		var each []string
		values := map[string]bool{}
		for _, s := range summaries {
			if value := setting.of(s); value != "" { // a file written by hand may not say
				each, values[value] = append(each, s.Label+": "+value), true
			}
		}
		if len(values) > 1 {
			lines = append(lines, fmt.Sprintf("The %s differ (%s)", setting.name, strings.Join(each, "; ")))
		}
	}
	return lines
}

// distinct gives each summary a label of its own.
func distinct(summaries []Summary) []Summary {
	summaries = slices.Clone(summaries)
	taken := map[string]bool{}
	for i, s := range summaries {
		name := cmp.Or(s.Label, s.Model, s.URL, "unnamed")
		label := name
		for n := 2; taken[label]; n++ {
			label = fmt.Sprintf("%s (%d)", name, n)
		}
		summaries[i].Label, taken[label] = label, true
	}
	return summaries
}
