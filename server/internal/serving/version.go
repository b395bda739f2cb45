package serving

import (
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/penstock-llm/penstock/internal/engine"
	"github.com/penstock-llm/penstock/internal/fleet/client"
	"github.com/penstock-llm/penstock/internal/submission"
)

// hashVersion covers what decides an arm's reply, but not the names, paths, devices or limits that may
// differ between the pods of a service. Nor does it cover shares or the other variants, so that votes outlast them.
func (m *Model) hashVersion() (string, error) {
	// What is not cleared counts, so that a new setting can't be forgotten.
	settings := m.Submission
	settings.Name, settings.Aliases, settings.Deploy, settings.Gates = "", nil, submission.Deploy{}, submission.Gates{}
	settings.Model, settings.Quantize, settings.GenerationParams = m.Source.Hash, "", m.Defaults
	engines := []*engine.Engine{m.Engine}
	settings.EditScorers(func(r *submission.Reward) {
		if i := m.RewardIndex(*r); i >= 0 {
			r.Model = m.Rewards[i].Hash
			if e := m.Engine.Rewards()[i]; !slices.Contains(engines, e) {
				engines = append(engines, e)
			}
		}
		r.Name, r.URL, r.Quantize = "", client.Public(r.URL), ""
	})
	settings.RewardQuantize, settings.Variants = "", nil // last, since a scorer's profile finds its model
	encoded, err := settings.Encode()
	for _, e := range engines {
		info := e.Info()
		encoded = fmt.Appendln(encoded, info.Profile, info.Activations, info.KVType, info.UsualOutput)
	}
	return shortHash(append(encoded, m.Variant...)), err
}

// hashArms gives the version of a whole service that has variants.
func hashArms(arms []arm) string {
	var encoded []byte
	for _, a := range arms {
		encoded = fmt.Appendln(encoded, a.Version, a.Share)
	}
	return shortHash(encoded)
}

func shortHash(data []byte) string {
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%x", sum[:6])
}
