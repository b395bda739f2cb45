// Package serve runs `penstock serve` for the benchmarks, and puts a load on it.
package serve

import (
	"bufio"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/bench"
)

// Process is a server that is ready.
type Process struct {
	startUp
	// TimeToReady counts from the start of the process.
	TimeToReady time.Duration
	command     *exec.Cmd
}

// startUp gathers the fields of the log's "listening", "ready" and "failed" records.
type startUp struct {
	Message     string  `json:"msg"`
	Error       string  `json:"error"`
	Address     string  `json:"http"`
	Hardware    string  `json:"hardware"`
	WeightBytes float64 `json:"weight_bytes"`
	PageBytes   float64 `json:"page_bytes"`
	Pages       int     `json:"kv_pages"`
	PageSize    int     `json:"page_size"`
}

// Start serves a model on free ports, and returns when it is ready. The server's log is copied to logCopy.
func Start(ctx context.Context, program, model string, logCopy io.Writer, flags ...string) (*Process, error) {
	args := append([]string{"serve", model, "--host=127.0.0.1", "--http-port=0", "--grpc-port=0", "--log-format=json"}, flags...)
	p := &Process{command: exec.CommandContext(ctx, program, args...)}
	pipe, err := p.command.StderrPipe()
	if err != nil {
		return nil, err
	}
	log, start := io.TeeReader(pipe, logCopy), time.Now()
	if err := p.command.Start(); err != nil {
		return nil, err
	}
	var seen strings.Builder
	for lines := bufio.NewScanner(log); lines.Scan(); {
		fmt.Fprintln(&seen, lines.Text())
		if json.Unmarshal(lines.Bytes(), &p.startUp) == nil && p.Message == "ready" {
			p.TimeToReady = time.Since(start)
			go func() { _, _ = io.Copy(io.Discard, log) }() // a full pipe would block the server
			return p, nil
		}
	}
	if p.Message == "failed" {
		return nil, fmt.Errorf("the server did not start (%w): %s", p.command.Wait(), p.Error)
	}
	return nil, fmt.Errorf("the server did not start (%w):\n%s", p.command.Wait(), seen.String())
}

// URL is the base of the HTTP routes.
func (p *Process) URL() string { return "http://" + p.Address }

// ID is the operating system's number for the process.
func (p *Process) ID() int { return p.command.Process.Pid }

// Stop returns when the process has ended.
func (p *Process) Stop() {
	_ = p.command.Process.Kill()
	_ = p.command.Wait()
}

// Measure is one level of `penstock profile`, at which no request may fail. It stops adding rounds of requests as it
// nears the limit, unless that is zero.
func Measure(ctx context.Context, url string, w bench.Workload, clients, requests int, limit time.Duration) (bench.Level, error) {
	return MeasureLevel(ctx, bench.Options{URL: url, Concurrency: []int{clients}, Samples: requests, Workload: w, LevelTime: limit})
}

// MeasureLevel is [Measure] for any options that have one level.
func MeasureLevel(ctx context.Context, o bench.Options) (bench.Level, error) {
	summary, err := bench.Profile(ctx, o)
	if err != nil {
		return bench.Level{}, err
	}
	level := summary.Levels[0]
	if level.Errors > 0 {
		return level, fmt.Errorf("%d of %d requests failed at concurrency %d: %v", level.Errors, level.Samples, level.Concurrency, level.ErrorMessages)
	}
	return level, nil
}
