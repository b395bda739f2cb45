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

// BenchmarkWeights has two callers, of weights 1 and 3, each ask for more than the batch holds. It reports the ratio of
// the tokens that they get, prompts included, and fails unless that is within a tenth of 3.
func BenchmarkWeights(b *testing.B) {
	path := buildProgram(b)
	usual, long, wide, wordy := demand{8, 1, 50}, demand{8, 1, 200}, demand{8, 16, 50}, demand{200, 1, 50}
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
				ratio := contend(b, p, c.light, c.heavy)
				if b.ReportMetric(ratio, "heavy/light"); !(math.Abs(ratio-3) <= 0.3) {
					b.Errorf("the ratio is %.2f", ratio)
				}
				p.stop(b)
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func contend(b *testing.B, p *program, light, heavy demand) (ratio float64) {
	const settling, measured = 2 * time.Second, 8 * time.Second
	ctx, cancel := context.WithCancel(b.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer cancel()
	lightTokens, heavyTokens := light.saturate(ctx, b, p, "light", &clients), heavy.saturate(ctx, b, p, "heavy", &clients)
	time.Sleep(settling)
	lightTokens.Store(0)
	heavyTokens.Store(0)
	time.Sleep(measured)
	return float64(heavyTokens.Load()) / float64(lightTokens.Load())
}

// saturate keeps 400 sequences open until ctx ends, and counts the tokens of the requests that finish.
func (d demand) saturate(ctx context.Context, b *testing.B, p *program, caller string, clients *sync.WaitGroup) *atomic.Int64 {
	const sequences = 400
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: sequences}}
	b.Cleanup(client.CloseIdleConnections)
	body := string(testutil.Must(json.Marshal(obj{"prompt": ids(d.prompt, 0), "n": d.n, "max_tokens": d.tokens, "ignore_eos": true})))
	var tokens atomic.Int64
	for range sequences / d.n {
		clients.Go(func() {
			for ctx.Err() == nil {
				if _, err := p.call(client, caller, completionsPath, body); err != nil {
					b.Error(err)
					return
				}
				tokens.Add(int64(d.prompt + d.n*d.tokens))
			}
		})
	}
	return &tokens
}
