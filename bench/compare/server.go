package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/serve"
)

// server adds this benchmark's measurements to a process.
type server struct{ *serve.Process }

func (b benchmark) startServer(ctx context.Context, dir string, flags ...string) (*server, error) {
	process, err := serve.Start(ctx, b.Penstock, dir, io.Discard, append(flags, "--device=cpu", "--threads="+strconv.Itoa(b.Threads))...)
	return &server{process}, err
}

func (s *server) timeRequest(ctx context.Context, w bench.Workload) (seconds float64, err error) {
	summary, err := bench.Profile(ctx, bench.Options{
		URL: s.URL(), Concurrency: []int{1}, Samples: 1, Workload: w,
	})
	if err != nil {
		return 0, err
	}
	return summary.Levels[0].Mean, nil
}

type timedRun struct {
	server   *server
	workload bench.Workload
}

// alternate gives each run's times, after a warm-up. Taking turns spreads a machine's slow spells over all.
func (b benchmark) alternate(ctx context.Context, runs ...timedRun) ([][]float64, error) {
	times := make([][]float64, len(runs))
	for round := range b.Repeats + 1 {
		for i, run := range runs {
			seconds, err := run.server.timeRequest(ctx, run.workload)
			if err != nil {
				return nil, err
			}
			if round > 0 {
				times[i] = append(times[i], seconds)
			}
		}
	}
	return times, nil
}

// pagesHeld counts the pages in use or cached. The few partly filled ones that were touched and
// freed are missed, which only makes the memory limit stricter.
func (s *server) pagesHeld(ctx context.Context) (float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.URL()+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	pages, lines := 0.0, bufio.NewScanner(response.Body)
	for lines.Scan() {
		line := lines.Text()
		if strings.HasPrefix(line, "penstock_kv_pages_used") || strings.HasPrefix(line, "penstock_kv_pages_cached") {
			value, err := strconv.ParseFloat(line[strings.LastIndexByte(line, ' ')+1:], 64)
			if err != nil {
				return 0, err
			}
			pages += value
		}
	}
	return pages, lines.Err()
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
