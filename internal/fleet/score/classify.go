package score

import (
	"context"
	"errors"
	"fmt"

	"github.com/cenkalti/backoff/v5"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/text/conversations"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// classifyJudge is a judge on vLLM's /classify, which it calls as a ranking server would.
type classifyJudge struct {
	client  *reward.Client
	retries int
	// id has the score of a probe for a version, to three digits, so that a device's rounding seldom changes it.
	id identity
}

func connectClassifyJudge(ctx context.Context, o Options) (_ judge, rule Rule, _ error) {
	tlsConfig, err := client.TLSConfig(o.Judge.CAFile)
	if err != nil {
		return nil, rule, err
	}
	c, err := reward.New(reward.Options{
		URL: o.Judge.URL, APIKey: o.Judge.APIKey, KeySetting: "--judge-api-key", TLS: tlsConfig,
		Timeout: o.RequestTimeout, TimeoutSetting: "request timeout", Input: o.JudgeInput, Label: o.JudgeLabel,
	})
	if err != nil {
		return nil, rule, fmt.Errorf("%s: %w", roleJudge, err)
	}
	context.AfterFunc(ctx, c.Close)
	j := &classifyJudge{client: c} // with no retries, since a server that has never answered most likely has a wrong address
	probed, err := j.ask(ctx, formatter.Source{}, "Hello")
	if err != nil {
		return nil, rule, err
	}
	j.retries, j.id = o.Retries, identity{URL: client.Public(o.Judge.URL), Version: fmt.Sprintf("score-%.3g", probed.Score)}
	label, err := c.Label()
	if label.Outputs > 1 {
		rule = Rule{Label: &label.Index, LabelName: label.Name, probability: true}
	}
	return j, rule, err
}

func (j *classifyJudge) describe(in, unversioned *inputs) { in.Judge, unversioned.Judge = j.id, j.id }

func (j *classifyJudge) score(ctx context.Context, c *penstockv1.Instance, reply string) (*verdict, error) {
	r, err := j.ask(ctx, formatter.Source{Conversation: conversations.FromInstance(c)}, reply)
	if err != nil {
		return nil, err
	}
	return &verdict{Reply: reply, Score: r.Score, PartlyRead: r.Partial}, nil
}

func (j *classifyJudge) ask(ctx context.Context, source formatter.Source, reply string) (engine.Reward, error) {
	return repeat(ctx, j.retries, func() (engine.Reward, error) {
		rewards, summary := j.client.Score(ctx, frontend.ScoreRequest{Source: source, Candidates: []string{reply}})
		if summary.Err == nil {
			return rewards[0], nil
		}
		err := fmt.Errorf("%s: %w", roleJudge, summary.Err)
		if failure, ok := errors.AsType[*frontend.Error](err); !ok || !failure.Retryable {
			err = backoff.Permanent(err)
		}
		return engine.Reward{}, err
	})
}
