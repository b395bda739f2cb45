package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/kernels"
)

// The reward model has GPT-2's shape, which is what its config.json gets by default.
const (
	rewardConfig     = `{"model_type": "gpt2", "architectures": ["GPT2ForSequenceClassification"], "num_labels": 1}`
	rewardSubmission = `{"reward_model": ".", "reward_quantize": "int8", "reward_max_input_tokens": 256}`
)

// timeBestOf times chat7 with one sample, with its seven, and with a reward model to rank them.
func (b *benchmark) timeBestOf(ctx context.Context, s shape) error {
	fmt.Printf("\n%s, int8: what chat7's samples and a reward model cost\n", s.name)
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
	plain, err := b.serveShape(ctx, s, kernels.Int8)
	if err != nil {
		return err
	}
	defer plain.Stop()
	ranking, err := b.serveShape(ctx, s, kernels.Int8, "--submission="+submission)
	if err != nil {
		return err
	}
	defer ranking.Stop()

	single := bench.Chat7()
	single.BestOf = 1
	one, seven, ranked := ours("1 sample", plain.timer(single)), ours("7 samples", plain.timer(bench.Chat7())), ours("7, ranked", ranking.timer(bench.Chat7()))
	if err := b.runRounds(ctx, one, seven, ranked); err != nil {
		return err
	}
	fmt.Printf("  1 sample   %6.2f s  %.2f\n", one.seconds(), one.totals)
	fmt.Printf("  7 samples  %6.2f s  %.2f; %.2f times as long\n", seven.seconds(), seven.totals, seven.seconds()/one.seconds())
	fmt.Printf("  7, ranked  %6.2f s  %.2f; a reward model adds %.2f s (GPT-2's shape at 8 bits, 256 tokens an input)\n",
		ranked.seconds(), ranked.totals, ranked.seconds()-seven.seconds())
	return nil
}
