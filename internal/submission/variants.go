package submission

import (
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"

	"github.com/penstock-llm/penstock/internal/params"
)

// Variant is an arm of an experiment: the settings in which it differs from its submission.
type Variant struct {
	// Share weighs it against the others. It is 1 unless set, and with 0 only its name reaches it.
	Share *float64 `yaml:"share" least:"0" blank:"no"`

	GenerationParams params.Generation `yaml:"generation_params"`
	Formatter        Formatter         `yaml:"formatter"`
	// Rewards, unless nil, replace the submission's, but for its vetoes.
	Rewards []Reward `yaml:"rewards"`
}

// VariantNames are sorted.
func (s *Submission) VariantNames() []string { return slices.Sorted(maps.Keys(s.Variants)) }

// ShareOf is the fraction of users that a variant gets.
func (s *Submission) ShareOf(name string) float64 {
	return params.Or(s.Variants[name].Share, 1) / s.totalShares()
}

func (s *Submission) totalShares() (total float64) {
	for _, name := range s.VariantNames() {
		total += params.Or(s.Variants[name].Share, 1)
	}
	return total
}

// As gives the settings in force for a variant, as a submission that has none.
func (s *Submission) As(name string) Submission {
	v, own := s.Variants[name], *s
	own.Variants = nil
	own.GenerationParams, own.Formatter = v.GenerationParams.Over(s.GenerationParams), v.Formatter.filledFrom(s.Formatter)
	if v.Rewards != nil {
		for _, value := range own.rewardKeys() {
			value.SetZero()
		}
		own.Rewards = slices.Concat(s.scorersOf(name), s.keptVetoes(name))
	}
	return own
}

func (f Formatter) filledFrom(other Formatter) Formatter {
	for field, value := range reflect.ValueOf(&f).Elem().Fields() {
		if value.IsNil() {
			value.Set(reflect.ValueOf(other).FieldByIndex(field.Index))
		}
	}
	return f
}

// scorersOf lists the entries of a variant's own rewards.
func (s *Submission) scorersOf(variant string) []Reward {
	return named(s.Variants[variant].Rewards, variant, s.keptVetoes(variant))
}

// keptVetoes are the submission's that a variant's list doesn't repeat. Any caller can pick a variant, so none may
// shed one. They have no weight there, since the list says what ranks.
func (s *Submission) keptVetoes(variant string) (kept []Reward) {
	for _, veto := range s.SharedScorers() {
		if veto.Vetoes() && !slices.ContainsFunc(s.Variants[variant].Rewards, veto.isUpheldBy) {
			veto.Weight = new(0.0)
			kept = append(kept, veto)
		}
	}
	return kept
}

// isUpheldBy is true if other gives the same scores, and vetoes all that r does.
func (r Reward) isUpheldBy(other Reward) bool {
	scoring := func(r Reward) Reward {
		r.Name, r.Weight, r.Min, r.Max, r.entry, r.variant = "", nil, nil, nil, "", ""
		return r
	}
	least, most := params.Or(other.Min, math.Inf(-1)), params.Or(other.Max, math.Inf(1))
	return reflect.DeepEqual(scoring(r), scoring(other)) && r.Allows(least) && r.Allows(most)
}

// maxVariants bounds the work of choosing one.
const maxVariants = 64

// A name goes in votes, between a / and an @, and in URLs and metrics' labels.
var variantName = regexp.MustCompile(`^[a-zA-Z0-9][\w.-]*$`)

func (c *checker) checkVariants(s *Submission) error {
	switch total := s.totalShares(); {
	case len(s.Variants) > maxVariants:
		return c.errorAtKey("variants", "variants has %d entries, and may have %d", len(s.Variants), maxVariants)
	case len(s.Variants) > 0 && total == 0:
		return c.errorAtKey("variants", "every variant has a share of 0, so none would answer a request that names none: give one a share above 0")
	case math.IsInf(total, 0):
		return c.errorAtKey("variants", "the variants' shares are too large to add up: only their ratios count, so write smaller ones")
	}
	for _, name := range s.VariantNames() {
		if err := c.checkVariant(s, name); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) checkVariant(s *Submission, name string) error {
	path := "variants." + name
	if len(name) > maxNameBytes || !variantName.MatchString(name) {
		return c.errorAtKey(path, "variants has the name %.80q: give up to %d letters a to z, digits and . _ -, starting with a letter or a digit", name, maxNameBytes)
	}
	if err := s.As(name).GenerationParams.Check(); err != nil {
		return c.errorAtKey(path+".generation_params", "%s.generation_params.%v", path, err)
	}
	own, kept := s.scorersOf(name), s.keptVetoes(name)
	for _, r := range own {
		if i := indexOfName(kept, r.Name); i >= 0 {
			return c.errorAtKey(r.Entry(), "%s has the name of %s (%s), whose veto holds for every variant: repeat that entry with a min and max "+
				"that are no looser, or give this one another name", r.Entry(), kept[i].Entry(), kept[i].Name)
		}
	}
	return c.checkScorers(path+".rewards", own)
}

// variantWarnings are about shares and scorers that may have been overlooked.
func (s *Submission) variantWarnings() (warnings []string) {
	names := s.VariantNames()
	weighed := slices.ContainsFunc(names, func(name string) bool { return params.Or(s.Variants[name].Share, 0) > 0 })
	for _, name := range names {
		if weighed && s.Variants[name].Share == nil {
			warnings = append(warnings, fmt.Sprintf("variants.%s has no share, which counts as 1, and so gets %.3g%% of the users", name, 100*s.ShareOf(name)))
		}
	}
	used := s.UsedScorers()
	for _, r := range s.SharedScorers() {
		if !r.Vetoes() && !slices.ContainsFunc(used, r.is) {
			warnings = append(warnings, fmt.Sprintf("the scorer %q is never used, since every variant has rewards of its own", r.Name))
		}
	}
	return warnings
}

// UsedScorers are those of [Submission.Scorers] that some reply can go through.
func (s *Submission) UsedScorers() []Reward {
	if len(s.Variants) == 0 {
		return s.Scorers()
	}
	var used []Reward
	for name := range s.Variants {
		own := s.As(name)
		used = append(used, own.Scorers()...)
	}
	return slices.DeleteFunc(s.Scorers(), func(r Reward) bool { return !slices.ContainsFunc(used, r.is) })
}

func (r Reward) is(other Reward) bool { return r.ID() == other.ID() }
