package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/penstock-llm/penstock/bench"
)

// The reward model has GPT-2's shape, which is what its config.json gets by default.
const (
	rewardConfig     = `{"model_type": "gpt2", "architectures": ["GPT2ForSequenceClassification"], "num_labels": 1}`
	rewardSubmission = `{"reward_model": ".", "reward_quantize": "int8", "reward_max_input_tokens": 256}`
)

// timeBestOf times chat7 with one sample, with its seven, and with a reward model to rank them.
func (b benchmark) timeBestOf(ctx context.Context, dir string) error {
	reward, err := os.MkdirTemp("", "reward")
	if err != nil {
		return err
	}
	defer os.RemoveAll(reward)
	submission := filepath.Join(reward, "submission.json")
	if err := errors.Join(
		os.WriteFile(filepath.Join(reward, "config.json"), []byte(rewardConfig), 0o666),
		os.WriteFile(submission, []byte(rewardSubmission), 0o666),
	); err != nil {
		return err
	}
	plain, err := b.startServer(ctx, dir, "--random-weights", "--quantize=int8")
	if err != nil {
		return err
	}
	defer plain.Stop()
	ranking, err := b.startServer(ctx, dir, "--random-weights", "--quantize=int8", "--submission="+submission)
	if err != nil {
		return err
	}
	defer ranking.Stop()

	single := bench.Chat7()
	single.BestOf = 1
	seconds, err := b.alternate(ctx, timedRun{plain, single}, timedRun{plain, bench.Chat7()}, timedRun{ranking, bench.Chat7()})
	if err != nil {
		return err
	}
	one, seven, ranked := seconds[0], seconds[1], seconds[2]
	fmt.Printf("  1 sample   %6.2f s  %.2f\n", median(one), one)
	fmt.Printf("  7 samples  %6.2f s  %.2f; %.2f times as long\n", median(seven), seven, median(seven)/median(one))
	fmt.Printf("  7, ranked  %6.2f s  %.2f; a reward model adds %.2f s (GPT-2's shape at 8 bits, 256 tokens an input)\n",
		median(ranked), ranked, median(ranked)-median(seven))
	return nil
}
