package serving

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"

	"github.com/penstock-llm/penstock/internal/fleet/client"
)

// Card has KServe's keys, OpenAI's and our own, which don't overlap.
type Card struct {
	Name  string `json:"name"`
	Ready bool   `json:"ready"`

	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`

	Context      int      `json:"max_model_len"` // the key that clients know from vLLM
	Vocabulary   int      `json:"vocab_size"`
	Architecture string   `json:"architecture"`
	Revision     string   `json:"revision"`
	Version      string   `json:"version"`
	Profile      string   `json:"profile"`
	KVType       string   `json:"kv_dtype"`
	RewardModel  string   `json:"reward_model,omitzero"` // each one's name, or its server's address
	Labels       []string `json:"labels,omitzero"`       // of a classifier
	Device       string   `json:"device"`
	Hardware     string   `json:"hardware"`
	Replicas     int      `json:"replicas"`
	Build        string   `json:"build"`

	Variants []client.Variant `json:"variants,omitzero"`
}

// Card describes a model under one of its names.
func (s *Models) Card(m *Model, name string) Card {
	return Card{
		Name: name, Ready: s.Ready(), ID: name, Object: "model", Created: m.created, OwnedBy: "penstock",
		Context: m.Info.Context, Vocabulary: m.Info.Vocabulary, Architecture: m.Info.Architecture,
		Revision: m.Source.Revision, Version: m.Version, Profile: m.Info.Profile, KVType: m.Info.KVType,
		Labels: m.Info.Labels.Names, RewardModel: m.rewardNames(), Variants: s.Variants(),
		Device: m.Info.Device, Hardware: m.Info.DeviceDescription, Replicas: len(m.replicas.All), Build: s.build,
	}
}

// Variants describes those of the model, which must have been set.
func (s *Models) Variants() (cards []client.Variant) {
	for _, a := range s.model.Load().arms {
		if a.Variant != "" {
			cards = append(cards, client.Variant{Name: a.Variant, Share: a.Share, Version: a.Version})
		}
	}
	return cards
}

// rewardNames lists the local reward models, and then the servers.
func (m *Model) rewardNames() string {
	var names []string
	for _, source := range m.Rewards {
		names = append(names, source.Name)
	}
	for _, r := range m.Submission.UsedScorers() {
		if r.URL != "" {
			names = append(names, client.Public(r.URL))
		}
	}
	return strings.Join(names, ", ")
}

// Properties are the card's texts and numbers, and its variants as JSON, for V2's model metadata.
func (c Card) Properties() map[string]string {
	var members map[string]any
	data, _ := json.Marshal(c, json.StringifyNumbers(true), jsontext.AllowInvalidUTF8(true)) // plain data
	_ = json.Unmarshal(data, &members)
	properties := map[string]string{}
	for key, value := range members {
		if text, ok := value.(string); ok {
			properties[key] = text
		}
	}
	if c.Variants != nil {
		list, _ := json.Marshal(c.Variants)
		properties["variants"] = string(list)
	}
	return properties
}
