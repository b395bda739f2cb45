package eval

import (
	"context"
	"fmt"
	"iter"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/quantize/corpus"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
	"github.com/penstock-llm/penstock/kernels"
)

const (
	// stepRows bounds the logits held at once, which take up to a megabyte a row.
	stepRows = 48
	pageSize = 32
)

// tokenize gives enough of the text to leave limit tokens to predict, with the model's context as the window.
func tokenize(text corpus.Corpus, dir string, limit int) (tokenized, error) {
	config, err := model.ReadConfig(dir)
	if err != nil {
		return tokenized{}, err
	}
	if config.Task == model.Classify {
		return tokenized{}, fmt.Errorf("the model in %s is %s, which predicts no text, and eval measures only that; "+
			"give a text generation model, or compare two classifiers' scores by serving each", dir, config.ClassifierKind())
	}
	t, err := tokenizer.Load(dir)
	if err != nil {
		return tokenized{}, err
	}
	result := tokenized{window: config.Context}
	if bos, hasBOS := t.BOS(); hasBOS {
		result.bos = []int32{bos}
	}
	const likelyBytesPerToken = 8
	for size := min(limit, math.MaxInt/16)*likelyBytesPerToken + 64<<10; ; size *= 4 {
		head, whole, err := text.Head(size)
		if err != nil {
			return tokenized{}, err
		}
		var enough bool
		if result.documents, enough, err = take(head.Tokens(context.Background(), dir, t, result.bos), limit); err != nil {
			return tokenized{}, err
		}
		if enough || whole {
			return result, result.checkVocabulary(dir, config.Vocabulary)
		}
	}
}

// take keeps limit tokens to predict. They are enough only if more follow, since the last document may have been cut.
func take(all iter.Seq2[[]int32, error], limit int) (documents [][]int32, enough bool, _ error) {
	const margin = 256 // more than the tokens that a cut can change
	for tokens, err := range all {
		switch {
		case limit <= 0:
			return documents, true, nil
		case err != nil:
			return nil, false, err
		case len(tokens) >= 2:
			documents = append(documents, tokens[:min(len(tokens)-1, limit)+1])
			limit -= len(tokens) - 1
		}
	}
	return documents, limit <= -margin, nil
}

func (t tokenized) checkVocabulary(dir string, size int) error {
	for _, tokens := range t.documents {
		if id := slices.Max(tokens); int(id) >= size {
			return fmt.Errorf("the text holds token %d, but the model in %s has only %d; check that its tokenizer.json is its own", id, dir, size)
		}
	}
	return nil
}

// scorer runs one model over one window at a time, always in the same pages.
type scorer struct {
	dir     string
	model   *model.Model
	runner  kernels.Runner
	tables  []kernels.PageTable
	outputs []int32
}

func newScorer(backend kernels.Backend, s Subject, window int) (*scorer, error) {
	m, err := model.Load(backend, s.Dir, model.Options{Format: s.Format, Arithmetic: s.Arithmetic, MaxRows: stepRows})
	if err != nil {
		return nil, err
	}
	if s.FP8Cache {
		if err := m.MeasureCacheScales(backend); err != nil {
			return nil, err
		}
	}
	spec := m.RunnerSpec()
	spec.PageSize, spec.Pages, spec.FP8Cache = pageSize, (window+pageSize-1)/pageSize, s.FP8Cache
	runner, err := backend.NewRunner(spec)
	if err != nil {
		return nil, err
	}
	return &scorer{dir: s.Dir, model: m, runner: runner, tables: spec.SameTables(upTo(spec.Pages)), outputs: upTo(stepRows)}, nil
}

// logits continues the window at position, and gives a row for each token, valid until the next call.
func (s *scorer) logits(tokens []int32, position int) ([][]float32, error) {
	branch := kernels.Branch{Position: position, Rows: len(tokens), Tables: s.tables}
	batch := kernels.Batch{
		Tokens:  tokens,
		Groups:  []kernels.Group{{Branches: []kernels.Branch{branch}}},
		Outputs: s.outputs[:len(tokens)],
	}
	result, err := kernels.RunStep(s.runner, &batch, s.model.Forward, nil, s.model.ExportLogits)
	if err != nil {
		return nil, err
	}
	return slices.Collect(slices.Chunk(result.Values, s.model.Config().Vocabulary)), nil
}

func upTo(n int) []int32 {
	numbers := make([]int32, n)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	return numbers
}

// totals are sums over predicted tokens. Index 0 is the model and 1 the reference, if there is one.
type totals struct {
	loss   [2]float64
	kl     float64
	agreed int
}

// addWindow runs the models side by side, a few rows at a time, so that no more logits than those are held.
func (t *totals) addWindow(scorers []*scorer, inputs, targets []int32) error {
	for position := 0; position < len(inputs); position += stepRows {
		end := min(position+stepRows, len(inputs))
		var predictions [2][]distribution
		for i, s := range scorers {
			rows, err := s.logits(inputs[position:end], position)
			if err != nil {
				return err
			}
			for row, logits := range rows {
				d := newDistribution(logits)
				if math.IsNaN(d.logSum) {
					return fmt.Errorf("the model in %s gave logits that are not finite; its weights may be damaged, or overflow the F16 KV cache", s.dir)
				}
				t.loss[i] -= d.logprob(int(targets[position+row]))
				predictions[i] = append(predictions[i], d)
			}
		}
		for row, reference := range predictions[1] {
			t.kl += reference.divergence(predictions[0][row])
			if reference.best == predictions[0][row].best {
				t.agreed++
			}
		}
	}
	return nil
}

// distribution is the softmax of one row of logits.
type distribution struct {
	logits []float32
	logSum float64
	best   int
}

func newDistribution(logits []float32) distribution {
	best := 0
	for token, logit := range logits {
		if logit > logits[best] {
			best = token
		}
	}
	peak, sum := float64(logits[best]), 0.0
	for _, logit := range logits {
		sum += math.Exp(float64(logit) - peak)
	}
	return distribution{logits: logits, logSum: peak + math.Log(sum), best: best}
}

func (d distribution) logprob(token int) float64 { return float64(d.logits[token]) - d.logSum }

// divergence is KL(d ‖ other). Models that share a tokenizer may pad their vocabularies to
// different sizes, and the padding, which is never predicted, is left out.
func (d distribution) divergence(other distribution) float64 {
	sum := 0.0
	for token := range min(len(d.logits), len(other.logits)) {
		logprob := d.logprob(token)
		if p := math.Exp(logprob); p > 0 {
			sum += p * (logprob - other.logprob(token))
		}
	}
	return sum
}
