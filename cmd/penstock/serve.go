package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/text/prompt"
	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/kernels/cuda"
	"github.com/penstock-llm/penstock/server"
)

type serveCommand struct{ cli.ServeFlags }

func (c *serveCommand) Run() error {
	logger, notes := c.newLogger()
	settings, err := settle(c.ModelFlags, c.Model, c.ModelDir)
	if err == nil {
		err = c.serve(settings, logger, notes)
	}
	if err != nil && c.LogFormat == "json" { // a collector might drop a plain line
		logger.Error("failed", "error", err)
		return cli.ErrLogged
	}
	return err
}

func (c *serveCommand) serve(settings *submission.Submission, logger *slog.Logger, notes io.Writer) error {
	ctx, start := cli.UntilSignal(), time.Now()
	host, err := c.listenAddress()
	if err != nil {
		return err
	}
	security, err := c.tlsConfig()
	if err != nil {
		return err
	}
	// The ports open first, so that probes are answered while the model loads.
	httpListener, err := listen(host, c.HTTPPort, "--http-port")
	if err != nil {
		return err
	}
	grpcListener, err := listen(host, c.GRPCPort, "--grpc-port")
	if err != nil {
		return err
	}
	names := c.names(settings)
	srv := server.New(server.Options{
		Names: names, Version: version, Logger: logger,
		APIKey: string(c.APIKey), CORSOrigins: c.corsOrigins(), TLS: security,
		ClientTimeout: c.ClientTimeout, RequestMemory: c.requestMemory(),
	})
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() {
		if err := srv.Serve(httpListener, grpcListener); err != nil {
			fail(failure{err})
		}
	}()
	logger.Info("listening", "http", httpListener.Addr().String(), "grpc", grpcListener.Addr().String(), "version", version)
	if c.PprofPort != nil {
		if err := servePprof(*c.PprofPort, srv, logger); err != nil {
			return err
		}
	}

	// Loading cannot be interrupted, so a signal leaves it behind for the process's exit to end.
	loaded := make(chan *loadedModel, 1)
	go func() {
		model, err := load(ctx, c.ModelFlags, settings, c.engineOptions(), cuda.Options{SkipSelfTest: c.NoSelfTest, Logger: logger}, srv, store.Options{Progress: notes, Fallback: store.Always})
		if err != nil {
			fail(failure{err})
			return
		}
		loaded <- model
	}()
	select {
	case <-ctx.Done():
		// No work has been accepted, so there is none to wait for.
		return errors.Join(failureOf(ctx), srv.Shutdown(context.Background()))
	case model := <-loaded:
		if err := srv.SetModel(model.Model); err != nil {
			return errors.Join(err, srv.Shutdown(context.Background()), model.close())
		}
		limitHeap(model.Engine, logger)
		logReady(logger, names[0], model, time.Since(start))
		if err := model.Engine.Processor().TemplateErr; err != nil && !errors.Is(err, prompt.ErrNoTemplate) {
			logger.Warn("chat requests will be refused", "error", err)
		}
		fmt.Fprintf(notes, "Try: %s\n", c.exampleRequest(httpListener.Addr(), names[0], model.Engine))
		if err := watch(ctx, engine.NewReplicas(model.engines...).Err); err != nil {
			err = frontend.Explain(err, "")
			fail(failure{fmt.Errorf("the engine failed: %w", err)})
		}
		// Closing the model would wait for its step, which may be long or stuck. The exit frees it.
		c.drain(srv, logger)
		return failureOf(ctx)
	}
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

// newLogger also gives a writer for lines meant for a person, which in a JSON log are records too.
func (c *serveCommand) newLogger() (*slog.Logger, io.Writer) {
	if c.LogFormat == "json" {
		handler := slog.NewJSONHandler(os.Stderr, nil)
		return slog.New(handler), slog.NewLogLogger(handler, slog.LevelInfo).Writer()
	}
	return slog.New(slog.NewTextHandler(os.Stderr, nil)), os.Stderr
}

func listen(host string, port uint16, flag string) (net.Listener, error) {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(int(port))))
	if err != nil {
		return nil, fmt.Errorf("%w; choose another %s or --host", err, flag)
	}
	return listener, nil
}

func (c *serveCommand) engineOptions() engine.Options {
	return engine.Options{
		RandomWeights:  c.RandomWeights,
		NoPrefixCache:  c.NoPrefixCache,
		WarmUp:         warmUp,
		KVPages:        int(c.KVPages),
		PageSize:       int(c.PageSize),
		MaxContext:     int(c.MaxContext),
		MaxBatchTokens: int(c.MaxBatchTokens),
		PrefillBatch:   int(c.PrefillBatch),
		DecodeBatch:    int(c.DecodeBatch),
		MaxQueue:       int(c.MaxQueue),
		QueueTimeout:   c.QueueTimeout,
		StallTimeout:   c.StallTimeout,
	}
}

func logReady(logger *slog.Logger, name string, model *loadedModel, elapsed time.Duration) {
	if reward := model.Engine.Reward(); reward != nil {
		logger.Info("reward model", describe(model.RewardName, reward.Info())...)
	}
	for _, replica := range model.Replicas {
		logger.Info("replica", describe(name, replica.Info())...)
	}
	logger.Info("ready", append(describe(name, model.Engine.Info()), "seconds", elapsed.Round(time.Millisecond).Seconds())...)
}

func describe(name string, info engine.Info) []any {
	fields := []any{"model", name, "architecture", info.Architecture, "profile", info.Profile}
	if info.Device != "cpu" {
		fields = append(fields, "activations", info.Activations)
	}
	return append(fields,
		"device", info.Device, "hardware", info.DeviceDescription, "weight_bytes", info.WeightBytes,
		"kv_pages", info.Pages, "page_size", info.PageSize, "page_bytes", info.PageBytes, "kv_dtype", info.KVType, "context", info.Context)
}

// watch returns the first error of check, or nil when the context ends.
func watch(ctx context.Context, check func() error) error {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for {
		if err := check(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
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
