package quantize

import (
	"bytes"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/textfile"
	"github.com/penstock-llm/penstock/internal/model"
	"github.com/penstock-llm/penstock/internal/weights/checkpoint"
	"github.com/penstock-llm/penstock/internal/weights/store"
	"github.com/penstock-llm/penstock/kernels"
)

// copyFiles copies the files that quantizing doesn't change. JSON, templates and vocab.txt become UTF-8, which is
// all that transformers reads.
func copyFiles(dest, dir string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !store.IsCompanion(dir, entry.Name()) {
			continue
		}
		read := os.ReadFile
		if extension := filepath.Ext(entry.Name()); extension == ".json" || extension == ".jinja" || entry.Name() == "vocab.txt" {
			read = textfile.Read
		}
		data, err := read(filepath.Join(dir, entry.Name()))
		if err != nil {
			return err
		}
		if name := entry.Name(); name == "tokenizer.json" || name == "tokenizer_config.json" { // or the result would not load
			if err := textfile.UnmarshalPythonJSON(data, new(jsontext.Value)); err != nil {
				return textfile.InFile(filepath.Join(dir, name), err)
			}
		}
		if err := os.WriteFile(filepath.Join(dest, entry.Name()), data, 0o644); err != nil {
			return err
		}
	}
	return copyNamedTemplates(dest, dir)
}

// copyNamedTemplates moves a subfolder of chat templates into a list in tokenizer_config.json, since a published model
// has no subfolders. transformers reads both forms alike.
func copyNamedTemplates(dest, dir string) error {
	const usual, config = "chat_template.jinja", "tokenizer_config.json"
	files := store.NamedTemplates(dir)
	if len(files) == 0 {
		return nil
	}
	if err := os.Remove(filepath.Join(dest, usual)); err == nil { // it would override the list
		files = slices.Insert(files, 0, usual)
	}
	var list []map[string]string
	for _, file := range files {
		text, err := textfile.Read(filepath.Join(dir, file))
		if err != nil {
			return err
		}
		name := strings.TrimSuffix(filepath.Base(file), ".jinja")
		if file == usual {
			name = "default"
		}
		list = slices.DeleteFunc(list, func(other map[string]string) bool { return other["name"] == name })
		list = append(list, map[string]string{"name": name, "template": string(text)})
	}
	return copyWithKey(dest, dir, config, "chat_template", list)
}

// copyWithKey sets one key of a JSON file, and keeps every other value as it is spelled.
func copyWithKey(dest, dir, name, key string, value any) error {
	path := filepath.Join(dir, name)
	text, err := textfile.Read(path)
	if err != nil {
		return err
	}
	config := map[string]jsontext.Value{}
	if err := textfile.UnmarshalPythonJSON(text, &config); err != nil {
		return textfile.InFile(path, err)
	}
	if config[key], err = json.Marshal(value, json.Deterministic(true)); err != nil {
		return err
	}
	data, err := json.Marshal(config, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), json.Deterministic(true), jsontext.WithIndent("  "))
	if err != nil {
		return err
	}
	for _, number := range []string{"Infinity", "-Infinity", "NaN"} { // which were read as strings
		if quoted := []byte(`"` + number + `"`); !bytes.Contains(text, quoted) && !bytes.Contains(config[key], quoted) {
			data = bytes.ReplaceAll(data, quoted, []byte(number))
		}
	}
	return os.WriteFile(filepath.Join(dest, name), append(data, '\n'), 0o644)
}

// conv1DStatus is a status that compressed-tensors doesn't know, so that transformers refuses the folder. It can't load
// GPT-2's Conv1D layers quantized, and would otherwise give them random weights.
const conv1DStatus = "compressed-with-conv1d-as-linear"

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

var upToLayer = regexp.MustCompile(`^.*\.\d+\.`)

// targetOf matches a module's namesakes in every layer. It starts at the layer's number, since BERT has
// both output.dense and attention.output.dense.
func targetOf(module string) string {
	return `re:.*\.\d+\.` + regexp.QuoteMeta(upToLayer.ReplaceAllString(module, "")) + "$"
}

// describe gives config.json's quantization_config. It may have several schemes, since a 4-bit layer's group size
// depends on its width.
func describe(layers []checkpoint.Named, source *model.Source) quantizationConfig {
	config := quantizationConfig{
		Method: checkpoint.CompressedTensors, Status: "compressed", Ignore: source.Heads(), Schemes: map[string]*scheme{},
	}
	if source.Config.Conv1D {
		config.Status = conv1DStatus
	}
	var schemes []*scheme
	for _, l := range layers {
		s := schemeOf(l.Tensor)
		if i := slices.IndexFunc(schemes, func(other *scheme) bool { return other.Weights == s.Weights }); i >= 0 {
			s = schemes[i]
		} else {
			schemes = append(schemes, s)
		}
		if target := targetOf(l.Name); !slices.Contains(s.Targets, target) {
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
