package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/server"
)

type serveCommand struct{ cli.ServeFlags }

func (c *serveCommand) Run() error {
	log, notes := c.openLog()
	defer log.Flush()
	err := c.serve(log.Logger(), notes)
	log.Uncap()
	switch {
	case err == nil:
		return nil
	case c.LogFormat == "json": // a collector might drop a plain line
		log.Logger().Error("failed", "error", err)
	default:
		fmt.Fprintln(notes, "penstock:", err)
	}
	return cli.ErrLogged
}

func (c *serveCommand) serve(logger *slog.Logger, notes io.Writer) error {
	settings, options, err := c.settle(notes)
	if err != nil {
		return err
	}
	ctx, fail := context.WithCancelCause(cli.UntilSignal())
	defer fail(nil)
	// The ports open first, so that probes are answered while the model loads.
	names := c.names(settings)
	srv, address, err := c.listen(names, logger, func(err error) { fail(failure{err}) })
	if err != nil {
		return err
	}
	if err := srv.Open(ctx, options); err != nil {
		fail(failure{err}) // unless a signal or a listener ended ctx first
		return errors.Join(failureOf(ctx), srv.Shutdown(context.Background()))
	}
	limitHeap(srv.Model().Engines[0], c.requestMemory(), logger)
	if srv.Model().Engines[0].Info().Task == model.Generate {
		fmt.Fprintf(notes, "Playground: %s\n", c.localURL(address, "/playground"))
	}
	fmt.Fprintf(notes, "Try: %s\n", c.exampleRequest(address, names[0], srv.Model().Engines[0]))
	if err := watch(ctx, srv.Err); err != nil {
		fail(failure{fmt.Errorf("the engine failed: %w", err)})
	}
	c.drain(srv, logger)
	return failureOf(ctx)
}

// settle reads the submission, and puts the flags over it.
func (c *serveCommand) settle(notes io.Writer) (*submission.Submission, server.OpenOptions, error) {
	settings, err := readSubmission(c.ModelFlags)
	if err != nil {
		return nil, server.OpenOptions{}, err
	}
	settings.Model = cmp.Or(settings.Model, c.ModelDir)
	options, err := loader.Settle(c.openOptions(notes), settings, store.Always)
	return settings, server.OpenOptions(options), err
}

func (c *serveCommand) openOptions(progress io.Writer) loader.Options {
	o := modelOptions(c.Model, c.ModelFlags, progress)
	o.KVPages, o.PageSize, o.MaxContext, o.NoPrefixCache = int(c.KVPages), int(c.PageSize), int(c.MaxContext), c.NoPrefixCache
	o.MaxBatchTokens, o.PrefillBatch, o.DecodeBatch = int(c.MaxBatchTokens), int(c.PrefillBatch), int(c.DecodeBatch)
	o.MaxQueue, o.QueueTimeout, o.StallTimeout = int(c.MaxQueue), timeout(c.QueueTimeout), timeout(c.StallTimeout)
	o.RandomWeights, o.NoSelfTest, o.NoWarmUp = c.RandomWeights, c.NoSelfTest, !warmUp
	return o
}

// names has the main one first.
func (c *serveCommand) names(settings *submission.Submission) []string {
	names := c.Name
	if len(names) == 0 {
		names = append([]string{cmp.Or(settings.Name, c.ModelName, store.Name(settings.Model))}, settings.Aliases...)
	}
	if c.ModelName != "" {
		return append([]string{c.ModelName}, names...) // the server drops a repeated one
	}
	return names
}

// failure is a reason to stop serving, other than being asked to.
type failure struct{ error }

func failureOf(ctx context.Context) error {
	f, _ := errors.AsType[failure](context.Cause(ctx))
	return f.error
}

// watch returns the first error of check, or nil when the context ends.
func watch(ctx context.Context, check func() error) error {
	for {
		if err := check(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Second):
		}
	}
}

func (c *serveCommand) drain(srv *server.Server, logger *slog.Logger) {
	ctx := context.Background()
	if c.DrainTimeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.DrainTimeout)
		defer cancel()
	}
	logger.Info("draining", "timeout", c.DrainTimeout.String())
	if err := srv.Shutdown(ctx); err != nil {
		logger.Warn("some requests were cut short; raise --drain-timeout to let them finish", "error", err)
	}
}

// impliesServe is true of a command line that starts with one of KServe's flags: a container's
// arguments replace its default command.
func impliesServe(args []string) bool {
	flag, _, _ := strings.Cut(args[0], "=")
	return slices.Contains([]string{"--model_name", "--model_dir", "--http_port", "--grpc_port"}, flag)
}
