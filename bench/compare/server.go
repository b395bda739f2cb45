package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/serve"
	"github.com/penstock-llm/penstock/kernels"
)

const gibibyte = 1 << 30

// warmUp takes every path that chat7 does, briefly.
var warmUp = bench.Workload{InputTokens: 64, OutputTokens: 2, BestOf: 7}

// server adds this benchmark's measurements to a process.
type server struct{ *serve.Process }

func (b *benchmark) startServer(ctx context.Context, program, dir string, flags ...string) (*server, error) {
	process, err := serve.Start(ctx, program, dir, io.Discard, append(flags, "--device=cpu", "--threads="+strconv.Itoa(b.Threads))...)
	return &server{process}, err
}

// serveShape gives a server of random weights that has been warmed up.
func (b *benchmark) serveShape(ctx context.Context, s shape, format kernels.Format, flags ...string) (*server, error) {
	srv, err := b.startServer(ctx, b.Penstock, s.dir, append(flags, "--random-weights", "--quantize="+format.String())...)
	if err != nil {
		return nil, err
	}
	if _, err := serve.Measure(ctx, srv.URL(), warmUp, 1, 1, 0); err != nil {
		srv.Stop()
		return nil, err
	}
	return srv, nil
}

// timer times a request as its client sees it. Its prefill is the server's own time to the first token.
func (s *server) timer(w bench.Workload) timer {
	const firstTokens = "penstock_time_to_first_token_seconds_sum"
	return func(ctx context.Context, _ string) (timing, error) {
		before, beforeErr := s.metric(firstTokens)
		level, err := serve.Measure(ctx, s.URL(), w, 1, 1, 0)
		after, afterErr := s.metric(firstTokens)
		if err := cmp.Or(beforeErr, err, afterErr); err != nil {
			return timing{}, err
		}
		return timing{total: level.Mean, prefill: after - before}, nil
	}
}

// metric adds up the series whose names match a pattern.
func (s *server) metric(pattern string) (sum float64, err error) {
	text, err := get(s.URL() + "/metrics")
	series := regexp.MustCompile(`(?m)^`+pattern+`(?:{.*})? (\S+)$`).FindAllStringSubmatch(text, -1)
	if series == nil {
		return 0, cmp.Or(err, fmt.Errorf("the server's metrics lack %s", pattern))
	}
	for _, match := range series {
		value, parseErr := strconv.ParseFloat(match[1], 64)
		sum, err = sum+value, cmp.Or(err, parseErr)
	}
	return sum, err
}

// get fetches a page from a child process. An interrupt kills that process, and so ends the request.
func get(url string) (string, error) { return readReply(http.Get(url)) }

func readReply(response *http.Response, err error) (string, error) {
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("%s answered %s", response.Request.URL, response.Status)
	}
	text, err := io.ReadAll(response.Body)
	return string(text), err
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

func (s *server) printMemory() error {
	const allowance = 300e6 // what the server may hold beyond its weights and the KV pages that it touched
	var kibibytes float64
	if _, err := fmt.Sscan(procField(fmt.Sprintf("/proc/%d/status", s.ID()), "VmHWM"), &kibibytes); err != nil {
		fmt.Println("  memory: not measured, since it is read from Linux's /proc")
		return nil //nolint:nilerr // the other figures stand
	}
	// The few partly filled pages that were touched and freed are missed, which only makes the limit stricter.
	pages, pagesErr := s.metric("penstock_kv_pages_(?:used|cached)")
	capacity, capacityErr := s.metric("penstock_kv_pages_capacity")
	if err := cmp.Or(pagesErr, capacityErr); err != nil {
		return err
	}
	peak, weights, kv := 1024*kibibytes, s.WeightBytes, pages*s.PageBytes
	limit, verdict := weights+kv+allowance, "within"
	if peak > limit {
		verdict = "ABOVE"
	}
	fmt.Printf("  memory: %.0f MB at its peak, %s %.0f MB: weights %.0f + KV pages touched %.0f + %.0f\n",
		peak/1e6, verdict, limit/1e6, weights/1e6, kv/1e6, allowance/1e6)
	fmt.Printf("  memory with the rest of the pool added: %.2f GiB\n", (peak+(capacity-pages)*s.PageBytes)/gibibyte)
	return nil
}
