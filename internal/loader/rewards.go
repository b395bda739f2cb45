package loader

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/reward"
	"github.com/penstock-llm/penstock/internal/frontend"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/submission"
)

// optionalTimeout is the longest that a reply waits for a server that it can do without.
const optionalTimeout = 5 * time.Second

// RewardIndex finds a local scorer's model in [Model.Rewards], or gives -1. Scorers that differ only in what they read,
// or in their label, share one.
func (m *Model) RewardIndex(r submission.Reward) int {
	return slices.IndexFunc(m.Rewards, func(local Source) bool {
		first := local.Scorers[0]
		return first.Model == r.Model && first.Quantize.Format() == r.Quantize.Format() && params.Or(first.MaxInputTokens, 0) == params.Or(r.MaxInputTokens, 0)
	})
}

// blame says which scorer an error is about.
func blame(r submission.Reward, err error) error {
	if r.Listed() {
		return fmt.Errorf("%s (%s): %w", r.Entry(), r.Name, err)
	}
	return fmt.Errorf("the reward model: %w", err)
}

// connect gives the blend its clients, which connect when they are first used.
func (m *Model) connect(o Options) error {
	keys, err := o.apiKeys()
	if err != nil {
		return err
	}
	for _, r := range m.Submission.UsedScorers() {
		if r.URL == "" {
			continue
		}
		client, err := reward.New(o.forServer(r, keys[r.ID()]))
		if err != nil {
			return blame(r, err)
		}
		m.clients[r.ID()] = client
	}
	return nil
}

func (o Options) forServer(r submission.Reward, key string) reward.Options {
	server := reward.Options{
		URL: r.URL, APIKey: key, Timeout: limit(o.RewardTimeout, time.Minute),
		Input: r.Input, Formatter: r.Formatter, MaxInputTokens: r.MaxInputTokens, Label: string(r.Label),
	}
	if r.Listed() {
		server.KeySetting = r.KeyVariable()
	}
	if r.Optional && (server.Timeout == 0 || server.Timeout > optionalTimeout) {
		server.Timeout, server.TimeoutSetting = optionalTimeout, "optional scorers' limit"
	}
	return server
}

// apiKeys gives each server its name's variable, or else --reward-api-key. No key may go to two servers.
func (o Options) apiKeys() (byID map[string]string, _ error) {
	byID = map[string]string{}
	holders := map[string]string{} // by the key's setting
	for _, r := range o.settings.UsedScorers() {
		setting, key := r.KeyVariable(), strings.TrimSpace(os.Getenv(r.KeyVariable()))
		remedy := "give their scorers different names"
		if !r.Listed() || key == "" {
			setting, key, remedy = "--reward-api-key", o.RewardAPIKey, "remove it, and give each server's key in its own variable, such as "+r.KeyVariable()
		}
		address, err := url.Parse(r.URL)
		if r.URL == "" || err != nil || key == "" { // the client reports a bad URL
			continue
		}
		server := address.Scheme + "://" + address.Host
		if holders[setting] = cmp.Or(holders[setting], server); server != holders[setting] {
			return nil, fmt.Errorf("%s would go to both %s and %s: %s", setting, holders[setting], server, remedy)
		}
		byID[r.ID()] = key
	}
	return byID, nil
}

// fetchRewards checks each local scorer against its model, before any weights load.
func (m *Model) fetchRewards(ctx context.Context, o Options) error {
	m.Warnings = m.Submission.Warnings()
	for _, r := range m.Submission.UsedScorers() {
		if r.Model == "" {
			continue
		}
		i := m.RewardIndex(r)
		if i < 0 {
			source, err := o.fetch(ctx, r.Model)
			if err != nil {
				return blame(r, err)
			}
			i, m.Rewards = len(m.Rewards), append(m.Rewards, source)
		}
		m.Rewards[i].Scorers = append(m.Rewards[i].Scorers, r)
		config, err := model.ReadConfig(m.Rewards[i].Dir)
		if err != nil {
			return blame(r, err)
		}
		if err := r.CheckModel(config); err != nil {
			return err
		}
		if warning := r.BoundsWarning(config); warning != "" {
			m.Warnings = append(m.Warnings, warning)
		}
	}
	return nil
}

// checkRanked refuses scorers for a model that writes no replies.
func (m *Model) checkRanked(config *model.Config) error {
	if len(m.Submission.Scorers()) > 0 && config.Task == model.Classify {
		return fmt.Errorf("%s is %s, so it has no replies for a reward model to rank: "+
			"serve a text generation model, or this one without a reward model", m.Source.Dir, config.ClassifierKind())
	}
	return nil
}

func (s Source) asReward() engine.RewardOptions {
	first := s.Scorers[0]
	o := engine.RewardOptions{Dir: s.Dir, Format: first.Quantize.Format(), MaxInputTokens: int(params.Or(first.MaxInputTokens, 0))}
	if first.Listed() {
		o.Name = first.ID()
	}
	return o
}

// blend joins the running models and the clients, in the submission's order.
func (m *Model) blend() (_ *frontend.Blend, err error) {
	var parts []frontend.Part
	for _, r := range m.Submission.UsedScorers() {
		part := frontend.Part{Reward: r}
		if r.URL != "" {
			part.Scorer = m.clients[r.ID()]
		} else if part.Scorer, err = frontend.NewLocalScorer(m.Engines[0], m.RewardIndex(r), r); err != nil {
			return nil, blame(r, err)
		}
		parts = append(parts, part)
	}
	return frontend.NewBlend(parts, m.Submission.FallbackReply), nil
}
