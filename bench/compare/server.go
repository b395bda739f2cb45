package main

import (
	"bufio"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/bench"
)

// server is a `penstock serve` process.
type server struct {
	process *exec.Cmd
	ready   startUp
}

// startUp gathers the fields of the log's "listening" and "ready" records.
type startUp struct {
	Message     string  `json:"msg"`
	Address     string  `json:"http"`
	Hardware    string  `json:"hardware"`
	WeightBytes float64 `json:"weight_bytes"`
	PageBytes   float64 `json:"page_bytes"`
}

// startServer returns when the server is ready.
func (b benchmark) startServer(ctx context.Context, dir string, flags ...string) (*server, error) {
	args := append([]string{"serve", dir, "--host=127.0.0.1", "--http-port=0", "--grpc-port=0", "--log-format=json",
		"--threads=" + strconv.Itoa(b.Threads)}, flags...)
	s := &server{process: exec.CommandContext(ctx, b.Penstock, args...)}
	log, err := s.process.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := s.process.Start(); err != nil {
		return nil, err
	}
	var seen strings.Builder
	for lines := bufio.NewScanner(log); lines.Scan(); {
		fmt.Fprintln(&seen, lines.Text())
		if json.Unmarshal(lines.Bytes(), &s.ready) == nil && s.ready.Message == "ready" {
			go func() { _, _ = io.Copy(io.Discard, log) }() // a full pipe would block the server
			return s, nil
		}
	}
	return nil, fmt.Errorf("the server did not start (%w):\n%s", s.process.Wait(), seen.String())
}

func (s *server) stop() {
	_ = s.process.Process.Kill()
	_ = s.process.Wait()
}

func (s *server) timeRequest(ctx context.Context) (seconds float64, err error) {
	summary, err := bench.Profile(ctx, bench.Options{
		URL: "http://" + s.ready.Address, Concurrency: []int{1}, Samples: 1, Workload: bench.Chat7(),
	})
	if err != nil {
		return 0, err
	}
	return summary.Levels[0].Mean, nil
}

// pagesHeld counts the pages in use or cached. The few partly filled ones that were touched and
// freed are missed, which only makes the memory limit stricter.
func (s *server) pagesHeld(ctx context.Context) (float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+s.ready.Address+"/metrics", nil)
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
	field := procField(fmt.Sprintf("/proc/%d/status", s.process.Process.Pid), "VmHWM")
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
