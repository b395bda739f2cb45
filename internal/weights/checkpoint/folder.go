// Package checkpoint reads the files of a Hugging Face model folder: JSON settings, safetensors weights,
// quantized layouts and RoPE scaling. It reads them as transformers does, and refuses by name what it
// can't. It knows no model family: package model gives the settings and tensors their meaning.
package checkpoint

import (
	"bytes"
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
	const adapter = "adapter_config.json" // by which transformers applies an adapter to the folder's model
	if _, err := os.Lstat(filepath.Join(dir, adapter)); err == nil {
		return nil, nil, fmt.Errorf("%s holds an adapter (%s), which is not supported; %s, or remove that file if the weights are already merged",
			dir, adapter, mergeAdapter)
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

const (
	downloadAgain = "download it again"
	mergeAdapter  = "merge it into its base model with PEFT's merge_and_unload, and save that to a new folder"
)

var errLFSPointer = errors.New("this is a Git LFS pointer, not the file itself; " +
	"run `git lfs pull` in the folder, or give the model's hub name instead")

func isLFSPointer(data []byte) bool {
	return bytes.HasPrefix(data, []byte("version https://git-lfs"))
}

// refuseOtherFiles fails on the settings that send transformers to files other than the usual ones.
func refuseOtherFiles(s *Settings, dir string) {
	if len(s.Texts("configuration_files")) > 0 {
		s.Failf("configuration_files is not supported; put the newest file that it names in the place of config.json")
	}
	const key = "transformers_weights"
	usual := singleFile
	if _, err := os.Stat(filepath.Join(dir, singleFile)); err != nil && s.values[key] == indexFile {
		usual = indexFile
	}
	if s.Given(key) && s.values[key] != usual {
		s.Failf("%s is %s, which is not supported; remove the key, and keep those weights alone, as %s or as shards with %s",
			key, s.show(key), singleFile, indexFile)
	}
}

// explainMissing says what a folder holds instead of the file that is needed.
func explainMissing(dir, needed string) error {
	const resave = "convert it with transformers' from_pretrained and save_pretrained, or use a safetensors release of the model"
	explanations := []struct{ pattern, advice string }{
		{needed, "is a broken link; download the model again"},
		{"adapter_*", "is part of an adapter, not a whole model; " + mergeAdapter},
		{"*.gguf", "is in GGUF format, which is not supported; use the safetensors release of the model"},
		{"params.json", "belongs to the publisher's own format; use the Hugging Face release of the model"},
		{"model-*-of-*.safetensors", "is a shard, which needs config.json and " + indexFile + " beside it; download the missing file"},
		{"*.safetensors", "is not enough: a model needs config.json, with " + singleFile + " or " + indexFile + "; rename or download the missing file"},
		{"pytorch_model*.bin", "is a PyTorch pickle, which is not supported; " + resave},
		{"snapshots", "shows that this is a hub cache entry; give the model's hub name, or one of the folders inside snapshots"},
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	for _, explanation := range explanations {
		for _, entry := range entries {
			if matched, _ := filepath.Match(explanation.pattern, entry.Name()); matched {
				return fmt.Errorf("%s has no %s: %s %s", dir, needed, entry.Name(), explanation.advice)
			}
		}
	}
	return fmt.Errorf("%s has no %s; give a folder with config.json and .safetensors weights, or a hub name", dir, needed)
}
