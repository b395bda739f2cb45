package main

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/penstock-llm/penstock/bench"
	"github.com/penstock-llm/penstock/bench/internal/serve"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/kernels"
)

// trial is a model with random weights, and a load on it. Each is served, and then has its kernels timed.
type trial struct {
	name            string
	folder          string // of its shape
	format          kernels.Format
	workload        bench.Workload
	concurrency     []int
	warmups, rounds int // of requests from each client of the server
	// large says that only some GPUs have room for it.
	large bool
}

func (b *bundle) chatTrials() (trials []trial) {
	for _, format := range []kernels.Format{kernels.AsStored, kernels.Int8, kernels.FP8, kernels.Int4} {
		t := trial{
			name: format.String(), folder: b.shapeFolder(b.Shape), format: format,
			workload: b.workload(), concurrency: b.Concurrency, warmups: 1, rounds: b.Rounds,
		}
		if format == kernels.AsStored {
			t.name = "bf16" // as random weights are stored
		}
		trials = append(trials, t)
	}
	return trials
}

// flood is shortened to one request from each client, and fewer tokens out.
func (b *bundle) flood() trial {
	workload := b.floodWorkload
	workload.InputTokens, workload.OutputTokens = b.FloodInputTokens, b.FloodOutputTokens
	return trial{name: "flood", folder: b.shapeFolder(b.FloodShape), workload: workload, concurrency: []int{b.FloodClients}, rounds: 1, large: true}
}

// floodKernels has one stream, and then as many as a GPU holds at the flood's full length.
func (b *bundle) floodKernels() trial {
	const streams, tokens = 200, 50
	t := b.flood()
	t.concurrency, t.workload.OutputTokens = []int{1, min(b.FloodClients, streams)}, min(b.FloodOutputTokens, tokens)
	return t
}

func (t trial) setting() setting { return setting{filepath.Base(t.folder), t.workload} }

// skipIfTooLarge takes the error of another process that was to load the model.
func (t trial) skipIfTooLarge(err error) error {
	if err == nil || !t.large {
		return err
	}
	_, sizes, found := strings.Cut(err.Error(), model.ErrNoRoom.Error()+": ")
	if !found {
		return err
	}
	sizes, _, _ = strings.Cut(sizes, " free")
	return skipped{fmt.Errorf("the GPU is too small for the weights of %s: %s free; name a smaller shape with --flood-shape", filepath.Base(t.folder), sizes)}
}

// sendRounds fails if any request does.
func (t trial) sendRounds(ctx context.Context, url string, concurrency, rounds int) (bench.Level, error) {
	if rounds == 0 {
		return bench.Level{}, nil
	}
	return serve.Measure(ctx, url, t.workload, concurrency, concurrency*rounds)
}
