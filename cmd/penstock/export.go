package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/google/renameio/v2"

	"github.com/penstock-llm/penstock/internal/cli"
	"github.com/penstock-llm/penstock/internal/feedback/export"
	"github.com/penstock-llm/penstock/internal/loader"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/weights/store"
)

type exportCommand struct {
	Record string `arg:"" help:"The folder or s3://bucket/prefix that serve --record wrote."`
	As     string `required:"" enum:"pairs,votes" placeholder:"pairs|votes" help:"Pairs for TRL to train a reward model on, or votes for rank."`
	Output string `env:"PENSTOCK_EXPORT_OUTPUT" placeholder:"FILE" help:"Write, whole or not at all, to a file that only you can read (default: the standard output)."`

	// These have variables of their own, so that a server's don't change the form of the pairs.
	RewardModel string `env:"PENSTOCK_EXPORT_REWARD_MODEL" placeholder:"MODEL" help:"The model that training starts from. Pairs are then the very text that it would be served."`
	Submission  string `env:"PENSTOCK_EXPORT_SUBMISSION" placeholder:"FILE" help:"Write that text with the formatter, input and budget of this file's reward, whose model is the default."`
	Reward      string `env:"PENSTOCK_EXPORT_REWARD" placeholder:"NAME" help:"Which of the submission's rewards, if it has several; a variant's own is VARIANT/NAME."`
}

func (c *exportCommand) Validate() error {
	switch {
	case c.As == export.Votes && c.RewardModel+c.Submission != "":
		return errors.New("--reward-model and --submission are only for --as pairs")
	case c.Reward != "" && c.Submission == "":
		return errors.New("--reward needs --submission")
	}
	return nil
}

func (c *exportCommand) Run() error {
	debug.SetGCPercent(25) // the heap is mostly an index without pointers, so a collection is cheap
	ctx := cli.UntilSignal()
	scorer, err := c.scorer(ctx)
	if err != nil {
		return err
	}
	report, err := c.write(ctx, export.Options{Record: c.Record, As: c.As, Scorer: scorer})
	if err == nil {
		fmt.Fprint(os.Stderr, report)
	}
	return err
}

func (c *exportCommand) write(ctx context.Context, o export.Options) (*export.Report, error) {
	if c.Output == "" || c.Output == "-" {
		return export.Run(ctx, cli.Stdout, o)
	}
	if info, err := os.Lstat(c.Output); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("--output would replace %s, which is not a plain file: name a file, or redirect the standard output", c.Output)
	}
	file, err := renameio.NewPendingFile(c.Output, renameio.WithTempDir(filepath.Dir(c.Output)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w; choose a folder that exists and is writable", c.Output, cmp.Or(errors.Unwrap(err), err))
	}
	defer func() { _ = file.Cleanup() }()
	report, err := export.Run(ctx, file, o)
	if err != nil {
		return nil, err
	}
	return report, file.CloseAtomicallyReplace()
}

// scorer is nil unless the flags ask for one.
func (c *exportCommand) scorer(ctx context.Context) (*export.Scorer, error) {
	if c.RewardModel+c.Submission == "" {
		return nil, nil
	}
	reward, err := c.reward()
	if err != nil {
		return nil, err
	}
	name := cmp.Or(c.RewardModel, reward.Model)
	if name == "" {
		return nil, fmt.Errorf("%s names no reward model: give --reward-model, for its tokenizer", c.Submission)
	}
	found, err := loader.Resolve(ctx, name, store.Options{Progress: os.Stderr, Fallback: store.IfUnreachable})
	if err != nil {
		return nil, err
	}
	return export.NewScorer(ctx, found.Dir, reward)
}

func (c *exportCommand) reward() (submission.Reward, error) {
	s, err := readSubmission(cli.ModelFlags{Submission: c.Submission})
	if err != nil {
		return submission.Reward{}, err
	}
	rewards := s.Scorers()
	if len(rewards) == 0 { // the server is given its reward model by a flag
		rewards = []submission.Reward{{Name: "reward", Formatter: s.RewardFormatter, Input: s.RewardInput, MaxInputTokens: s.RewardMaxInputTokens}}
	}
	var names []string
	for _, r := range rewards {
		names = append(names, r.ID())
	}
	if i := slices.Index(names, c.Reward); i >= 0 || c.Reward == "" && len(rewards) == 1 {
		return rewards[max(i, 0)], nil
	}
	return submission.Reward{}, fmt.Errorf("--reward must be one of the rewards in %s: %s", c.Submission, strings.Join(names, ", "))
}
