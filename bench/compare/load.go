package main

import (
	"context"
	"fmt"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/serve"
	"github.com/penstock-llm/penstock/kernels"
)

const loadClients = 8

// timeLoad measures chat7's throughput in a closed loop, through both servers' OpenAI routes.
func (b *benchmark) timeLoad(ctx context.Context, s shape) error {
	fmt.Printf("\n%s, int8: chat7 from %d clients, %d requests a run\n", s.name, loadClients, b.LoadRequests)
	srv, err := b.serveShape(ctx, s, kernels.Int8)
	if err != nil {
		return err
	}
	defer srv.Stop()
	contenders := []*contender{ours("penstock", func(ctx context.Context, _ string) (timing, error) { return b.perRequest(ctx, srv.URL()) })}
	if b.hasLlamaServer() {
		contenders = append(contenders, peer("llama-server", b.ServerFlags, func(ctx context.Context, flags string) (took timing, err error) {
			err = b.withLlamaServer(ctx, s, flags, func(url string) error {
				if _, err = serve.Measure(ctx, url+"/v1", warmUp, 1, 1, 0); err == nil {
					took, err = b.perRequest(ctx, url)
				}
				return err
			})
			return took, err
		}))
	}
	if err := b.runRounds(ctx, contenders...); err != nil {
		return err
	}
	fmt.Printf("  %-12s %10s %18s\n", "", "requests/s", "penstock over this")
	for _, e := range contenders {
		fmt.Printf("  %-12s %10.3f %18.2f  %.3f %s\n", e.name, 1/e.seconds(), e.seconds()/contenders[0].seconds(), rates(1, e.totals), e.flags())
	}
	return b.draw(panel{title: fmt.Sprintf("%s, int8, %d clients: time for each request served", s.name, loadClients), contenders: contenders})
}

// perRequest is the inverse of throughput.
func (b *benchmark) perRequest(ctx context.Context, url string) (timing, error) {
	level, err := serve.Measure(ctx, url+"/v1", bench.Chat7(), loadClients, b.LoadRequests, 0)
	return timing{total: 1 / level.Throughput}, err
}
