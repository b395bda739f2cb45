package main

import (
	"context"
	"fmt"
	"time"

	"github.com/penstock-llm/penstock/internal/checkpoint"
	"github.com/penstock-llm/penstock/internal/store"
	"github.com/penstock-llm/penstock/internal/submission"
)

// count is a flag that cannot be negative.
type count int

func (c count) Validate() error {
	if c < 0 {
		return fmt.Errorf("must not be negative, but is %d", c)
	}
	return nil
}

func checkTimeout(flag string, timeout time.Duration) error {
	if timeout < 0 {
		return fmt.Errorf("%s: must not be negative; 0 is no limit", flag)
	}
	return nil
}

// deviceFlags say where and how a model runs.
type deviceFlags struct {
	Device   device             `default:"auto" help:"Where to run: auto (a GPU if there is one), cpu, cuda or cuda:N; cuda:0,1 or cuda:all serves a replica on each."`
	Threads  count              `placeholder:"N" help:"CPU threads (default: every core)."`
	Quantize submission.Profile `default:"none" help:"Convert the weights as they load: none, int8, fp8 or int4."`
	KVDType  string             `name:"kv-dtype" default:"auto" enum:"auto,fp8" help:"The KV cache's type: auto (16 bits), or fp8 for twice the pages."`
}

// resolve refuses an unsupported architecture before it downloads the weights.
func resolve(ctx context.Context, model string, o store.Options) (store.Model, error) {
	o.Check = func(dir string) error {
		_, err := checkpoint.ReadConfig(dir)
		return err
	}
	return store.Resolve(ctx, model, o)
}
