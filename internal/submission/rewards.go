package submission

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"net/url"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/text/formatter"
)

// Reward is one scorer of a reply's candidates. It has a Model or a URL.
type Reward struct {
	Name string `yaml:"name"`
	// Model is absolute if the file names a folder.
	Model string `yaml:"model"`
	URL   string `yaml:"url"`

	Weight *float64 `yaml:"weight"` // 1 unless set
	// Min and Max veto a candidate that scores less or more, or that the scorer can't read whole.
	Min *float64 `yaml:"min" blank:"no"`
	Max *float64 `yaml:"max" blank:"no"`
	// Optional lets the others rank if this one fails.
	Optional bool `yaml:"optional"`

	Label          Literal           `yaml:"label"`
	Input          formatter.Reading `yaml:"input"`
	Quantize       Profile           `yaml:"quantize"`
	MaxInputTokens *int64            `yaml:"max_input_tokens" least:"1"`
	Formatter      Formatter         `yaml:"formatter"`

	entry   string // such as rewards[1], or empty if the reward_ keys wrote it
	variant string // whose list it is in
}

// ID tells it from all the file's other scorers: its name, or VARIANT/NAME in a variant's list.
func (r Reward) ID() string {
	if r.variant == "" {
		return r.Name
	}
	return r.variant + "/" + r.Name
}

// Vetoes is true if it has a Min or a Max.
func (r Reward) Vetoes() bool { return r.Min != nil || r.Max != nil }

// Allows is true of a score that is within Min and Max.
func (r Reward) Allows(score float64) bool {
	return (r.Min == nil || score >= *r.Min) && (r.Max == nil || score <= *r.Max)
}

// Config says how its input is written.
func (r Reward) Config() formatter.Config {
	c := r.Formatter.Config()
	c.Reading = r.Input
	return c
}

// Listed is true of an entry of rewards, and false of what the reward_ keys or flags describe.
func (r Reward) Listed() bool { return r.entry != "" }

// Entry is its place in the file, such as rewards[1], if it is listed.
func (r Reward) Entry() string { return r.entry }

// Key spells a key as the user did: "label" is reward_label, or rewards[1].label.
func (r Reward) Key(name string) string {
	if r.Listed() {
		return r.entry + "." + name
	}
	return "reward_" + name
}

// KeyVariable names the variable that holds the API key of a listed URL.
func (r Reward) KeyVariable() string { return "PENSTOCK_REWARD_" + asVariable(r.Name) + "_API_KEY" }

func asVariable(name string) string {
	return strings.ToUpper(strings.NewReplacer(".", "_", "-", "_").Replace(name))
}

// Scorers lists all that the file has: the submission's own, and then each variant's.
func (s *Submission) Scorers() []Reward {
	list := s.SharedScorers()
	for _, name := range s.VariantNames() {
		list = append(list, s.scorersOf(name)...)
	}
	return list
}

// SharedScorers lists the submission's own, each with a name. The reward_ keys make a list of one.
func (s *Submission) SharedScorers() []Reward {
	if s.RewardModel != "" || s.RewardURL != "" {
		return []Reward{{
			Name: "reward", Model: s.RewardModel, URL: s.RewardURL, Label: s.RewardLabel, Input: s.RewardInput,
			Quantize: s.RewardQuantize, MaxInputTokens: s.RewardMaxInputTokens, Formatter: s.RewardFormatter,
		}}
	}
	return named(s.Rewards, "", nil)
}

// rewardKeys yields the fields that describe one scorer without a list.
func (s *Submission) rewardKeys() iter.Seq2[string, reflect.Value] {
	return func(yield func(string, reflect.Value) bool) {
		for field, value := range reflect.ValueOf(s).Elem().Fields() {
			if strings.HasPrefix(keyOf(field), "reward_") && !yield(keyOf(field), value) {
				return
			}
		}
	}
}

// named copies the list of a variant, or of none, and gives each entry its place and a name. One that it makes up is
// neither another entry's nor a neighbour's.
func named(entries []Reward, variant string, neighbours []Reward) []Reward {
	list, prefix := slices.Clone(entries), ""
	if variant != "" {
		prefix = "variants." + variant + "."
	}
	for i, r := range list {
		name := r.Name
		for n := 1; name == "" || r.Name == "" && max(indexOfName(list, name), indexOfName(neighbours, name)) >= 0; n++ {
			if name = r.defaultName(); n > 1 {
				name += fmt.Sprint("-", n)
			}
		}
		if list[i].Name = name; !r.Listed() { // those of [Submission.As] keep their places in the file
			list[i].entry, list[i].variant = fmt.Sprintf("%srewards[%d]", prefix, i), variant
		}
	}
	return list
}

// EditScorers changes the model, URL or profile of each of [Submission.Scorers], under the keys that the file has. A
// list keeps the names that it had. Copies of s stay as they were.
func (s *Submission) EditScorers(edit func(*Reward)) {
	variants := maps.Clone(s.Variants)
	for _, name := range s.VariantNames() {
		v := variants[name]
		v.Rewards = edited(s.scorersOf(name), edit)
		variants[name] = v
	}
	if list := edited(s.SharedScorers(), edit); s.RewardModel != "" || s.RewardURL != "" {
		s.RewardModel, s.RewardURL, s.RewardQuantize = list[0].Model, list[0].URL, list[0].Quantize
	} else {
		s.Rewards = list
	}
	s.Variants = variants
}

func edited(list []Reward, edit func(*Reward)) []Reward {
	for i := range list {
		edit(&list[i])
		list[i].entry, list[i].variant = "", ""
	}
	return list
}

// indexOfName ignores case and punctuation, so that no two servers have one [Reward.KeyVariable].
func indexOfName(list []Reward, name string) int {
	return slices.IndexFunc(list, func(r Reward) bool { return asVariable(r.Name) == asVariable(name) })
}

// A name is a key in replies, a metric's label and a folder in a pod.
const maxNameBytes = 60

var notInName = regexp.MustCompile(`[^\w.-]+`)

// defaultName is the last part of a model's name or address, or a server's host. Callers see it.
func (r Reward) defaultName() string {
	name, _, _ := strings.Cut(r.Model, "@")
	if address := cmp.Or(r.URL, r.Model); strings.Contains(address, "://") {
		u, err := url.Parse(address)
		switch {
		case err != nil:
			name = ""
		case r.URL != "" || strings.Trim(u.Path, "/") == "":
			name = u.Hostname()
		default:
			name = u.Path
		}
	} else if path.IsAbs(r.Model) {
		name = r.Model
	}
	name = strings.Trim(notInName.ReplaceAllString(path.Base(name), "-"), ".-")
	return cmp.Or(name[:min(len(name), maxNameBytes-len("-99"))], "reward")
}
