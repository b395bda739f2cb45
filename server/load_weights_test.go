package server

import (
	"context"
	"encoding/json/v2"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/penstock-llm/penstock/internal/testing/testutil"
)

// demand is the shape of a caller's requests.
type demand struct{ prompt, n, tokens int }

func (d demand) generated() float64 { return float64(d.n * d.tokens) }
func (d demand) all() float64       { return float64(d.prompt) + d.generated() }

// BenchmarkWeights has two callers, of weights 1 and 3, each ask for more than the batch holds. It reports the ratio of
// the tokens generated for them, and that with prompts included, and fails unless the latter is within a tenth of 3.
func BenchmarkWeights(b *testing.B) {
	path := buildProgram(b)
	usual, long, wide, wordy := demand{4, 1, 20}, demand{4, 1, 60}, demand{4, 16, 20}, demand{100, 1, 20}
	for _, c := range []struct {
		name         string
		light, heavy demand
	}{
		{"equal", usual, usual},
		{"light asks for long replies", long, usual},
		{"light asks for many choices", wide, usual},
		{"heavy asks for many choices", usual, wide},
		{"light sends long prompts", wordy, usual},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				p := withFlags("--no-prefix-cache").start(b, path)
				generated, all := contend(b, p, c.light, c.heavy)
				b.ReportMetric(generated, "generated-ratio")
				b.ReportMetric(all, "all-tokens-ratio")
				if !(math.Abs(all-3) <= 0.3) {
					b.Errorf("the ratio is %.2f, or %.2f with prompts", generated, all)
				}
				p.stop(b)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

// contend measures by tokens and not by time, so that the requests in flight at either end count for little on any machine.
func contend(b *testing.B, p *program, light, heavy demand) (generated, all float64) {
	const settling, measured = 25_000, 250_000
	ctx, cancel := context.WithCancel(b.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer cancel()
	lightDone, heavyDone := light.saturate(ctx, b, p, "light", &clients), heavy.saturate(ctx, b, p, "heavy", &clients)
	after := func(tokens float64) (lights, heavies float64) {
		for lights*light.generated()+heavies*heavy.generated() < tokens && !b.Failed() {
			time.Sleep(10 * time.Millisecond)
			lights, heavies = float64(lightDone.Load()), float64(heavyDone.Load())
		}
		return lights, heavies
	}
	lightsBefore, heaviesBefore := after(settling)
	lights, heavies := after(settling + measured)
	requests := (heavies - heaviesBefore) / (lights - lightsBefore)
	return requests * heavy.generated() / light.generated(), requests * heavy.all() / light.all()
}

// saturate keeps 400 sequences open until ctx ends, and counts the requests that finish.
func (d demand) saturate(ctx context.Context, b *testing.B, p *program, caller string, clients *sync.WaitGroup) *atomic.Int64 {
	const sequences = 400
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: sequences}}
	b.Cleanup(client.CloseIdleConnections)
	body := string(testutil.Must(json.Marshal(obj{"prompt": ids(d.prompt, 0), "n": d.n, "max_tokens": d.tokens, "ignore_eos": true})))
	var done atomic.Int64
	for range sequences / d.n {
		clients.Go(func() {
			for ctx.Err() == nil {
				if _, err := p.call(client, caller, completionsPath, body); err != nil {
					b.Error(err)
					return
				}
				done.Add(1)
			}
		})
	}
	return &done
}
