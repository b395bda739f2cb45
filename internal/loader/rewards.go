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

// rewardIndex finds a local scorer's model in [Model.Rewards], or gives -1. Scorers that differ only in what they read,
// or in their label, share one.
func (m *Model) rewardIndex(r submission.Reward) int {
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
	for _, r := range m.Submission.Scorers() {
		if r.URL == "" {
			continue
		}
		client, err := reward.New(o.forServer(r, keys[r.Name]))
		if err != nil {
			return blame(r, err)
		}
		m.clients[r.Name] = client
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

// apiKeys gives each server its own variable's key, or else --reward-api-key, which no two servers may share.
func (o Options) apiKeys() (byName map[string]string, _ error) {
	byName = map[string]string{}
	var holder string
	for _, r := range o.settings.Scorers() {
		if r.Listed() {
			byName[r.Name] = strings.TrimSpace(os.Getenv(r.KeyVariable()))
		}
		address, err := url.Parse(r.URL)
		if r.URL == "" || err != nil || byName[r.Name] != "" || o.RewardAPIKey == "" { // the client reports a bad URL
			continue
		}
		server := address.Scheme + "://" + address.Host
		if holder = cmp.Or(holder, server); server != holder {
			return nil, fmt.Errorf("--reward-api-key would go to both %s and %s: remove it, and give each server's key in its own variable, such as %s",
				holder, server, r.KeyVariable())
		}
		byName[r.Name] = o.RewardAPIKey
	}
	return byName, nil
}

// fetchRewards checks each local scorer against its model, before any weights load.
func (m *Model) fetchRewards(ctx context.Context, o Options) error {
	m.Warnings = m.Submission.Warnings()
	for _, r := range m.Submission.Scorers() {
		if r.Model == "" {
			continue
		}
		i := m.rewardIndex(r)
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
		o.Name = first.Name
	}
	return o
}

// blend joins the running models and the clients, in the submission's order.
func (m *Model) blend() (_ *frontend.Blend, err error) {
	var parts []frontend.Part
	for _, r := range m.Submission.Scorers() {
		part := frontend.Part{Reward: r}
		if r.URL != "" {
			part.Scorer = m.clients[r.Name]
		} else if part.Scorer, err = frontend.NewLocalScorer(m.Engines[0], m.rewardIndex(r), r); err != nil {
			return nil, blame(r, err)
		}
		parts = append(parts, part)
	}
	return frontend.NewBlend(parts, m.Submission.FallbackReply), nil
}
