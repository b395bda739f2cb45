package main

import (
	"context"
	"fmt"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/floor"
	"github.com/penstock-llm/penstock/kernels"
)

func (b *benchmark) timeChat7(ctx context.Context, s shape, format kernels.Format) error {
	fmt.Printf("\n%s, %s: one chat7 request; penstock over HTTP, the peers' bare engines\n", s.name, format)
	srv, err := b.serveShape(ctx, s, format)
	if err != nil {
		return err
	}
	defer srv.Stop()
	w, model := bench.Chat7(), floor.Model{Config: s.config, Format: format}
	contenders := append([]*contender{ours("penstock", srv.timer(w))}, b.peerEngines(s, format, w)...)
	peak, err := b.runRoundsWithPeak(ctx, contenders...)
	if err != nil {
		return err
	}

	least := model.Seconds(w, peak)
	fmt.Printf("  %-12s %8s %7s %10s %10s %13s\n", "", "seconds", "× floor", "× penstock", "prefill, s", "of int8 peak")
	for _, e := range contenders {
		prefill := median(e.prefills)
		fmt.Printf("  %-12s %8.2f %7.2f %10.2f %10.2f %12.0f%%  %.2f %s\n", e.name, e.seconds(), e.seconds()/least, e.seconds()/contenders[0].seconds(),
			prefill, 100*model.PrefillMatmuls(w.InputTokens)/prefill/peak.Int8, e.totals, e.flags())
	}
	fmt.Printf("  %-12s %8.2f\n", "floor", least)
	if err := srv.printMemory(); err != nil {
		return err
	}
	return b.draw(panel{fmt.Sprintf("%s, %s, one request", s.name, format), contenders, least})
}
