package submission

import (
	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// Reward is one scorer of a reply's candidates. It has a Model or a URL.
type Reward struct {
	Name string `yaml:"name"`
	// Model is absolute if the file names a folder.
	Model string `yaml:"model"`
	URL   string `yaml:"url"`

	Weight *float64 `yaml:"weight"` // 1 unless set
	// Min vetoes a candidate that scores less, or that the scorer can't read whole.
	Min *float64 `yaml:"min"`
	// Optional lets the others rank if this one fails.
	Optional bool `yaml:"optional"`

	Label          Literal           `yaml:"label"`
	Input          formatter.Reading `yaml:"input"`
	Quantize       Profile           `yaml:"quantize"`
	MaxInputTokens *int64            `yaml:"max_input_tokens" least:"1"`
	Formatter      Formatter         `yaml:"formatter"`
}

// Scorers lists the rewards, each with a name of its own. The reward_ keys make a list of one.
func (s *Submission) Scorers() []Reward {
	if s.RewardModel == "" && s.RewardURL == "" {
		return s.Rewards
	}
	return []Reward{{
		Name: "reward", Model: s.RewardModel, URL: s.RewardURL, Label: s.RewardLabel,
		Quantize: s.RewardQuantize, MaxInputTokens: s.RewardMaxInputTokens, Formatter: s.RewardFormatter,
	}}
}
