package store

import (
	"encoding/json/v2"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	configFile    = "config.json"
	gptqFile      = "quantize_config.json"
	tokenizerFile = "tokenizer.json"
	indexFile     = "model.safetensors.index.json"
	weightsFile   = "model.safetensors"
)

// smallFiles are all that a model may need besides its weights.
func smallFiles(configOnly bool) []string {
	files := []string{configFile, "generation_config.json", gptqFile}
	if configOnly {
		return files
	}
	return append(files, tokenizerFile, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
		"chat_template.jinja", "chat_template.json", indexFile)
}

var otherModelFiles = regexp.MustCompile(`^(.+\.safetensors|vocab\.json|merges\.txt|tokenizer\.model|(LICENSE|NOTICE|USE_POLICY)(\.md|\.txt)?)$`)

// IsModelFile is true of the weights, the configuration, the tokenizer, the chat template and the
// licence: what a copy of a model holds, and [Publish] accepts.
func IsModelFile(name string) bool {
	return filePattern.MatchString(name) && (slices.Contains(smallFiles(false), name) || otherModelFiles.MatchString(name))
}

// IsCompanion is true of the model's files that stay the same however its weights are stored.
func IsCompanion(name string) bool {
	return IsModelFile(name) && !strings.HasSuffix(name, ".safetensors") && !slices.Contains([]string{configFile, gptqFile, indexFile}, name)
}

var descriptions = []string{manifestFile, ".gitattributes", "README", "README.md", "README.txt"}

// goesWithModel says whether --force may delete a file.
func goesWithModel(name string) bool { return IsModelFile(name) || slices.Contains(descriptions, name) }

// checkServable explains why a repository with these files cannot be served.
func checkServable(repo string, has func(file string) bool, configOnly bool) error {
	const resave = "load it with transformers, write it to a folder with save_pretrained, and give that folder"
	switch {
	case !has(configFile) && has("adapter_config.json"):
		return fmt.Errorf("%s holds only an adapter; merge it into its base model "+
			"(PEFT's merge_and_unload), save that to a folder, and give the folder", repo)
	case !has(configFile):
		return fmt.Errorf("%s has no %s; choose a repository in the transformers format, not GGUF or ONNX", repo, configFile)
	case configOnly:
		return nil
	case !has(indexFile) && !has(weightsFile):
		return fmt.Errorf("%s has no %s or %s, and no other weight format is read; "+
			"choose a revision that has them, or %s", repo, weightsFile, indexFile, resave)
	case !has(tokenizerFile):
		return fmt.Errorf("%s has no %s; %s", repo, tokenizerFile, resave)
	}
	return nil
}

// weightFiles chooses as the loader does: the single file or, without it, the shards in the folder's index.
func weightFiles(dir string, has func(file string) bool) ([]string, error) {
	if has(weightsFile) {
		return []string{weightsFile}, nil
	}
	path := filepath.Join(dir, indexFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if json.Unmarshal(data, &index) != nil || len(index.WeightMap) == 0 {
		return nil, fmt.Errorf("%s has no readable weight_map; choose another revision of the model", path)
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	for _, shard := range shards {
		if !filePattern.MatchString(shard) || !strings.HasSuffix(shard, ".safetensors") {
			return nil, fmt.Errorf("%s names %q, which is not a safetensors file beside it; "+
				"choose another revision of the model", path, shard)
		}
	}
	return shards, nil
}

// isComplete says whether a snapshot can be served without asking the hub. Optional files are
// downloaded before the weights, so they are not missing by accident.
func isComplete(dir string, configOnly bool) bool {
	has := func(file string) bool { return exists(filepath.Join(dir, file)) }
	if checkServable(dir, has, configOnly) != nil {
		return false
	}
	if configOnly {
		return true
	}
	shards, err := weightFiles(dir, has)
	return err == nil && !slices.ContainsFunc(shards, func(shard string) bool { return !has(shard) })
}
