package main

import (
	"context"
	"fmt"
	"os"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/weights/store"
)

type downloadCommand struct {
	Model string `arg:"" help:"${model}"`
}

func (c *downloadCommand) Run() error {
	found, err := loader.Resolve(context.Background(), c.Model, store.Options{Progress: os.Stderr, Repair: true})
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(cli.Stdout, found.Dir)
	return err
}
