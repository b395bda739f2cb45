package main

import (
	"context"
	"fmt"
	"time"

	"github.com/penstock-llm/penstock/internal/checkpoint"
	"github.com/penstock-llm/penstock/internal/store"
	"github.com/penstock-llm/penstock/kernels"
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

// quantization is a flag that names a weight format.
type quantization string

func (q quantization) format() kernels.Format {
	if q == "int8" {
		return kernels.Int8
	}
	return kernels.AsStored
}

// deviceFlags say where and how a model runs.
type deviceFlags struct {
	Device   device       `default:"auto" help:"Where to run: auto (a GPU if there is one), cpu, cuda or cuda:N."`
	Threads  count        `placeholder:"N" help:"CPU threads (default: every core)."`
	Quantize quantization `default:"none" enum:"none,int8" help:"Convert the weights as they load: none or int8."`
}

// resolve refuses an unsupported architecture before it downloads the weights.
func resolve(ctx context.Context, model string, o store.Options) (store.Model, error) {
	o.Check = func(dir string) error {
		_, err := checkpoint.ReadConfig(dir)
		return err
	}
	return store.Resolve(ctx, model, o)
}
