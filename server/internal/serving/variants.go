package serving

import (
	"crypto/sha256"
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/penstock-llm/penstock/internal/params"
	"github.com/penstock-llm/penstock/server/internal/call"
	"github.com/penstock-llm/penstock/server/internal/wire"
)

// Choose gives the model with the settings of the variant that a request gets, and notes that in the call's reply.
// Only what it returns can run the request.
func (m *Model) Choose(c *call.Call, r *Request) (*Model, error) {
	name := params.Or(r.Variant, "")
	i := slices.IndexFunc(m.arms, func(a arm) bool { return a.Variant == name })
	switch {
	case len(m.Variants) == 0 && name == "":
		return m, nil
	case len(m.Variants) == 0:
		return nil, wire.Invalid(r.FieldName("variant"), "is %.80q, but this model has no variants; leave it out", name)
	case name == "":
		i = assign(m.arms, params.Or(r.User, ""))
	case i < 0:
		return nil, wire.Invalid(r.FieldName("variant"), "is %.80q, and must be one of %q", name, m.Submission.VariantNames())
	}
	chosen := *m
	chosen.arm = m.arms[i]
	c.Reply.Variant, c.Reply.Version = chosen.Variant, chosen.Version
	return &chosen, nil
}

// assign is weighted rendezvous hashing: each arm draws an exponential time at the rate of its share, and the earliest
// wins. A user's draw for an arm depends on no other, so a change to one arm moves users only to it or from it.
func assign(arms []arm, user string) (index int) {
	earliest := math.Inf(1)
	for i, a := range arms {
		if time := -math.Log(draw(a.Variant, user)) / a.Share; a.Share > 0 && time < earliest {
			index, earliest = i, time
		}
	}
	return index
}

// draw is uniform between 0 and 1, and is neither. Every release must give a user the same.
func draw(variant, user string) float64 {
	bits := rand.Uint64()
	if user != "" {
		sum := sha256.Sum256([]byte(variant + "/" + user))
		bits = binary.BigEndian.Uint64(sum[:])
	}
	return float64(bits>>11|1) / (1 << 53)
}

// HasScorers is true if any of the model's variants has.
func (m *Model) HasScorers() bool {
	return slices.ContainsFunc(m.arms, func(a arm) bool { return a.Blend != nil })
}
