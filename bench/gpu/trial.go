package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/serve"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/kernels"
)

// trial is a model with random weights, and a load on it. It is served, or has its kernels timed.
type trial struct {
	name            string
	folder          string // of its shape
	format          kernels.Format
	activations     kernels.Arithmetic
	reward          *rewardSetting
	workload        bench.Workload
	concurrency     []int
	warmups, rounds int // of requests from each client of the server
	// shapeFlags, if set, lets a GPU that is too small skip the trial. It names the flags that choose a smaller model.
	shapeFlags string
	// skipReason is set if the flags make the trial pointless.
	skipReason error
}

func (b *bundle) chat(format kernels.Format) trial {
	return trial{
		name: profileName(format), folder: b.shapeFolder(b.Shape), format: format, activations: b.Activations,
		workload: b.workload(), concurrency: b.Concurrency, warmups: 1, rounds: b.Rounds,
	}
}

func profileName(format kernels.Format) string {
	if format == kernels.AsStored {
		return "bf16" // as random weights are stored
	}
	return format.String()
}

// int4InBF16 shows, beside int4, whether 8-bit arithmetic pays on this GPU.
func (b *bundle) int4InBF16() trial {
	t := b.chat(kernels.Int4)
	t.name, t.activations, t.rounds = "int4-bf16", kernels.InBF16, (b.Rounds+1)/2
	if b.Activations == kernels.InBF16 {
		t.skipReason = errors.New("with --activations bf16 it is the same as serve-int4")
	}
	return t
}

// rankedTurns has twice the rounds, since a turn costs more when its history's truncation point moves. An ongoing
// conversation has its own warm-up.
func (b *bundle) rankedTurns() trial {
	t := b.chat(b.RankedQuantize.Format())
	t.name, t.warmups, t.rounds, t.shapeFlags = "ranked-turns", 0, 2*b.Rounds, "--shape or --reward-shape"
	turns, _, _ := bench.NamedWorkload(t.name) // which exists
	// No conversation may end, as the next would find nothing in the cache.
	t.workload.Turns, t.workload.Ranked, t.workload.Ongoing = max(turns.Turns, 2*t.rounds), true, true
	t.reward = &rewardSetting{
		folder: b.shapeFolder(b.RewardShape), Shape: filepath.Base(b.RewardShape),
		Profile: b.RewardQuantize.Format().String(), InputTokens: b.RewardTokens,
	}
	if b.BestOf == 1 {
		t.skipReason = errors.New("with --best-of 1 there is nothing to rank")
	}
	return t
}

// flood is shortened to one request from each client, and fewer tokens out.
func (b *bundle) flood() trial {
	workload, _, _ := bench.NamedWorkload("flood") // which exists
	workload.InputTokens, workload.OutputTokens = b.FloodInputTokens, b.FloodOutputTokens
	return trial{
		name: "flood", folder: b.shapeFolder(b.FloodShape), activations: b.Activations,
		workload: workload, concurrency: []int{b.FloodClients}, rounds: 1, shapeFlags: "--flood-shape",
	}
}

// floodKernels has one stream, and then as many as a GPU holds at the flood's full length.
func (b *bundle) floodKernels() trial {
	const streams, tokens = 200, 50
	t := b.flood()
	t.concurrency, t.workload.OutputTokens = []int{1, min(b.FloodClients, streams)}, min(b.FloodOutputTokens, tokens)
	return t
}

func (t trial) setting() setting {
	return setting{Shape: filepath.Base(t.folder), Profile: t.format.String(), Activations: t.activations.String(), Reward: t.reward, Workload: t.workload}
}

// skipIfUnsuited turns a child's failure to load the model into a skip, if the cause is the GPU's size or arithmetic.
func (t trial) skipIfUnsuited(err error) error {
	if err == nil {
		return nil
	}
	refusal := fmt.Sprintf("%v %v can't be used", model.ErrArithmetic, t.activations)
	if _, why, found := strings.Cut(err.Error(), refusal); found {
		return skipped{errors.New(refusal + why)}
	}
	_, sizes, found := strings.Cut(err.Error(), model.ErrNoRoom.Error()+": ")
	if !found || t.shapeFlags == "" {
		return err
	}
	shapes := filepath.Base(t.folder)
	if t.reward != nil {
		shapes += " and " + t.reward.Shape
	}
	sizes, _, _ = strings.Cut(sizes, " free")
	return skipped{fmt.Errorf("the GPU is too small for the weights of %s: %s free; name a smaller shape with %s", shapes, sizes, t.shapeFlags)}
}

// sendRounds fails if any request does.
func (t trial) sendRounds(ctx context.Context, url string, concurrency, rounds int) error {
	if rounds == 0 {
		return nil
	}
	_, err := serve.Measure(ctx, url, t.workload, concurrency, concurrency*rounds, 0)
	return err
}

// serve times a real server from the outside.
func (b *bundle) serve(t trial) work {
	return func(ctx context.Context, log logPart) error {
		if t.skipReason != nil {
			return skipped{t.skipReason}
		}
		result := &serveResult{Name: t.name, setting: t.setting(), SelfTested: b.report.SelfTest != statusFailed}
		flags, err := b.serverFlags(t, result.SelfTested)
		if err != nil {
			return err
		}
		choices := keptChoices()
		server, err := serve.Start(ctx, b.program("penstock"), t.folder, log, flags...)
		if err != nil {
			return t.skipIfUnsuited(err)
		}
		defer server.Stop()
		b.report.Hardware = server.Hardware
		b.noteCuBLASLt(server.Hardware)
		b.report.notePassedSelfTest()
		result.Tuned, result.ReadySeconds, result.KVTokens = !slices.Equal(keptChoices(), choices), server.TimeToReady.Seconds(), server.Pages*server.PageSize
		b.report.Serving = append(b.report.Serving, result)
		for i, concurrency := range t.concurrency {
			due := time.Now().Add(time.Until(b.due) / time.Duration(len(t.concurrency)-i))
			if err := t.sendRounds(ctx, server.URL(), concurrency, t.warmups); err != nil { // this captures the graphs
				return err
			}
			level, err := serve.Measure(ctx, server.URL(), t.workload, concurrency, concurrency*t.rounds, max(time.Until(due), 1))
			if err != nil {
				return err
			}
			result.Levels = append(result.Levels, level)
		}
		return nil
	}
}

func (b *bundle) serverFlags(t trial, selfTest bool) ([]string, error) {
	flags := []string{device, "--random-weights", "--quantize=" + t.format.String(), "--activations=" + t.activations.String(), "--tune=" + b.Tune}
	if !selfTest {
		flags = append(flags, "--no-self-test")
	}
	if t.reward == nil {
		return flags, nil
	}
	submission := filepath.Join(b.scratch, "submission.json") // for the one setting that has no flag
	flags = append(flags, "--submission="+submission, "--reward-model="+t.reward.folder, "--reward-quantize="+t.reward.Profile)
	return flags, os.WriteFile(submission, fmt.Appendf(nil, `{"reward_max_input_tokens": %d}`, t.reward.InputTokens), 0o666)
}
