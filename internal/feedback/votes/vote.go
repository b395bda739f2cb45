// Package votes reads users' choices between two models, and rates the models by them.
package votes

import "strings"

// Vote is a line of a file of votes.
type Vote struct {
	A      string `json:"a"`
	B      string `json:"b"`
	Winner Winner `json:"winner"`
}

// Winner is the side that a user preferred.
type Winner string

// The outcomes.
const (
	A   Winner = "a"
	B   Winner = "b"
	Tie Winner = "tie"
)

// DefaultVariant names the only arm of a service that has no variants.
const DefaultVariant = "default"

// Arm is what gave a reply.
type Arm struct {
	Service string `json:"service"` // the server's main name
	Variant string `json:"variant"`
	Version string `json:"version"`
}

// String is the arm's name in a vote: SERVICE/VARIANT@VERSION.
func (a Arm) String() string { return a.Service + "/" + a.Variant + "@" + a.Version }

// ParseArm undoes [Arm.String]. It reads from the right, since only the service may hold "/" or "@".
func ParseArm(name string) (a Arm, ok bool) {
	rest, version, hasVersion := strings.CutLast(name, "@")
	service, variant, hasVariant := strings.CutLast(rest, "/")
	return Arm{service, variant, version}, hasVersion && hasVariant
}
