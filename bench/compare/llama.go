package main

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/penstock-llm/penstock/bench"
)

// llama runs llama-batched-bench, which neither samples nor speaks HTTP.
type llama struct {
	dir, gguf string
	threads   int
	flags     string
}

// tuneLlama tries the settings that matter for this workload, and keeps the fastest. One that this
// build of llama.cpp cannot run is reported and passed over.
func tuneLlama(ctx context.Context, dir, gguf string, threads int) (*llama, error) {
	var best *llama
	var lastErr error
	bestSeconds := math.Inf(1)
	// Without a unified KV cache, each sequence gets a seventh of the context.
	for _, flags := range []string{"-fa on -kvu -c 2048", "-fa off -kvu -c 2048", "-fa on -c 10752", "-fa off -c 10752"} {
		peer := &llama{dir: dir, gguf: gguf, threads: threads, flags: flags}
		seconds, err := peer.timeRequest(ctx)
		if err != nil {
			fmt.Fprintf(os.Stderr, "  (llama.cpp failed with %s)\n", flags)
			lastErr = err
			continue
		}
		fmt.Fprintf(os.Stderr, "  (llama.cpp takes %.2f s with %s)\n", seconds, flags)
		if seconds < bestSeconds {
			best, bestSeconds = peer, seconds
		}
	}
	if best == nil {
		return nil, fmt.Errorf("LLAMA_CPP must name a folder with a working llama-batched-bench: %w", lastErr)
	}
	return best, nil
}

// timeRequest gives the time that llama.cpp reports for prefill and decode, without loading.
func (l *llama) timeRequest(ctx context.Context) (seconds float64, err error) {
	w := bench.Chat7()
	args := strings.Fields(fmt.Sprintf("-t %d -tb %[1]d -npp %d -ntg %d -npl %d -pps --output-format jsonl %s",
		l.threads, w.InputTokens, w.OutputTokens, w.BestOf, l.flags))
	program, err := filepath.Abs(filepath.Join(l.dir, "llama-batched-bench"))
	if err != nil {
		return 0, err
	}
	output, err := exec.CommandContext(ctx, program, append(args, "-m", l.gguf)...).CombinedOutput()
	if err == nil {
		for line := range bytes.Lines(output) {
			var result struct {
				Seconds float64 `json:"t"`
			}
			if json.Unmarshal(line, &result) == nil && result.Seconds > 0 {
				return result.Seconds, nil
			}
		}
		err = errors.New("it printed no result")
	}
	return 0, fmt.Errorf("%w\n%s", err, output[max(len(output)-1000, 0):])
}
