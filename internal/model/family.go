package model

import (
	"cmp"
	"slices"

	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
)

// family is the models that share a model_type in config.json. Each family has one file,
// family_NAME.go, which registers it. Nothing else names a family.
type family struct {
	modelType string
	order     int // its place when a message lists the families
	// transformers' classes are this followed by Model, ForSequenceClassification and so on.
	classPrefix    string
	generatorClass string // only if it is not the prefix and ForCausalLM
	endTokens      []int  // if the folder names none
	// read fills in the config's sizes and attention, and gives the layout of the tensors. It reports
	// what it doesn't support through s. The config's Quantization has been read; its task has not.
	read func(c *Config, s *checkpoint.Settings) layout
}

// layout knows a family's tensors, and plans the blocks that are made of them. A prefix is that of
// [names], as the checkpoint has it. A family like Llama uses [decoder], or embeds it and replaces a method.
type layout interface {
	names() names
	addLayer(p *plan, l *layer, prefix string, index int)
	addFinalNorm(p *plan, prefix string)
}

// families is in the order of messages, and does not change after init.
var families []family

func register(f family) {
	f.generatorClass = cmp.Or(f.generatorClass, f.classPrefix+"ForCausalLM")
	families = append(families, f)
	slices.SortStableFunc(families, func(a, b family) int { return cmp.Compare(a.order, b.order) })
}

// readFamily finds the family that model_type names.
func readFamily(s *checkpoint.Settings) (family, error) {
	if s.Absent("model_type") {
		s.Failf("model_type is missing, so this is not transformers' format; use the Hugging Face release of the model, not its original/ folder")
	}
	var modelTypes []string
	for _, f := range families {
		modelTypes = append(modelTypes, f.modelType)
	}
	modelType := s.Choice("model_type", "", modelTypes...)
	if err := s.Err(); err != nil {
		return family{}, err
	}
	return families[slices.Index(modelTypes, modelType)], nil
}
