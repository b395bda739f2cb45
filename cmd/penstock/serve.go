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
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/prompt"
	"github.com/penstock-llm/penstock/internal/store"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/kernels/cuda"
	"github.com/penstock-llm/penstock/server"
)

type serveCommand struct {
	Model string `arg:"" optional:"" help:"${model} A submission may name it instead."`

	Name     []string `placeholder:"NAME" help:"The model's name in requests; repeat it for aliases (default: the hub name, or the folder's)."`
	Host     string   `default:"127.0.0.1" help:"Address to listen on; 0.0.0.0 accepts other machines."`
	HTTPPort uint16   `name:"http-port" aliases:"http_port" default:"8080" help:"HTTP port; 0 picks a free one."`
	GRPCPort uint16   `name:"grpc-port" aliases:"grpc_port" default:"8081" help:"gRPC port; 0 picks a free one."`

	kserveFlags
	accessFlags
	modelFlags

	KVPages       count `name:"kv-pages" placeholder:"N" help:"Pages in the KV cache (default: sized from free memory)."`
	PageSize      count `default:"32" help:"Tokens in a page."`
	NoPrefixCache bool  `help:"Do not keep finished requests' pages for later ones."`
	MaxContext    count `placeholder:"N" help:"Most tokens of prompt plus output (default: the model's, or what the pages hold)."`

	MaxBatchTokens count `placeholder:"N" help:"Most tokens in a step (default: 512, or 8192 on a GPU)."`
	PrefillBatch   count `placeholder:"N" help:"Most prompts in a step (default: as --decode-batch)."`
	DecodeBatch    count `placeholder:"N" help:"Most sequences in a step (default: 256, or 1024 on a GPU)."`

	MaxQueue      count         `default:"8192" help:"Most requests that may wait."`
	QueueTimeout  time.Duration `default:"2m" help:"Longest wait in the queue; 0 is no limit."`
	DrainTimeout  time.Duration `default:"30s" help:"How long accepted requests may take to finish at shutdown; 0 is no limit."`
	StallTimeout  time.Duration `default:"2m" help:"Longest step before the device counts as failed; 0 is no limit."`
	ClientTimeout time.Duration `default:"30s" help:"How long a client may take no data, or take over its headers or 64 KiB of a body."`
	RequestMemory count         `placeholder:"MIB" help:"Most MiB of open requests' bodies together (default: 256, or less in a small container)."`

	PprofPort     *uint16 `name:"pprof-port" placeholder:"PORT" help:"Serve Go's profiles on this loopback port; 0 picks a free one."`
	RandomWeights bool    `help:"For benchmarks: make up the weights, so that only config.json is needed."`
	NoSelfTest    bool    `hidden:"" env:"-"` // for the GPU bundle, which reports on the kernels itself
	LogFormat     string  `default:"text" enum:"text,json" help:"Format of the log on stderr: text or json."`
}

func (c *serveCommand) Validate() error {
	for i, name := range c.Name {
		if c.Name[i] = strings.TrimSpace(name); c.Name[i] == "" { // as in "main, alias"
			return errors.New("--name: must not be empty")
		}
	}
	if c.Host == "" { // which would listen on every address
		return errors.New("--host: must not be empty; 0.0.0.0 accepts other machines")
	}
	if c.NoSelfTest && !c.RandomWeights {
		return errors.New("--no-self-test: only with --random-weights, since a wrong kernel would spoil real replies")
	}
	if c.ClientTimeout <= 0 {
		return errors.New("--client-timeout: must be positive")
	}
	return errors.Join(c.validate(cmp.Or(c.Model, c.ModelDir)), cli.CheckTimeout("--queue-timeout", c.QueueTimeout),
		cli.CheckTimeout("--drain-timeout", c.DrainTimeout), cli.CheckTimeout("--stall-timeout", c.StallTimeout))
}

func (c *serveCommand) Run() error {
	logger, notes := c.newLogger()
	settings, err := c.settle(c.Model, c.ModelDir)
	if err == nil {
		err = c.serve(settings, logger, notes)
	}
	if err != nil && c.LogFormat == "json" { // a collector might drop a plain line
		logger.Error("failed", "error", err)
		return errLogged
	}
	return err
}

func (c *serveCommand) serve(settings *submission.Submission, logger *slog.Logger, notes io.Writer) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // so that a second signal ends the process at once
	start := time.Now()

	security, err := c.tlsConfig()
	if err != nil {
		return err
	}
	// The ports open first, so that probes are answered while the model loads.
	httpListener, err := listen(c.Host, c.HTTPPort, "--http-port")
	if err != nil {
		return err
	}
	grpcListener, err := listen(c.Host, c.GRPCPort, "--grpc-port")
	if err != nil {
		return err
	}
	names := c.names(settings)
	srv := server.New(server.Options{
		Names: names, Version: version, Logger: logger,
		APIKey: string(c.APIKey), TLS: security, ClientTimeout: c.ClientTimeout, RequestMemory: c.requestMemory(),
	})
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() {
		if err := srv.Serve(httpListener, grpcListener); err != nil {
			fail(failure{err})
		}
	}()
	logger.Info("listening", "http", httpListener.Addr().String(), "grpc", grpcListener.Addr().String(), "version", version)
	if c.APIKey == "" && !httpListener.Addr().(*net.TCPAddr).IP.IsLoopback() {
		logger.Warn("anyone who can reach these ports may use the model; --api-key restricts that")
	}
	if c.PprofPort != nil {
		if err := servePprof(*c.PprofPort, logger); err != nil {
			return err
		}
	}

	// Loading cannot be interrupted, so a signal leaves it behind for the process's exit to end.
	loaded := make(chan *loadedModel, 1)
	go func() {
		model, err := c.load(ctx, settings, c.engineOptions(), cuda.Options{SkipSelfTest: c.NoSelfTest, Logger: logger}, srv, notes)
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
		if err := model.Engine.TemplateErr(); err != nil && !errors.Is(err, prompt.ErrNoTemplate) {
			logger.Warn("chat requests will be refused", "error", err)
		}
		fmt.Fprintf(notes, "Try: %s\n", c.exampleRequest(httpListener.Addr(), names[0], model.Engine))
		if err := watch(ctx, engine.NewReplicas(model.engines...).Err); err != nil {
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
