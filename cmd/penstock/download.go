package main

import (
	"context"
	"fmt"
	"os"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/weights/store"
)

type downloadCommand struct {
	Model string `arg:"" help:"${model}"`
}

func (c *downloadCommand) Run() error {
	found, err := resolve(context.Background(), c.Model, store.Options{Progress: os.Stderr, Repair: true})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(cli.Stdout, found.Dir)
	return err
}

// resolve refuses an unsupported architecture before it downloads the weights.
func resolve(ctx context.Context, name string, o store.Options) (store.Model, error) {
	o.Check = func(dir string) error {
		_, err := model.ReadConfig(dir)
		return err
	}
	return store.Resolve(ctx, name, o)
}
