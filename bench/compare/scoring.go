package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"time"
)

// A run is short, so each round gives the median of several.
const scoredReplies, scoredTokens, scoringRuns = 7, 256, 15

// timeScoring has an encoder score one request's replies.
func (b *benchmark) timeScoring(ctx context.Context, _ []shape) error {
	s, err := readShape(b.EncoderShape)
	if err != nil {
		return err
	}
	fmt.Printf("\n%s, int8: %d replies of %d tokens; penstock over HTTP, the peer's bare engine\n", s.name, scoredReplies, scoredTokens)
	srv, err := b.startServer(ctx, b.Penstock, s.dir, "--random-weights", "--quantize=int8")
	if err != nil {
		return err
	}
	defer srv.Stop()
	contenders := []*contender{ours("penstock", srv.timeClassify)}
	if b.ONNXRuntime != "" {
		contenders = append(contenders, b.onnxRuntime(s))
	}
	if _, err := b.runRoundsWithPeak(ctx, contenders...); err != nil {
		return err
	}
	for _, e := range contenders {
		fmt.Printf("  %-12s %6.3f s  %.3f %s\n", e.name, e.seconds(), e.totals, e.flags())
	}
	printLead(contenders)
	return nil
}

func (s *server) timeClassify(context.Context, string) (timing, error) {
	seconds := make([]float64, scoringRuns)
	for i := range seconds {
		replies := make([]string, scoredReplies)
		for j := range replies { // with random weights, a byte is a token
			replies[j] = strings.Repeat(rand.Text(), scoredTokens)[:scoredTokens]
		}
		start := time.Now()
		tokens, err := s.classify(replies)
		if err != nil {
			return timing{}, err
		}
		if seconds[i] = time.Since(start).Seconds(); tokens != scoredReplies*scoredTokens {
			return timing{}, fmt.Errorf("the server read %d tokens, not %d", tokens, scoredReplies*scoredTokens)
		}
	}
	return timing{total: median(seconds)}, nil
}

// classify gives the tokens that the server counted.
func (s *server) classify(texts []string) (int, error) {
	body, err := json.Marshal(map[string]any{"input": texts})
	if err != nil {
		return 0, err
	}
	text, err := readReply(http.Post(s.URL()+"/classify", "application/json", bytes.NewReader(body)))
	if err != nil {
		return 0, err
	}
	var reply struct {
		Usage struct {
			Tokens int `json:"prompt_tokens"`
		} `json:"usage"`
	}
	err = json.Unmarshal([]byte(text), &reply)
	return reply.Usage.Tokens, err
}

func (b *benchmark) onnxRuntime(s shape) *contender {
	return peer("ONNX Runtime", b.ONNXFlags, func(ctx context.Context, flags string) (took timing, err error) {
		flags = fmt.Sprintf("--threads %d --inputs %d --tokens %d --runs %d %s", b.Threads, scoredReplies, scoredTokens, scoringRuns, flags)
		model := filepath.Join(b.ONNXDir, s.name)
		err = runScript(ctx, b.ONNXRuntime, append([]string{"bench/time_onnxruntime.py", model}, strings.Fields(flags)...), &took.total)
		return took, err
	})
}
