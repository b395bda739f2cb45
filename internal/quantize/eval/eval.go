// Package eval measures how well a model predicts a text, and how closely it follows another model.
package eval

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/penstock-llm/penstock/internal/quantize/corpus"
	"github.com/penstock-llm/penstock/kernels"
)

// defaultWindow is the tokens in a window, for a model whose context is at least as long.
const defaultWindow = 1024

// Subject is a model's folder and how to run it.
type Subject struct {
	Dir        string
	Format     kernels.Format
	FP8Cache   bool
	Arithmetic kernels.Arithmetic
}

// Options adjust [Run].
type Options struct {
	// Against is the reference to compare with, or nil.
	Against *Subject
	// Window is how many tokens the model sees at once. Zero is 1024, or its context if shorter.
	Window int
	// MaxTokens ends the run after scoring this many. Zero is the whole text.
	MaxTokens int
	// OnWindow, if set, is told how many tokens have been scored.
	OnWindow func(done, total int)
}

// Report is the result of [Run].
type Report struct {
	Tokens     int         `json:"tokens"` // that were predicted
	Window     int         `json:"window"`
	Perplexity float64     `json:"perplexity"`
	Against    *Comparison `json:"reference,omitzero"` // nil without a reference
}

// Comparison holds means over the predicted tokens.
type Comparison struct {
	Perplexity float64 `json:"perplexity"`          // of the reference
	KL         float64 `json:"kl_divergence"`       // KL(reference ‖ model), in nats
	Agreement  float64 `json:"top_token_agreement"` // the share of positions at which both find the same token likeliest
}

// Run scores each document in consecutive windows, each of which starts afresh: with BOS if the
// tokenizer adds one, and otherwise with the last token of the window before. So every token is
// predicted once, except a document's first, which nothing precedes. Beyond the weights and the text's
// tokens, memory does not grow with the text.
func Run(backend kernels.Backend, text corpus.Corpus, subject Subject, o Options) (Report, error) {
	subjects := []Subject{subject}
	if o.Against != nil {
		subjects = append(subjects, *o.Against)
	}
	c, err := prepare(text, subjects, o)
	if err != nil {
		return Report{}, err
	}
	scorers := make([]*scorer, len(subjects))
	for i, s := range subjects {
		if scorers[i], err = newScorer(backend, s, c.window); err != nil {
			return Report{}, err
		}
	}

	var sums totals
	done, targets := 0, c.targets()
	for _, tokens := range c.documents {
		for first := 0; first < len(tokens)-1; first += c.window {
			last := min(first+c.window, len(tokens)-1)
			inputs := slices.Clone(tokens[first:last])
			if first > 0 {
				copy(inputs, c.bos)
			}
			if err := sums.addWindow(scorers, inputs, tokens[first+1:last+1]); err != nil {
				return Report{}, err
			}
			if done += last - first; o.OnWindow != nil {
				o.OnWindow(done, targets)
			}
		}
	}

	n := float64(targets)
	report := Report{Tokens: targets, Window: c.window, Perplexity: math.Exp(sums.loss[0] / n)}
	if o.Against != nil {
		report.Against = &Comparison{Perplexity: math.Exp(sums.loss[1] / n), KL: max(sums.kl/n, 0), Agreement: float64(sums.agreed) / n}
	}
	return report, nil
}

// tokenized is a text as a model reads it.
type tokenized struct {
	documents [][]int32 // each of at least two tokens
	bos       []int32   // empty if the tokenizer adds none
	window    int
}

func (t tokenized) targets() (count int) {
	for _, tokens := range t.documents {
		count += len(tokens) - 1
	}
	return count
}

// prepare tokenizes the text for each model, and makes every check that needs no weights.
func prepare(text corpus.Corpus, subjects []Subject, o Options) (tokenized, error) {
	c := tokenized{window: cmp.Or(o.Window, defaultWindow)}
	for i, s := range subjects {
		own, err := tokenize(text, s.Dir, cmp.Or(o.MaxTokens, math.MaxInt))
		if err != nil {
			return tokenized{}, err
		}
		if i > 0 && !slices.EqualFunc(own.documents, c.documents, slices.Equal) {
			return tokenized{}, errors.New("the two models tokenize the text differently, so their predictions " +
				"cannot be compared; evaluate each alone, or choose two models that share a tokenizer and a chat template")
		}
		if o.Window > own.window {
			return tokenized{}, fmt.Errorf("a window of %d tokens exceeds the context of %d in %s; choose a smaller one",
				o.Window, own.window, s.Dir)
		}
		own.window = min(own.window, c.window)
		c = own
	}
	if len(c.documents) == 0 {
		return tokenized{}, errors.New("the text is too short to leave a token to predict; give a longer one")
	}
	return c, nil
}
