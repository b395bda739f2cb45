package main

import (
	"context"
	"fmt"
	"os"

	"github.com/penstock-llm/penstock/internal/weights/store"
)

func (b *benchmark) timeStartUp(ctx context.Context, _ []shape) error {
	model, err := store.Resolve(ctx, b.RealModel, store.Options{Progress: os.Stderr, Fallback: store.Always})
	if err != nil {
		return err
	}
	fmt.Printf("\n%s, from its folder: process start to ready\n", model.Name)
	var contenders []*contender
	for _, profile := range []string{"int8", "none"} {
		contenders = append(contenders, ours(profile, func(ctx context.Context, _ string) (timing, error) {
			srv, err := b.startServer(ctx, model.Dir, "--quantize="+profile)
			if err != nil {
				return timing{}, err
			}
			srv.Stop()
			return timing{total: srv.TimeToReady.Seconds()}, nil
		}))
	}
	if err := b.runRounds(ctx, contenders...); err != nil {
		return err
	}
	for _, e := range contenders {
		fmt.Printf("  %-9s  %6.2f s  %.2f\n", e.name, e.seconds(), e.totals)
	}
	return nil
}
