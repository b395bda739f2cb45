package quantize

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/checkpoint"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/store"
	"github.com/penstock-llm/penstock/kernels"
)

func copyFiles(dest, dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !store.IsCompanion(entry.Name()) {
			continue
		}
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dest, entry.Name()), data, 0o644); err != nil {
			return err
		}
	}
	return nil
}

// writeConfig adds quantization_config, and keeps every other value as it is spelled.
func writeConfig(dest, dir string, layers []model.Linear, c *checkpoint.Config) error {
	const name = "config.json"
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		return err
	}
	var config map[string]jsontext.Value
	lenient := jsontext.AllowDuplicateNames(true)
	if err := json.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &config, lenient); err != nil {
		return err
	}
	if config["quantization_config"], err = json.Marshal(describe(layers, c), json.Deterministic(true)); err != nil {
		return err
	}
	if data, err = json.Marshal(config, lenient, json.Deterministic(true), jsontext.WithIndent("  ")); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dest, name), append(data, '\n'), 0o644)
}

type quantizationConfig struct {
	Method  string             `json:"quant_method"`
	Format  string             `json:"format"`
	Status  string             `json:"quantization_status"`
	Ignore  []string           `json:"ignore"`
	Schemes map[string]*scheme `json:"config_groups"`
}

type scheme struct {
	Targets []string   `json:"targets"`
	Format  string     `json:"format"`
	Weights arguments  `json:"weights"`
	Inputs  *arguments `json:"input_activations"`
}

type arguments struct {
	Bits      int    `json:"num_bits"`
	Type      string `json:"type"`
	Symmetric bool   `json:"symmetric"`
	Strategy  string `json:"strategy"`
	Group     int    `json:"group_size,omitzero"`
	Dynamic   bool   `json:"dynamic"`
}

func schemeOf(t kernels.Tensor) *scheme {
	if t.DType == kernels.U4 {
		return &scheme{Format: "pack-quantized", Weights: arguments{Bits: 4, Type: "int", Strategy: "group", Group: t.Group}}
	}
	kind := "int"
	if t.DType == kernels.F8 {
		kind = "float"
	}
	return &scheme{
		Format:  kind + "-quantized",
		Weights: arguments{Bits: 8, Type: kind, Symmetric: true, Strategy: "channel"},
		Inputs:  &arguments{Bits: 8, Type: kind, Symmetric: true, Strategy: "token", Dynamic: true},
	}
}

// describe gives a scheme for each way that layers are stored, since at 4 bits that follows their width.
func describe(layers []model.Linear, c *checkpoint.Config) quantizationConfig {
	config := quantizationConfig{
		Method: checkpoint.CompressedTensors, Status: "compressed", Ignore: []string{"lm_head"}, Schemes: map[string]*scheme{},
	}
	if c.Labels > 0 {
		config.Ignore = []string{"score"}
	}
	var schemes []*scheme
	for _, l := range layers {
		s := schemeOf(l.Tensor)
		if i := slices.IndexFunc(schemes, func(other *scheme) bool { return other.Weights == s.Weights }); i >= 0 {
			s = schemes[i]
		} else {
			schemes = append(schemes, s)
		}
		path := strings.Split(l.Name, ".")
		if target := `re:.*\.` + strings.Join(path[len(path)-2:], `\.`) + "$"; !slices.Contains(s.Targets, target) {
			s.Targets = append(s.Targets, target)
		}
	}
	if len(schemes) == 1 {
		schemes[0].Targets = []string{"Linear"}
	}
	config.Format = schemes[0].Format
	for i, s := range schemes {
		config.Schemes[fmt.Sprint("group_", i)] = s
		if s.Format != config.Format {
			config.Format = "mixed-precision"
		}
	}
	return config
}
