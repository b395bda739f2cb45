package reward

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/work"
	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	"github.com/penstock-llm/penstock/internal/text/meter"
	"github.com/penstock-llm/penstock/internal/text/tokenizer"
)

// Only the server can count tokens, so inputs are cut to a budget of bytes, which falls until it takes them.
const (
	firstBudget   = 64 << 10
	bytesPerToken = 4 // about the most in English
	// maxTries for one candidate lets a budget that is halved each time fall to 2 bytes.
	maxTries = 16
)

// classifier calls vLLM's /classify. It sends texts, never messages: a chat template there could drop some of a reply
// unseen. Nor does it send truncate_prompt_tokens, which would cut the reply.
type classifier struct {
	formatter *formatter.Formatter
	labels    labels
}

func newClassifier(o Options) (*classifier, error) {
	const instead = ", or give a penstock's URL without /classify"
	switch {
	case o.Input == formatter.ReadPair:
		return nil, errors.New("/classify takes no pairs of texts: set its input to conversation or reply" + instead)
	case o.MaxInputTokens != nil:
		return nil, errors.New("max_input_tokens can't be counted for /classify, whose inputs are cut to the server's context: leave it out" + instead)
	case o.Formatter.TruncationStep != nil:
		return nil, errors.New("truncation_step can't be counted for /classify: leave it out" + instead)
	}
	config := o.Formatter.Config()
	config.Reading, config.TruncationStep = o.Input, new(0)
	f, err := formatter.New(context.Background(), config, tokenizer.Bytes())
	return &classifier{formatter: f, labels: labels{wanted: strings.TrimSpace(o.Label)}}, err
}

// group is the scoring of one request's candidates.
type group struct {
	*classifier
	*exchange
	frontend.ScoreRequest
	least   []int // the bytes of each candidate's input without any context
	rewards []engine.Reward
	probs   [][]float64
}

func (c *classifier) score(ctx context.Context, x *exchange, r frontend.ScoreRequest) (_ []engine.Reward, err error) {
	n := len(r.Candidates)
	g := &group{classifier: c, exchange: x, rewards: make([]engine.Reward, n), probs: make([][]float64, n)}
	err = work.Do(ctx, func(ctx context.Context) (err error) {
		if g.ScoreRequest, err = defused(ctx, r); err == nil {
			g.least, err = c.formatter.LeastBudgets(ctx, g.Source, g.Candidates, firstBudget)
		}
		return err
	})
	if err != nil {
		return nil, g.explain(err)
	}
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	if err := g.fit(ctx, all, firstBudget, maxTries); err != nil {
		return nil, err
	}
	label, err := c.labels.choose(g.probs)
	if err != nil {
		return nil, x.failure(engine.CodeInternal, "%v", err)
	}
	for i, probs := range g.probs {
		g.rewards[i].Score = probs[label]
	}
	return g.rewards, nil
}

// fit scores some of the candidates in one request. If that is too long, they go on with less context, except that a
// long reply goes on by itself, so that it costs the others nothing. A reply is cut only once it was refused alone.
func (g *group) fit(ctx context.Context, which []int, budget, tries int) error {
	texts, err := g.write(ctx, which, budget)
	if err != nil {
		return err
	}
	err = g.classify(ctx, which, texts)
	longest := len(slices.MaxFunc(texts, func(a, b string) int { return cmp.Compare(len(a), len(b)) }))
	budget, tooLong := lowerBudget(err, longest)
	if !tooLong || tries == 1 {
		return err
	}
	var short []int
	for _, i := range which {
		own := budget
		switch {
		case g.least[i] <= budget*3/4:
			short = append(short, i)
			continue
		case len(which) > 1 || longest > g.least[i]:
			own = max(budget, min(g.least[i], firstBudget))
		}
		if err := g.fit(ctx, []int{i}, own, tries-1); err != nil {
			return err
		}
	}
	if short == nil {
		return nil
	}
	return g.fit(ctx, short, budget, tries-1)
}

