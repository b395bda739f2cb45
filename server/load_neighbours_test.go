package server

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

var hostileFor = flag.Duration("hostile", 4*time.Second, "how long BenchmarkNeighbours keeps up each hostile input")

// A request may take longer than alone by either of these.
const (
	allowedDelay = 250 * time.Millisecond
	allowedSteps = 10
)

// BenchmarkNeighbours sends small requests beside each hostile input, with its key ("same") and with another ("other").
// It reports what they take beyond their time alone, and the server's peak memory beyond its idle size, and fails past the bounds.
func BenchmarkNeighbours(b *testing.B) {
	path := buildProgram(b)
	for _, h := range hostilities(b) {
		b.Run(h.name, func(b *testing.B) {
			for b.Loop() {
				p := h.start(b, path)
				h.measure(b, p)
				p.stop(b)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func (h hostility) measure(b *testing.B, p *program) {
	const small = `{"prompt": "Hello there", "max_tokens": 4, "ignore_eos": true}`
	neighbours := []*neighbour{
		{name: "same", caller: "hostile", path: completionsPath, body: small},
		{name: "other", caller: "other", path: completionsPath, body: small},
	}
	if h.tokenizes {
		neighbours = append(neighbours, &neighbour{name: "80KB", caller: "other", path: "/tokenize", body: `{"prompt": "` + strings.Repeat("the dam ", 10_000) + `"}`})
	}
	for _, n := range neighbours {
		n.timeAlone(b, p)
	}
	idle := p.memory("VmRSS")
	allowed := p.pool + DefaultRequestMemory

	lasts := *hostileFor
	if h.slow {
		lasts *= 3
	}
	ctx, cancel := context.WithTimeout(b.Context(), lasts)
	defer cancel()
	var all sync.WaitGroup
	for _, n := range neighbours {
		all.Go(func() { n.keepAsking(ctx, p) })
	}
	outcomes := launch(ctx, p.addresses, h.attacks)
	if !quietens(p) {
		b.Error("the server is busy or silent 2 s after its callers have left")
	}
	all.Wait()

	grown, failed := p.memory("VmHWM")-idle, 0
	summary := fmt.Sprintf("hostile: %v; %d MiB idle, %d more at the peak, %d more allowed", outcomes, idle>>20, grown>>20, allowed>>20)
	for _, n := range neighbours {
		summary += "\n" + n.report(b)
		failed += len(n.failures)
	}
	b.Log(summary) // a benchmark that fails prints no metrics
	b.ReportMetric(milliseconds(neighbours[0].alone.took), "alone-ms")
	b.ReportMetric(float64(failed), "failed")
	b.ReportMetric(float64(grown>>20), "grown-MiB")
	b.ReportMetric(float64(allowed>>20), "allowed-MiB")
	if grown > allowed {
		b.Error("the server outgrew its KV pool and its budget")
	}
}

// quietens waits for the server to hold no request, and to leave the processor alone.
func quietens(p *program) bool {
	for range 20 {
		if p.busy() {
			continue
		}
		metrics, err := p.call(newcomer, "", "/metrics", "")
		if err != nil || total(metrics, "requests_running")+total(metrics, "requests_waiting") == 0 {
			return err == nil
		}
	}
	return false
}

// newcomer makes a new connection for each request, which is the harder case.
var newcomer = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}

// neighbour sends one request again and again.
type neighbour struct {
	name, caller, path, body string
	alone                    timing
	beside                   []timing
	failures                 []error
}

// timing is one request, between two readings of the metrics. Its steps include those taken during the readings.
type timing struct {
	took, probe time.Duration
	steps       int
	// shared is whether the device ran others' requests. Only then can steps account for a delay.
	shared bool
}

func (n *neighbour) ask(p *program) (timing, error) {
	var replies [3]string
	var took [3]time.Duration
	for i, request := range [][2]string{{"/metrics"}, {n.path, n.body}, {"/metrics"}} {
		start := time.Now()
		reply, err := p.call(newcomer, n.caller, request[0], request[1])
		if err != nil {
			return timing{}, err
		}
		replies[i], took[i] = reply, time.Since(start)
	}
	const neighboursTokens = 100 // more than they compute themselves
	before, after := replies[0], replies[2]
	rise := func(name string) float64 { return total(after, name) - total(before, name) }
	return timing{
		took: took[1], probe: max(took[0], took[2]), steps: int(rise("tokens_per_step_count")),
		shared: rise("tokens_per_step_sum") > neighboursTokens,
	}, nil
}

func (n *neighbour) timeAlone(b *testing.B, p *program) {
	timings := make([]timing, 9)
	for i := range timings {
		var err error
		timings[i], err = n.ask(p)
		testutil.NoError(b, err)
	}
	slices.SortFunc(timings, func(x, y timing) int { return int(x.took - y.took) })
	n.alone = timings[len(timings)/2]
}

func (n *neighbour) keepAsking(ctx context.Context, p *program) {
	for ; ctx.Err() == nil; pause(ctx, 50*time.Millisecond) {
		if t, err := n.ask(p); err != nil {
			n.failures = append(n.failures, err)
		} else {
			n.beside = append(n.beside, t)
		}
	}
}

// report gives the median and the worst of what the requests took beyond their time alone.
func (n *neighbour) report(b *testing.B) string {
	if len(n.failures) > 0 {
		b.Errorf("%s: %d requests failed, first with %v", n.name, len(n.failures), n.failures[0])
	}
	if len(n.beside) == 0 {
		return n.name + ": none was answered"
	}
	var delays, steps, probes []float64
	late := 0
	for _, t := range n.beside {
		delay, extra := t.took-n.alone.took, t.steps-n.alone.steps
		delays, steps, probes = append(delays, milliseconds(delay)), append(steps, float64(extra)), append(probes, milliseconds(t.probe))
		if delay > allowedDelay && (extra > allowedSteps || !t.shared) || t.probe > allowedDelay { // a slow reading would hide a stall
			late++
		}
	}
	if late > 0 {
		b.Errorf("%s: %d requests were late by more than %v and %d steps", n.name, late, allowedDelay, allowedSteps)
	}
	spread := func(unit string, values []float64) string {
		slices.Sort(values)
		median, worst := values[len(values)/2], values[len(values)-1]
		b.ReportMetric(median, n.name+"-median-"+unit)
		b.ReportMetric(worst, n.name+"-worst-"+unit)
		return fmt.Sprintf("%+.0f %s (worst %+.0f)", median, unit, worst)
	}
	return fmt.Sprintf("%s: %.1f ms alone; %d took %s, %s; /metrics took up to %.0f ms",
		n.name, milliseconds(n.alone.took), len(n.beside), spread("ms", delays), spread("steps", steps), slices.Max(probes))
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
