package main

import (
	"context"
	"fmt"
	"os"

	"github.com/penstock-llm/penstock/internal/store"
)

type downloadCommand struct {
	Model string `arg:"" help:"${model}"`
}

func (c *downloadCommand) Run() error {
	found, err := resolve(context.Background(), c.Model, store.Options{Progress: os.Stderr, Verify: true})
	if err != nil {
		return err
	}
	_, err = fmt.Println(found.Dir)
	return err
}
