package export

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/processor"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Scorer writes the inputs of a reward model that is yet to be trained, as a server will.
type Scorer struct {
	formatter *formatter.Formatter
	tokenizer *tokenizer.Tokenizer
	budget    int
}

// NewScorer takes the folder of the model that training starts from, and the settings that the result will be served with.
func NewScorer(ctx context.Context, dir string, settings submission.Reward) (*Scorer, error) {
	if settings.Input == formatter.ReadPair {
		return nil, errors.New("TRL gives a model one text, so it can't train a reward whose input is pair: use conversation or reply")
	}
	config, err := model.ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	text, err := processor.Load(dir)
	if err != nil {
		return nil, err
	}
	c := settings.Config()
	c.Encoder = config.Encoder
	f, err := frontend.NewRewardFormatter(ctx, c, text)
	return &Scorer{f, text.Tokenizer, min(config.Context, int(params.Or(settings.MaxInputTokens, formatter.NoLimit)))}, err
}

// errUnreadable is for an input that a server would refuse to score.
var errUnreadable = errors.New("the reward model can't read the input")

func (s *Scorer) style(ctx context.Context, report *Report) style {
	return func(source formatter.Source, replies []string) (pairs []pair, _ error) {
		inputs, err := s.formatter.Reward(ctx, source, replies, s.budget)
		if _, tooSmall := errors.AsType[*formatter.BudgetError](err); tooSmall {
			return nil, fmt.Errorf("the reward's max_input_tokens is too low: %w", err)
		} else if err != nil {
			return nil, cmp.Or(context.Cause(ctx), errUnreadable)
		}
		chosen, chosenSurvives := inputs[0].Text, s.survives(ctx, inputs[0])
		for i, rejected := range inputs {
			if rejected.Text == chosen {
				continue
			}
			shared := strings.TrimSuffix(commonStart(chosen, rejected.Text), commonStart(replies[0], replies[i]))
			pairs = append(pairs, pair{shared, chosen[len(shared):], rejected.Text[len(shared):]})
			if !chosenSurvives || !s.survives(ctx, rejected) {
				report.OtherTokens++
			}
		}
		return pairs, nil
	}
}

// survives reports whether a trainer gets an input's tokens from its text. Like TRL, it adds no second BOS.
func (s *Scorer) survives(ctx context.Context, in formatter.Input) bool {
	ids, err := s.tokenizer.Encode(ctx, in.Text, tokenizer.EncodeOptions{})
	if bos, ok := s.tokenizer.BOS(); !ok || len(ids) == 0 || ids[0] != bos {
		before, after := s.tokenizer.SpecialAffixes()
		ids = slices.Concat(before, ids, after)
	}
	return err == nil && slices.Equal(ids, in.IDs)
}

// commonStart ends between characters.
func commonStart(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	for n > 0 && n < len(a) && !utf8.RuneStart(a[n]) {
		n--
	}
	return a[:n]
}
