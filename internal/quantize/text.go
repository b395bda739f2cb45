package quantize

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/progress"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/kernels"
)

// The calibration text is about this many whole windows, or more of short ones. The model reads each afresh.
const (
	maxWindows   = 64
	windowTokens = 512
)

func (c *calibrator) findWindows(ctx context.Context, dir string) ([][]int32, error) {
	t, err := tokenizer.Load(dir)
	if err != nil {
		return nil, fmt.Errorf("%w; or add --no-calibration, which needs no tokenizer", err)
	}
	start, end := t.SpecialAffixes()
	if !c.source.Config.Encoder { // a decoder's tokens never see those that close its input
		end = nil
	}
	length := min(windowTokens, c.source.Config.Context) - len(end)
	if length < len(start)+2 {
		return nil, fmt.Errorf("a window of %d tokens, %d of them the tokenizer's own, has no room for calibration text; add --no-calibration",
			length+len(end), len(start)+len(end))
	}
	if c.Calibration.Text.Empty() {
		return c.generate(ctx, dir, start, length)
	}

	const maxBytes = 8 << 20 // far more than the windows hold, and still quick to tokenize
	text, _, err := c.Calibration.Text.Head(maxBytes)
	if err != nil {
		return nil, err
	}
	var pieces [][]int32
	total := 0
	for tokens, err := range text.Tokens(ctx, dir, t, start) {
		if err != nil {
			return nil, err
		}
		if len(tokens) <= len(start) {
			continue
		}
		if id := slices.Max(slices.Concat(start, tokens, end)); int(id) >= c.source.Config.Vocabulary {
			return nil, fmt.Errorf("the calibration text holds token %d, but the model has only %d; check that its tokenizer.json is its own",
				id, c.source.Config.Vocabulary)
		}
		first := min(length, len(tokens))
		pieces, total = append(pieces, tokens[:first]), total+first
		for piece := range slices.Chunk(tokens[first:], length-len(start)) {
			pieces, total = append(pieces, slices.Concat(start, piece)), total+len(start)+len(piece)
		}
	}
	if total == 0 {
		return nil, errors.New("the calibration text has no tokens; give some pages of text like what the model will read")
	}
	windows := make([][]int32, min(len(pieces), len(pieces)*maxWindows*length/total))
	for i := range windows {
		windows[i] = slices.Concat(pieces[i*len(pieces)/len(windows)], end)
	}
	return windows, nil
}

// generate samples from the model, in 8 bits and at temperature 1. Each window goes on from a random
// token, which spreads them over many kinds of text, and from any end token to the next document.
func (c *calibrator) generate(ctx context.Context, dir string, start []int32, length int) (windows [][]int32, err error) {
	const together, seed = maxWindows / 2, 1
	backend, err := c.Calibration.OpenBackend()
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, backend.Close()) }()
	m, err := model.Load(backend, dir, model.Options{Format: kernels.Int8, MaxRows: together})
	if errors.Is(err, model.ErrNoRoom) {
		return nil, fmt.Errorf("to write its own calibration text, %w, or give --calibration FILE, which takes a layer at a time", err)
	}
	if err != nil {
		return nil, err
	}
	runner, err := newRunner(backend, m, together)
	if err != nil {
		return nil, err
	}

	for i := range maxWindows {
		token := kernels.SampleKey(seed, i, -1) % uint64(c.source.Config.Vocabulary)
		windows = append(windows, append(slices.Clone(start), int32(token)))
	}
	spec, sampling := m.RunnerSpec(), &kernels.Sampling{RepetitionPenalty: 1, Temperature: 1, TopP: 1}
	bar := progress.Start(c.Progress, "writing calibration text, before calibrating", maxWindows*(length-1), "")
	defer bar.Finish()
	for first := 0; first < maxWindows; first += together {
		some := windows[first : first+together]
		for position := range length - 1 {
			if err := ctx.Err(); err != nil {
				return nil, err
			}
			batch := &kernels.Batch{Outputs: countFrom(0, together)}
			var samples []kernels.Sample
			for i, window := range some {
				batch.Tokens = append(batch.Tokens, window[position])
				batch.Groups = append(batch.Groups, continuing(spec, i, position, 1))
				samples = append(samples, kernels.Sample{Output: int32(i), Sampling: sampling, Key: kernels.SampleKey(seed, first+i, position)})
			}
			result, err := kernels.RunStep(runner, batch, m.Forward, samples, m.Sample)
			if err != nil {
				return nil, err
			}
			for i, sampled := range result.Tokens {
				if position >= len(start) {
					some[i] = append(some[i], sampled.Token)
				}
			}
			bar.Advance(together)
		}
	}
	return windows, nil
}
