package model

import (
	"cmp"
	"maps"
	"slices"

	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
)

// family is the models that share a model_type in config.json. Each family has one file,
// family_NAME.go, which registers it. Nothing else names a family.
type family struct {
	modelType string
	// transformers' classes are this followed by Model, ForSequenceClassification and so on.
	classPrefix    string
	generatorClass string // only if it is not the prefix and ForCausalLM
	endTokens      []int  // if the folder names none
	// read fills in the config's sizes and attention, and gives the layout of the tensors. It reports
	// what it doesn't support through s. The config's Quantization has been read; its task has not.
	read func(c *Config, s *checkpoint.Settings) layout
}

// layout knows a family's tensors, and plans the blocks that are made of them. A family like Llama
// uses [decoder], or embeds it and replaces a method, and one like BERT uses [encoder].
type layout interface {
	names() names
	// addLayer plans one of the checkpoint's layers. [names.layer] says how its tensors' names start.
	addLayer(p *plan, l *layer, index int)
}

// families are by model type, and do not change after init.
var families = map[string]family{}

func register(f family) {
	f.generatorClass = cmp.Or(f.generatorClass, f.classPrefix+"ForCausalLM")
	families[f.modelType] = f
}

// readFamily finds the family that model_type names.
func readFamily(s *checkpoint.Settings) (family, error) {
	if s.Absent("model_type") {
		s.Failf("model_type is missing, so this is not transformers' format; use the Hugging Face release of the model, not its original/ folder")
	}
	modelType := s.Choice("model_type", "", slices.Sorted(maps.Keys(families))...)
	return families[modelType], s.Err()
}
