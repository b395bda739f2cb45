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
	settings.Model, settings.Quantize, settings.GenerationParams = m.Source.Hash, "", m.Defaults
	hashes := map[string]string{}
	for _, source := range m.Rewards {
		for _, r := range source.Scorers {
			hashes[r.Name] = source.Hash
		}
	}
	settings.RewardQuantize = ""
	settings.EditScorers(func(r *submission.Reward) {
		r.Name, r.Model, r.URL, r.Quantize = "", hashes[r.Name], client.Public(r.URL), ""
	})
	encoded, err := settings.Encode()
	for _, e := range append([]*engine.Engine{m.Engine}, m.Engine.Rewards()...) {
		info := e.Info()
		encoded = fmt.Appendln(encoded, info.Profile, info.Activations, info.KVType, info.UsualOutput)
	}
	sum := sha256.Sum256(encoded)
	return fmt.Sprintf("%x", sum[:6]), err
}
