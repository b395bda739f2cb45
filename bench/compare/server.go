package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/serve"
	"github.com/penstock-llm/penstock/kernels"
)

// warmUp takes every path that chat7 does, briefly.
var warmUp = bench.Workload{InputTokens: 64, OutputTokens: 2, BestOf: 7}

// server adds this benchmark's measurements to a process.
type server struct{ *serve.Process }

func (b *benchmark) startServer(ctx context.Context, dir string, flags ...string) (*server, error) {
	process, err := serve.Start(ctx, b.Penstock, dir, io.Discard, append(flags, "--device=cpu", "--threads="+strconv.Itoa(b.Threads))...)
	return &server{process}, err
}

// serveShape gives a server of random weights that has been warmed up.
func (b *benchmark) serveShape(ctx context.Context, s shape, format kernels.Format, flags ...string) (*server, error) {
	srv, err := b.startServer(ctx, s.dir, append(flags, "--random-weights", "--quantize="+format.String())...)
	if err != nil {
		return nil, err
	}
	if _, err := serve.Measure(ctx, srv.URL(), warmUp, 1, 1); err != nil {
		srv.Stop()
		return nil, err
	}
	return srv, nil
}

// timer times a request as its client sees it. Its prefill is the server's own time to the first token.
func (s *server) timer(w bench.Workload) timer {
	const firstTokens = "penstock_time_to_first_token_seconds_sum"
	return func(ctx context.Context) (timing, error) {
		before, err := s.metrics(ctx, firstTokens)
		if err != nil {
			return timing{}, err
		}
		level, err := serve.Measure(ctx, s.URL(), w, 1, 1)
		if err != nil {
			return timing{}, err
		}
		after, err := s.metrics(ctx, firstTokens)
		return timing{total: level.Mean, prefill: after - before}, err
	}
}

// metrics adds up the series of these names.
func (s *server) metrics(ctx context.Context, names ...string) (sum float64, err error) {
	_, text, err := get(ctx, s.URL()+"/metrics")
	if err != nil {
		return 0, err
	}
	found := false
	for line := range strings.Lines(text) {
		if end := strings.IndexAny(line, "{ "); end > 0 && slices.Contains(names, line[:end]) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			if err != nil {
				return 0, err
			}
			sum, found = sum+value, true
		}
	}
	if !found {
		return 0, fmt.Errorf("the server's metrics lack %s", names[0])
	}
	return sum, nil
}

func get(ctx context.Context, url string) (status int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	return response.StatusCode, string(text), err
}

func (s *server) peakResident() (bytes float64, known bool) {
	field := procField(fmt.Sprintf("/proc/%d/status", s.ID()), "VmHWM")
	kibibytes, err := strconv.ParseFloat(strings.TrimSuffix(field, " kB"), 64)
	return kibibytes * 1024, err == nil
}

// procField is the first value of a key in a file of "key: value" lines, or empty.
func procField(path, key string) string {
	text, _ := os.ReadFile(path)
	for line := range strings.Lines(string(text)) {
		if name, value, _ := strings.Cut(line, ":"); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
