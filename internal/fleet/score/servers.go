package score

import (
	"context"
	"fmt"

	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// servers are the models that an evaluation calls.
type servers struct {
	model, versus *remote // the second may be nil
	judge         judge
	judgeInput    formatter.Reading
	rule          Rule
	seed          int64
	outputTokens  int
}

func connectAll(ctx context.Context, o Options) (s *servers, err error) {
	s = &servers{judgeInput: o.JudgeInput, seed: o.Seed, outputTokens: o.OutputTokens}
	if s.model, err = connectGenerator(ctx, roleModel, o.Model, o); err == nil && o.Versus.URL != "" {
		s.versus, err = connectGenerator(ctx, roleVersus, o.Versus, o)
	}
	if err == nil {
		s.judge, s.rule, err = connectJudge(ctx, o)
	}
	return s, err
}

func connectGenerator(ctx context.Context, role string, s Server, o Options) (*remote, error) {
	r, err := connect(ctx, role, s, o)
	if err == nil && client.IsScore(r.probed) {
		err = fmt.Errorf("%s at %s is a classifier, and writes no replies; it can only be the judge", role, r.client.URL)
	}
	return r, err
}

func (s *servers) score(ctx context.Context, c *penstockv1.Instance, index int) (record, error) {
	c = awaitingReply(c)
	parameters := &penstockv1.Parameters{Seed: new(s.seed + int64(index)), Details: new(false)}
	if s.outputTokens > 0 {
		parameters.MaxOutputTokens = new(int64(s.outputTokens))
	}
	r := record{Conversation: index + 1}
	judged := func(generator *remote) (*verdict, error) {
		prediction, err := generator.predict(ctx, &penstockv1.PredictRequest{Instances: []*penstockv1.Instance{c}, Parameters: parameters})
		if err != nil {
			return nil, err
		}
		if r.Model != nil && r.Model.Reply == prediction.GetText() {
			return r.Model, nil // an exact tie, which the judge's rounding must not break
		}
		return s.judge.score(ctx, c, prediction.GetText())
	}
	var err error
	if r.Model, err = judged(s.model); err == nil && s.versus != nil {
		r.Versus, err = judged(s.versus)
	}
	return r, err
}

// awaitingReply drops the recorded answer to the user's last message, if the user has spoken.
func awaitingReply(c *penstockv1.Instance) *penstockv1.Instance {
	history := c.GetChatHistory()
	for end := len(history); end > 0; end-- {
		if client.Role(c, history[end-1]) != formatter.RoleBot {
			return withHistory(c, history[:end])
		}
	}
	return c
}

func withHistory(c *penstockv1.Instance, history []*penstockv1.Turn) *penstockv1.Instance {
	return &penstockv1.Instance{BotName: c.BotName, UserName: c.UserName, Memory: c.Memory, Prompt: c.Prompt, ChatHistory: history}
}
