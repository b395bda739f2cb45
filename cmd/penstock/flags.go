package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/internal/checkpoint"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/store"
	"github.com/penstock-llm/penstock/kernels"
	"github.com/penstock-llm/penstock/kernels/cpu"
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
	Device   string       `default:"auto" help:"Where to run: auto or cpu."`
	Threads  count        `placeholder:"N" help:"CPU threads (default: every core)."`
	Quantize quantization `default:"none" enum:"none,int8" help:"Convert the weights as they load: none or int8."`
}

func (f deviceFlags) openBackend() (kernels.Backend, error) {
	switch {
	case f.Device == "auto" || f.Device == "cpu":
		return cpu.New(cpu.Options{Threads: int(f.Threads)})
	case strings.HasPrefix(f.Device, "cuda"):
		return nil, errors.New("this build has no CUDA backend; use --device cpu or --device auto")
	}
	return nil, fmt.Errorf("there is no device %q; use --device cpu or --device auto", f.Device)
}

// loadedModel is an engine and the backend that it runs on.
type loadedModel struct {
	source  store.Model
	backend kernels.Backend
	engine  *engine.Engine
}

// load fetches the model if need be, and starts an engine for it.
func (f deviceFlags) load(ctx context.Context, model string, o engine.Options, progress io.Writer) (*loadedModel, error) {
	backend, err := f.openBackend()
	if err != nil {
		return nil, err
	}
	m := &loadedModel{backend: backend}
	o.Format = f.Quantize.format()
	if m.source, err = resolve(ctx, model, store.Options{Progress: progress, ConfigOnly: o.RandomWeights}); err == nil {
		m.engine, err = engine.Open(backend, m.source.Dir, o)
	}
	if err != nil {
		return nil, errors.Join(err, backend.Close())
	}
	return m, nil
}

func (m *loadedModel) close() error {
	m.engine.Close()
	return m.backend.Close()
}

// resolve refuses an unsupported architecture before it downloads the weights.
func resolve(ctx context.Context, model string, o store.Options) (store.Model, error) {
	o.Check = func(dir string) error {
		_, err := checkpoint.ReadConfig(dir)
		return err
	}
	return store.Resolve(ctx, model, o)
}
