package serving

import (
	"crypto/sha256"
	"fmt"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/submission"
)

// hashVersion covers what decides a reply, but not the names, paths, devices or limits that may
// differ between the pods of a service.
func (m *Model) hashVersion() (string, error) {
	// What is not cleared counts, so that a new setting can't be forgotten.
	settings := m.Submission
	settings.Name, settings.Aliases, settings.Deploy, settings.Gates = "", nil, submission.Deploy{}, submission.Gates{}
	settings.Model, settings.Quantize, settings.RewardModel, settings.RewardQuantize = m.Source.Hash, "", m.Reward.Hash, ""
	settings.RewardURL, settings.GenerationParams = client.Public(m.Submission.RewardURL), m.Defaults
	encoded, err := settings.Encode()
	for _, e := range []*engine.Engine{m.Engine, m.Engine.Reward()} {
		if e != nil {
			info := e.Info()
			encoded = fmt.Appendln(encoded, info.Profile, info.Activations, info.KVType, info.UsualOutput)
		}
	}
	sum := sha256.Sum256(encoded)
	return fmt.Sprintf("%x", sum[:6]), err
}
