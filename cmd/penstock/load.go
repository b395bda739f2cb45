package main

import (
	"context"
	"errors"
	"io"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/store"
	"github.com/penstock-llm/penstock/kernels"
)

// loadedModel is an engine and the backend that it runs on.
type loadedModel struct {
	source  store.Model
	backend kernels.Backend
	engine  *engine.Engine
}

// load fetches the model if need be, and starts an engine for it.
func (f deviceFlags) load(ctx context.Context, model string, o engine.Options, progress io.Writer) (*loadedModel, error) {
	backend, err := f.openDevice(progress)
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
