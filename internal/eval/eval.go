// Package eval measures how well a model predicts a text, and how closely it follows another model.
package eval

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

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
	Tokens     int // that were predicted
	Window     int
	Perplexity float64
	Against    *Comparison // nil without a reference
}

// Comparison holds means over the predicted tokens.
type Comparison struct {
	Perplexity float64 // of the reference
	KL         float64 // KL(reference ‖ model), in nats
	Agreement  float64 // the share of positions at which both find the same token likeliest
}

// ReadText reads a UTF-8 file, less any byte order mark. Every kind of line ending becomes a
// newline, as in Python, so that a text scores the same whichever system saved it.
func ReadText(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the text: %w", err)
	}
	// UTF-16 without a mark is often valid UTF-8, but its NULs give it away.
	if !utf8.Valid(data) || bytes.IndexByte(data, 0) >= 0 {
		return "", fmt.Errorf("%s is not UTF-8 text; convert it first, for example with `iconv -f UTF-16 -t UTF-8` "+
			"or `iconv -f LATIN1 -t UTF-8`", path)
	}
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(data), "\uFEFF")), nil
}

// Run scores the text in consecutive windows, each of which starts afresh: with BOS if the
// tokenizer adds one, and otherwise with the last token of the window before. So every token is
// predicted once, except a first one that nothing precedes. Beyond the weights and the text's
// tokens, memory does not grow with the text.
func Run(backend kernels.Backend, text string, subject Subject, o Options) (Report, error) {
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
	targets := len(c.tokens) - 1
	for first := 0; first < targets; first += c.window {
		last := min(first+c.window, targets)
		inputs := slices.Clone(c.tokens[first:last])
		if c.hasBOS {
			inputs[0] = c.tokens[0]
		}
		if err := sums.addWindow(scorers, inputs, c.tokens[first+1:last+1]); err != nil {
			return Report{}, err
		}
		if o.OnWindow != nil {
			o.OnWindow(last, targets)
		}
	}

	n := float64(targets)
	report := Report{Tokens: targets, Window: c.window, Perplexity: math.Exp(sums.loss[0] / n)}
	if o.Against != nil {
		report.Against = &Comparison{Perplexity: math.Exp(sums.loss[1] / n), KL: max(sums.kl/n, 0), Agreement: float64(sums.agreed) / n}
	}
	return report, nil
}

// corpus is a text as all the subjects read it.
type corpus struct {
	tokens []int32
	hasBOS bool // as the first of the tokens
	window int
}

// prepare finds every fault that it can before any weights are loaded.
func prepare(text string, subjects []Subject, o Options) (corpus, error) {
	c := corpus{window: cmp.Or(o.Window, defaultWindow)}
	for i, s := range subjects {
		tokens, hasBOS, context, err := tokenize(text, s.Dir)
		if err != nil {
			return corpus{}, err
		}
		if i > 0 && !slices.Equal(tokens, c.tokens) {
			return corpus{}, errors.New("the two models tokenize the text differently, so their predictions " +
				"cannot be compared; evaluate each alone, or choose two models that share a tokenizer")
		}
		if o.Window > context {
			return corpus{}, fmt.Errorf("a window of %d tokens exceeds the context of %d in %s; choose a smaller one",
				o.Window, context, s.Dir)
		}
		c = corpus{tokens: tokens, hasBOS: hasBOS, window: min(c.window, context)}
	}
	if len(c.tokens) < 2 {
		return corpus{}, errors.New("the text is too short to leave a token to predict; give a longer one")
	}
	if o.MaxTokens > 0 && o.MaxTokens < len(c.tokens) {
		c.tokens = c.tokens[:o.MaxTokens+1]
	}
	return c, nil
}
