package reward

import (
	"context"
	"encoding/json/v2"
	"io"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/submission"
	"github.com/penstock-llm/penstock/internal/text/formatter"
	penstockv1 "github.com/penstock-llm/penstock/proto/penstock/v1"
)

// predict sends a penstock a group's conversation and candidates as they are. Only that server, which
// has the tokenizer, can cut them exactly, and keep users' text from becoming special tokens.
func predict(ctx context.Context, x *exchange, r frontend.ScoreRequest) (rewards []engine.Reward, err error) {
	err = x.ask(ctx, messageOf(x.options, r), func(body io.Reader) error {
		if rewards = readRewards(body, r.Candidates); len(rewards) != len(r.Candidates) {
			return x.failure(engine.CodeInternal, "did not score every candidate: check that it is a penstock that serves a reward model")
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return rewards, nil
}

func messageOf(o Options, r frontend.ScoreRequest) *penstockv1.PredictRequest {
	instance := instanceOf(r.Source)
	instance.Candidates = r.Candidates
	request := &penstockv1.PredictRequest{
		Instances:       []*penstockv1.Instance{instance},
		Parameters:      &penstockv1.Parameters{Details: new(true), MaxInputTokens: o.MaxInputTokens},
		RewardFormatter: wireFormatter(o.Formatter),
	}
	if r.CacheSalt != "" {
		request.Parameters.CacheSalt = &r.CacheSalt
	}
	if o.Input != "" {
		request.RewardInput = (*string)(&o.Input)
	}
	if o.Label != "" {
		request.RewardLabel = &o.Label
	}
	return request
}

// readRewards gives none for what is not a reply.
func readRewards(body io.Reader, sent []string) (rewards []engine.Reward) {
	var reply penstockv1.PredictResponse
	if json.UnmarshalRead(body, &reply) != nil || len(reply.GetPredictions()) != 1 || len(reply.GetPredictions()[0].GetCandidates()) != len(sent) {
		return nil
	}
	for i, candidate := range reply.GetPredictions()[0].GetCandidates() {
		if candidate != nil && candidate.Reward != nil {
			rewards = append(rewards, engine.Reward{Score: candidate.GetReward(), Input: candidate.GetRewardInput(), Partial: PartlyRead(candidate, sent[i])})
		}
	}
	return rewards
}

// PartlyRead is true if a penstock scored less than the whole of a reply. An earlier release doesn't say so, but its
// details show what it read.
func PartlyRead(scored *penstockv1.Candidate, reply string) bool {
	read := scored.GetRewardInput()
	return scored.GetPartlyRead() || read != "" && !formatter.Shows(read, reply)
}

func instanceOf(source formatter.Source) *penstockv1.Instance {
	c := source.Conversation
	if c == nil {
		return &penstockv1.Instance{Text: &source.Text}
	}
	instance := &penstockv1.Instance{BotName: &c.BotName, UserName: &c.UserName, Memory: &c.Memory, Prompt: &c.Prompt}
	for _, m := range c.History {
		instance.ChatHistory = append(instance.ChatHistory, &penstockv1.Turn{Sender: m.Sender, Message: m.Text})
	}
	return instance
}

func wireFormatter(f submission.Formatter) *penstockv1.Formatter {
	return &penstockv1.Formatter{
		MemoryTemplate: (*string)(f.MemoryTemplate), PromptTemplate: (*string)(f.PromptTemplate),
		BotTemplate: (*string)(f.BotTemplate), UserTemplate: (*string)(f.UserTemplate),
		ResponseTemplate: (*string)(f.ResponseTemplate), TruncateByMessage: f.TruncateByMessage,
		SystemTemplate: (*string)(f.SystemTemplate), KeepPrompt: f.KeepPrompt, TruncationStep: f.TruncationStep,
	}
}
