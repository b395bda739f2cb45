package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/serve"
	"github.com/penstock-llm/penstock/kernels"
)

const loadClients = 8

// timeLoad measures chat7's throughput in a closed loop, through both servers' OpenAI routes.
func (b *benchmark) timeLoad(ctx context.Context, s shape) error {
	fmt.Printf("\n%s, int8: chat7 from %d clients, %d requests a run\n", s.name, loadClients, b.LoadRequests)
	srv, err := b.serveShape(ctx, s, kernels.Int8)
	if err != nil {
		return err
	}
	defer srv.Stop()
	contenders := []*contender{ours("penstock", func(ctx context.Context, _ string) (timing, error) { return b.perRequest(ctx, srv.URL()) })}
	if _, err := os.Stat(b.llamaServer()); b.LlamaCpp != "" && err == nil {
		contenders = append(contenders, peer("llama-server", b.ServerFlags, func(ctx context.Context, flags string) (timing, error) {
			return b.loadLlamaServer(ctx, s, flags)
		}))
	} else if b.LlamaCpp != "" {
		fmt.Printf("  llama-server is left out: %v\n", err)
	}
	if err := b.runRounds(ctx, contenders...); err != nil {
		return err
	}
	fmt.Printf("  %-12s %10s %18s\n", "", "requests/s", "penstock over this")
	for _, e := range contenders {
		fmt.Printf("  %-12s %10.3f %18.2f  %.3f %s\n", e.name, 1/e.seconds(), e.seconds()/contenders[0].seconds(), rates(1, e.totals), e.flags())
	}
	return b.draw(panel{title: fmt.Sprintf("%s, int8, %d clients: time for each request served", s.name, loadClients), contenders: contenders})
}

// perRequest is the inverse of throughput.
func (b *benchmark) perRequest(ctx context.Context, url string) (timing, error) {
	level, err := serve.Measure(ctx, url+"/v1", bench.Chat7(), loadClients, b.LoadRequests, 0)
	return timing{total: 1 / level.Throughput}, err
}

func (b *benchmark) llamaServer() string { return filepath.Join(b.LlamaCpp, "llama-server") }

// loadLlamaServer starts one afresh, so that no earlier run's prompts crowd its cache.
func (b *benchmark) loadLlamaServer(ctx context.Context, s shape, flags string) (took timing, err error) {
	free, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return took, err
	}
	url, port := "http://"+free.Addr().String(), free.Addr().(*net.TCPAddr).Port
	if err := free.Close(); err != nil {
		return took, err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	var log bytes.Buffer
	command := b.peerCommand(running, b.llamaServer(), s, kernels.Int8, fmt.Sprintf("--host 127.0.0.1 --port %d %s", port, flags))
	command.Stdout, command.Stderr = &log, &log
	if err := command.Start(); err != nil {
		return took, err
	}
	ended := make(chan struct{})
	go func() {
		_ = command.Wait() // its log says more
		close(ended)
	}()

	if err = awaitHealth(url, ended); err == nil {
		if _, err = serve.Measure(ctx, url+"/v1", warmUp, 1, 1, 0); err == nil {
			took, err = b.perRequest(ctx, url)
		}
	}
	stop()
	<-ended
	return took, withOutput(err, log.Bytes())
}

func awaitHealth(url string, ended <-chan struct{}) error {
	for {
		if _, err := get(url + "/health"); err == nil {
			return nil
		}
		select {
		case <-ended:
			return errors.New("it ended before it was ready")
		case <-time.After(100 * time.Millisecond):
		}
	}
}
