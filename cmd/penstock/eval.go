package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/quantize/corpus"
	"github.com/penstock-llm/penstock/internal/quantize/eval"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/weights/store"
)

type evalCommand struct {
	Model string `arg:"" help:"${model}"`
	Text  string `required:"" placeholder:"FILE" help:"Text to predict, or JSONL of conversations or texts."`
	JSON  bool   `help:"Print the figures as JSON."`

	cli.DeviceFlags

	Against         string             `placeholder:"MODEL" help:"A reference with the same tokenizer; it may be MODEL itself."`
	AgainstQuantize submission.Profile `default:"none" help:"As --quantize, for the reference. Its KV cache is always in 16 bits."`
	Window          cli.Count          `placeholder:"N" help:"Tokens that the model sees at once (default: 1024, or its context if shorter)."`
	MaxTokens       cli.Count          `env:"PENSTOCK_EVAL_MAX_TOKENS" placeholder:"N" help:"Stop after this many tokens (default: the whole text)."`
}

func (c *evalCommand) Validate() error {
	if c.Against == "" && c.AgainstQuantize != "none" {
		return errors.New("--against-quantize: needs --against")
	}
	return nil
}

func (c *evalCommand) Run() (err error) {
	text, err := corpus.Open(c.Text)
	if err != nil {
		return err
	}
	defer text.Close()
	backend, err := c.Open(os.Stderr)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, backend.Close()) }()

	subject, err := findSubject(c.Model, c.Quantize)
	if err != nil {
		return err
	}
	subject.FP8Cache, subject.Arithmetic = c.KVDType == "fp8", c.Activations
	options := eval.Options{Window: int(c.Window), MaxTokens: int(c.MaxTokens), OnWindow: func(done, total int) {
		fmt.Fprintf(os.Stderr, "scored %d of %d tokens\n", done, total)
	}}
	if c.Against != "" {
		if options.Against, err = findSubject(c.Against, c.AgainstQuantize); err != nil {
			return err
		}
	}
	report, err := eval.Run(backend, text, *subject, options)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(report)
	}
	return printReport(report)
}

func findSubject(model string, profile submission.Profile) (*eval.Subject, error) {
	found, err := loader.Resolve(context.Background(), model, store.Options{Progress: os.Stderr})
	if err != nil {
		return nil, err
	}
	return &eval.Subject{Dir: found.Dir, Format: profile.Format()}, nil
}

func printReport(r eval.Report) error {
	table := tabwriter.NewWriter(cli.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "tokens\t%d\nwindow\t%d\nperplexity\t%.4f\n", r.Tokens, r.Window, r.Perplexity)
	if against := r.Against; against != nil {
		fmt.Fprintf(table, "reference perplexity\t%.4f\n", against.Perplexity)
		fmt.Fprintf(table, "perplexity change\t%+.2f%%\n", 100*(r.Perplexity/against.Perplexity-1))
		fmt.Fprintf(table, "KL divergence\t%.6f\n", against.KL)
		fmt.Fprintf(table, "top-token agreement\t%.2f%%\n", 100*against.Agreement)
	}
	return table.Flush()
}
