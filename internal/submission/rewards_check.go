package submission

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// maxRewards bounds the work that each candidate costs.
const maxRewards = 16

var httpURL = regexp.MustCompile(`(?i)^https?://`)

// checkRewards refuses what can be found wrong without the models.
func (c *checker) checkRewards(s *Submission) error {
	if s.RewardModel != "" && s.RewardURL != "" {
		return c.errorAtKey("reward_url", "reward_model and reward_url are both set: keep the one that should score, or list both under rewards")
	}
	for key, value := range s.rewardKeys() {
		if len(s.Rewards) > 0 && !value.IsZero() {
			return c.errorAtKey(key, "%s and rewards are both set: move it into an entry of rewards, as %s", key, strings.TrimPrefix(key, "reward_"))
		}
	}
	return c.checkScorers("rewards", s.SharedScorers())
}

func (c *checker) checkScorers(path string, list []Reward) error {
	if len(list) > maxRewards {
		return c.errorAtKey(path, "%s has %d entries, and may have %d", path, len(list), maxRewards)
	}
	for i, r := range list {
		key, problem := r.fault()
		if first := indexOfName(list, r.Name); problem == "" && first < i {
			key, problem = "name", fmt.Sprintf("is %q, and %s is %q: give each its own", r.Name, list[first].Key("name"), list[first].Name)
		}
		if problem != "" {
			path := strings.TrimSuffix(r.Key(key), ".")
			return c.errorAtKey(path, "%s %s", path, problem)
		}
	}
	return nil
}

// fault continues a sentence that starts with the key, or with the entry if the key is empty. It quotes no address,
// which may hold a secret.
func (r Reward) fault() (key, problem string) {
	switch {
	case !r.Listed(): // flags may yet replace its model
		return "", ""
	case r.Model == "" && r.URL == "":
		return "", "has neither model nor url: name a classifier to load, or a server to call"
	case r.Model != "" && r.URL != "":
		return "", "has both model and url: keep the one that should score"
	case httpURL.MatchString(r.Model):
		return "model", "is a URL: write org/name for a model on the hub, or use the key url for a server"
	case r.URL != "" && !httpURL.MatchString(r.URL):
		return "url", "must start with http:// or https://, as in http://HOST:PORT/classify"
	case len(r.Name) > maxNameBytes || notInName.MatchString(r.Name):
		return "name", fmt.Sprintf("is %.80q: give up to %d letters a to z, digits and . _ -", r.Name, maxNameBytes)
	case r.Optional && r.Vetoes():
		return "optional", "can't go with min or max, since the veto would lapse whenever its scorer failed: remove one"
	case r.Min != nil && !r.Allows(*r.Min):
		return "min", fmt.Sprintf("is %v and max is %v, so every reply would be vetoed", *r.Min, *r.Max)
	case r.Max != nil && r.Min == nil && r.Weight == nil:
		return "max", "needs a weight, since the default of 1 would favour what it vetoes: write `weight: 0` only to veto, or a negative one"
	}
	return "", ""
}

// CheckModel refuses a model that can't score as the reward asks. It needs no weights.
func (r Reward) CheckModel(config *model.Config) error {
	if config.Task == model.Generate {
		return fmt.Errorf("%s is %s, which generates text, and gives no score: use a model whose config.json names "+
			"a ...ForSequenceClassification under architectures, or whose weights have a value head", r.keyOrFlag("model"), r.Model)
	}
	if tokens := params.Or(r.MaxInputTokens, 0); tokens > int64(config.Context) {
		return fmt.Errorf("%s is %d, but the reward model's context is %d tokens: lower it or leave it out", r.Key("max_input_tokens"), tokens, config.Context)
	}
	label, err := config.Labels.Choose(string(r.Label))
	if err != nil {
		return fmt.Errorf("%s %w", r.keyOrFlag("label"), err)
	}
	if config.Labels.AreProbabilities() && params.Or(r.Max, 0) > 1 { // a percentage, which would let everything pass
		return fmt.Errorf("%s is %v, but the score is the probability of %q: give a number between 0 and 1, such as 0.5",
			r.Key("max"), *r.Max, config.Labels.Names[label])
	}
	return nil
}

func (r Reward) keyOrFlag(name string) string {
	if r.Listed() {
		return r.Key(name)
	}
	return fmt.Sprintf("%s (or --reward-%s)", r.Key(name), name)
}

// Warnings describes the settings of scorers and variants that are allowed, but probably not meant.
func (s *Submission) Warnings() (warnings []string) {
	list := s.Scorers()
	for _, r := range list {
		if f := r.Formatter; f != (Formatter{TruncationStep: f.TruncationStep}) && (r.Input == formatter.ReadPair || r.Input == formatter.ReadReply) {
			warnings = append(warnings, fmt.Sprintf("%s writes nothing, since %s is %s", r.Key("formatter"), r.Key("input"), r.Input))
		}
		if r.URL != "" && r.Quantize != "" {
			warnings = append(warnings, r.Key("quantize")+" has no effect on a url: quantize the model where it is served")
		}
	}
	if s.FallbackReply != "" && !slices.ContainsFunc(list, Reward.Vetoes) {
		warnings = append(warnings, "fallback_reply is never used, since no entry of rewards has a min or a max")
	}
	return append(warnings, s.variantWarnings()...)
}

// BoundsWarning is empty unless the veto treats all of a model's scores alike, as one does that is written to try the
// fallback_reply, or to turn the veto off for a while.
func (r Reward) BoundsWarning(config *model.Config) string {
	const format = "the score of %s is a probability, so its min or max vetoes %s: give a number between 0 and 1, such as 0.5"
	switch least, most := params.Or(r.Min, 0), params.Or(r.Max, 1); {
	case !r.Vetoes() || !config.Labels.AreProbabilities():
	case least >= 1 || most <= 0:
		return fmt.Sprintf(format, r.Entry(), "every reply")
	case least <= 0 && most >= 1:
		return fmt.Sprintf(format, r.Entry(), "no reply that it can read")
	}
	return ""
}