func (g *group) write(ctx context.Context, which []int, budget int) ([]string, error) {
	texts := make([]string, len(which))
	for at, i := range which {
		texts[at] = g.Candidates[i]
	}
	var inputs []formatter.Input
	err := work.Do(ctx, func(ctx context.Context) (err error) {
		inputs, err = g.formatter.Reward(ctx, g.Source, texts, budget)
		return err
	})
	if err != nil {
		return nil, g.explain(err)
	}
	bytes := 0
	for at, in := range inputs {
		texts[at], bytes = in.Text, bytes+len(in.Text)
		g.rewards[which[at]] = engine.Reward{Input: in.Text, Partial: in.Partial}
	}
	return texts, engine.Hold(ctx, bytes)
}

// explain words a formatter's error.
func (g *group) explain(err error) error {
	if _, tooSmall := errors.AsType[*formatter.BudgetError](err); tooSmall {
		return g.failure(engine.CodeInternal, "refuses even the shortest input as too long: check its context, and the formatter's bot_template")
	}
	if _, pastLimit := errors.AsType[meter.LimitError](err); pastLimit {
		return g.failure(frontend.CodeTooLarge, "was not asked: %v; send fewer or shorter inputs, or lower best_of", err)
	}
	return err
}

// contextPattern finds a refusal of a long input, in the words of vLLM's releases and ours, and the context that it names.
var contextPattern = regexp.MustCompile(`(?i)(?:context|model) length(?: (?:is|of))?(?: only)? ?\(?(\d{1,9})?`)

// lowerBudget reads a refusal of inputs whose longest had so many bytes.
func lowerBudget(err error, longest int) (budget int, tooLong bool) {
	r, refused := errors.AsType[*refusal](err)
	if !refused {
		return 0, false
	}
	match := contextPattern.FindStringSubmatch(r.told.Quote)
	if match == nil || r.status != http.StatusBadRequest {
		return longest / 2, r.status == http.StatusRequestEntityTooLarge
	}
	if tokens, err := strconv.Atoi(match[1]); err == nil {
		return min(tokens*bytesPerToken, longest*3/4), true
	}
	return longest / 2, true
}

type classifyRequest struct {
	Input         []string `json:"input"`
	UseActivation *bool    `json:"use_activation,omitzero"`
	CacheSalt     string   `json:"cache_salt,omitzero"`
}

// classify asks for probabilities or, of a model with one output, for that logit. Only an answer tells which it is.
func (g *group) classify(ctx context.Context, which []int, texts []string) error {
	for range 2 {
		var a answer
		request, raw := classifyRequest{Input: texts, CacheSalt: g.CacheSalt}, g.labels.count() == 1
		if raw {
			request.UseActivation = new(false)
		}
		err := g.ask(ctx, request, func(body io.Reader) error {
			if a = (answer{}); json.UnmarshalRead(body, &a) != nil || !a.complete(len(texts)) {
				return g.failure(engine.CodeInternal, "did not give finite probs for each input, once: check that it serves a classifier as vLLM does")
			}
			return nil
		})
		if err != nil {
			return err
		}
		if g.labels.learn(a); raw == (len(a.Data[0].Probs) == 1) {
			for _, result := range a.Data {
				g.probs[which[*result.Index]] = result.values()
			}
			return nil
		}
	}
	return g.failure(engine.CodeInternal, "%v", errLabelsChange)
}

type answer struct {
	Data []result `json:"data"`
	// Labels are all the names, which only a penstock gives.
	Labels []string `json:"labels"`
}

type result struct {
	Index   *int       `json:"index"`
	Label   string     `json:"label"` // of the highest
	Probs   []*float64 `json:"probs"` // a null stands for what is not finite
	Classes *int       `json:"num_classes"`
}

// complete is true if each of n inputs has one result, and all have the same number of values.
func (a answer) complete(n int) bool {
	seen := make([]bool, n)
	for _, r := range a.Data {
		if r.Index == nil || *r.Index < 0 || *r.Index >= n || seen[*r.Index] || len(r.Probs) == 0 || slices.Contains(r.Probs, nil) ||
			len(r.Probs) != len(a.Data[0].Probs) || r.Classes != nil && *r.Classes != len(r.Probs) {
			return false
		}
		seen[*r.Index] = true
	}
	return len(a.Data) == n
}

func (r result) values() []float64 {
	values := make([]float64, len(r.Probs))
	for i, p := range r.Probs {
		values[i] = *p
	}
	return values
}
