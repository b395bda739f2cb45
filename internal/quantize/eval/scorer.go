package eval

import (
	"fmt"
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
		return tokenized{}, fmt.Errorf("the model in %s is a sequence classifier, which predicts no text; give a text generation model", dir)
	}
	t, err := tokenizer.Load(dir)
	if err != nil {
		return tokenized{}, err
	}
	result := tokenized{window: config.Context}
	if bos, hasBOS := t.BOS(); hasBOS {
		result.bos = []int32{bos}
	}
	for tokens, err := range text.Tokens(dir, t, result.bos) {
		if err != nil {
			return tokenized{}, err
		}
		if len(tokens) < 2 {
			continue
		}
		if int(slices.Max(tokens)) >= config.Vocabulary {
			return tokenized{}, fmt.Errorf("the text holds token %d, but the model in %s has only %d; "+
				"check that its tokenizer.json is its own", slices.Max(tokens), dir, config.Vocabulary)
		}
		targets := min(len(tokens)-1, limit)
		result.documents = append(result.documents, tokens[:targets+1])
		if limit -= targets; limit == 0 {
			break
		}
	}
	return result, nil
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
	spec.PageSize, spec.Pages, spec.FP8Cache = pageSize, pagesFor(window), s.FP8Cache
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

func pagesFor(tokens int) int { return (tokens + pageSize - 1) / pageSize }

func upTo(n int) []int32 {
	numbers := make([]int32, n)
	for i := range numbers {
		numbers[i] = int32(i)
	}
	return numbers
}
