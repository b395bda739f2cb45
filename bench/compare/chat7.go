package main

import (
	"context"
	"fmt"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/floor"
	"github.com/penstock-llm/penstock/kernels"
)

// memoryAllowance is what the server may hold beyond its weights and the KV pages that it touched.
const memoryAllowance = 300e6

// integerFormats are timed against the peers' Q8_0 and Q4_0.
var integerFormats = []kernels.Format{kernels.Int8, kernels.Int4}

func (b *benchmark) timeChat7(ctx context.Context, s shape) error {
	for _, format := range integerFormats {
		if err := b.timeChat7In(ctx, s, format); err != nil {
			return err
		}
	}
	return nil
}

func (b *benchmark) timeChat7In(ctx context.Context, s shape, format kernels.Format) error {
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
	if err := printMemory(ctx, srv); err != nil {
		return err
	}
	return b.draw(panel{fmt.Sprintf("%s, %s, one request", s.name, format), contenders, least})
}

func printMemory(ctx context.Context, srv *server) error {
	peak, known := srv.peakResident()
	if !known {
		fmt.Println("  memory: not measured, since it is read from Linux's /proc")
		return nil
	}
	// The few partly filled pages that were touched and freed are missed, which only makes the limit stricter.
	pages, err := srv.metrics(ctx, "penstock_kv_pages_used", "penstock_kv_pages_cached")
	if err != nil {
		return err
	}
	capacity, err := srv.metrics(ctx, "penstock_kv_pages_capacity")
	if err != nil {
		return err
	}
	weights, kv := srv.WeightBytes, pages*srv.PageBytes
	limit, verdict := weights+kv+memoryAllowance, "within"
	if peak > limit {
		verdict = "ABOVE"
	}
	fmt.Printf("  memory: %.0f MB at its peak, %s %.0f MB: weights %.0f + KV pages touched %.0f + %.0f\n",
		peak/1e6, verdict, limit/1e6, weights/1e6, kv/1e6, memoryAllowance/1e6)
	fmt.Printf("  memory with the rest of the pool added: %.2f GiB\n", (peak+(capacity-pages)*srv.PageBytes)/gibibyte)
	return nil
}
