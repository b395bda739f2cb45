package main

import (
	"context"
	"os"

	"github.com/penstock-llm/penstock/bench/internal/serve"
)

// serve times a real server from the outside.
func (b *bundle) serve(t trial) func(context.Context, *os.File) error {
	return func(ctx context.Context, log *os.File) error {
		server, err := serve.Start(ctx, b.program("penstock"), t.folder, log, device, "--random-weights", "--quantize="+t.format.String())
		if err != nil {
			return t.skipIfTooLarge(err)
		}
		defer server.Stop()
		b.noteLibrary(server.Hardware)
		result := &serveResult{Name: t.name, setting: t.setting(), ReadySeconds: server.TimeToReady.Seconds(), KVTokens: server.Pages * server.PageSize}
		b.report.Serving = append(b.report.Serving, result)
		for _, concurrency := range t.concurrency {
			if _, err := t.sendRounds(ctx, server.URL(), concurrency, t.warmups); err != nil { // this captures the graphs
				return err
			}
			level, err := t.sendRounds(ctx, server.URL(), concurrency, t.rounds)
			if err != nil {
				return err
			}
			result.Levels = append(result.Levels, level)
		}
		return nil
	}
}
