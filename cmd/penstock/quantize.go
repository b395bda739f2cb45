package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/loader/device"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/quantize"
	"github.com/penstock-llm/penstock/internal/quantize/corpus"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/kernels"
)

type quantizeCommand struct {
	Model   string             `arg:"" help:"${model}"`
	Dest    string             `arg:"" help:"Where to put the result: a folder, or s3://bucket/prefix."`
	Profile submission.Profile `required:"" enum:"int8,fp8,int4" help:"The weights' format: int8, fp8 or int4."`

	Calibration   string `xor:"calibration" placeholder:"FILE" help:"For int4: text, or JSONL of conversations or texts, like what the model will read (default: text that it writes)."`
	NoCalibration bool   `xor:"calibration" help:"For int4: round each weight by itself, which is quick but less accurate."`
	Force         bool   `help:"Replace a model that penstock published at the destination."`

	Device  device.Name `default:"auto" help:"Where calibration runs the model: auto (a GPU if there is one), cpu, cuda or cuda:N."`
	Threads cli.Count   `placeholder:"N" help:"CPU threads (default: every core)."`
}

func (c *quantizeCommand) Validate() error {
	if c.Calibration != "" && c.Profile != "int4" {
		return errors.New("--calibration: only --profile int4 is calibrated; leave it out")
	}
	return nil
}

func (c *quantizeCommand) Run() error {
	ctx := cli.UntilSignal()
	text, err := c.readCalibration()
	if err != nil {
		return err
	}
	defer text.Close()
	source, err := loader.Resolve(ctx, c.Model, store.Options{Progress: os.Stderr})
	if err != nil {
		return err
	}
	config, err := model.ReadConfig(source.Dir)
	if err != nil {
		return err
	}
	if config.Conv1D {
		fmt.Fprintln(os.Stderr, "The result is for penstock: transformers refuses GPT-2's layers once they are quantized.")
	}
	o := quantize.Options{Format: c.Profile.Format(), Threads: int(c.Threads), Progress: os.Stderr, Calibration: c.calibration(config, text)}
	err = store.Publish(ctx, c.Dest,
		store.PublishOptions{
			Force: c.Force, Progress: os.Stderr, Profile: string(c.Profile),
			Source: c.Model, SourceDir: source.Dir, SourceRevision: source.Revision,
		},
		func(dir string) error { return quantize.Write(ctx, dir, source.Dir, o) })
	if errors.Is(err, context.Canceled) {
		return fmt.Errorf("interrupted before %s was published; run the command again", c.Dest)
	}
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(cli.Stdout, c.Dest)
	return err
}

func (c *quantizeCommand) readCalibration() (corpus.Corpus, error) {
	if c.Calibration == "" {
		return corpus.Corpus{}, nil
	}
	text, err := corpus.Open(c.Calibration)
	if err == nil && text.Empty() {
		err = fmt.Errorf("%s is empty; give some pages of text like what the model will read, or leave out --calibration", c.Calibration)
	}
	return text, err
}

// calibration is nil if there is to be none.
func (c *quantizeCommand) calibration(config *model.Config, text corpus.Corpus) *quantize.Calibration {
	if c.Profile != "int4" || c.NoCalibration {
		return nil
	}
	if config.Task == model.Classify && text.Empty() {
		fmt.Fprintln(os.Stderr, "A reward model cannot write its own calibration text, so this is as with --no-calibration. "+
			"For more accurate scores, add --calibration FILE, with conversations like those it will judge.")
		return nil
	}
	flags, notes := cli.DeviceFlags{Device: c.Device, Threads: c.Threads}, io.Writer(os.Stderr)
	return &quantize.Calibration{Text: text, OpenBackend: func() (kernels.Backend, error) {
		defer func() { notes = io.Discard }() // every layer makes the same choice
		return flags.Open(notes)
	}}
}
