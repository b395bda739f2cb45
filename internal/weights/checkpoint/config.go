// Package checkpoint reads the files of a Hugging Face model folder: JSON settings, safetensors weights,
// quantized layouts and RoPE scaling. It reads them as transformers does, and refuses by name what it
// can't. It knows no model family: package model gives the settings and tensors their meaning.
package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// ReadSettings reads the folder's config.json, and its generation_config.json, which is empty if there is none.
func ReadSettings(dir string) (config, generation *Settings, err error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, nil, fmt.Errorf("%s is not a folder; give the folder that holds config.json and the .safetensors files", dir)
	}
	if err := refuseAdapter(dir); err != nil {
		return nil, nil, err
	}
	config, err = readSettingsFile(filepath.Join(dir, "config.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, explainMissing(dir, "config.json")
	}
	if err != nil {
		return nil, nil, err
	}
	refuseOtherFiles(config, dir)
	if err := addQuantizeConfig(config, dir); err != nil {
		return nil, nil, err
	}
	generation, err = readSettingsFile(filepath.Join(dir, "generation_config.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return config, &Settings{failure: new(error)}, nil
	}
	return config, generation, err
}
