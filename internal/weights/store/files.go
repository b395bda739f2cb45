package store

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

const (
	configFile     = "config.json"
	adapterFile    = "adapter_config.json"
	gptqFile       = "quantize_config.json"
	tokenizerFile  = "tokenizer.json"
	vocabularyFile = "vocab.txt" // BERT's; it is no part of a model that has a tokenizerFile
	indexFile      = "model.safetensors.index.json"
	weightsFile    = "model.safetensors"

	// templateFolder holds a model's named chat templates, each as NAME.jinja.
	templateFolder = "additional_chat_templates"
	// defaultTemplate overrides chat_template.jinja.
	defaultTemplate = templateFolder + "/default.jinja"
)

var errDefaultTemplate = fmt.Errorf("its chat template is %s, and a bucket's model has no subfolders; move that file to chat_template.jinja", defaultTemplate)

// smallFiles lists the files besides the weights that affect a model's output, given which files it has.
func smallFiles(has func(file string) bool, configOnly bool) []string {
	files := []string{configFile, "generation_config.json", gptqFile, adapterFile}
	if configOnly {
		return files
	}
	if !has(tokenizerFile) {
		files = append(files, vocabularyFile)
	}
	return append(files, tokenizerFile, "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
		"chat_template.jinja", "chat_template.json", indexFile)
}

// inFolder tells which files a folder has.
func inFolder(dir string) func(file string) bool {
	return func(file string) bool { return exists(filepath.Join(dir, file)) }
}

var otherModelFiles = regexp.MustCompile(`^(.+\.safetensors|vocab\.json|merges\.txt|tokenizer\.model|tekken\.json|(LICENSE|NOTICE|USE_POLICY)(\.md|\.txt)?)$`)

// isModelFile is true of the weights, the configuration, the tokenizer, the chat template and the
// licence: what a copy of the model in dir holds, and [Publish] accepts.
func isModelFile(dir, name string) bool {
	return filePattern.MatchString(name) && (slices.Contains(smallFiles(inFolder(dir), false), name) || otherModelFiles.MatchString(name))
}

// ModelFiles names the files in a folder that isModelFile accepts, in order. It refuses a folder
// with weights or a template that would be loaded but are not among them.
func ModelFiles(dir string) (names []string, err error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("cannot read the model's folder: %w", err)
	}
	if exists(filepath.Join(dir, defaultTemplate)) {
		return nil, fmt.Errorf("%s: %w", dir, errDefaultTemplate)
	}
	shards, _ := readShards(dir) // loading the model reports a damaged index
	for _, shard := range shards {
		if !isModelFile(dir, filepath.Clean(shard)) {
			return nil, fmt.Errorf("%s names the shard %q, which cannot be shipped; put the shards beside it, "+
				"with names like model-00001-of-00002.safetensors", filepath.Join(dir, indexFile), shard)
		}
	}
	for _, entry := range entries {
		if isModelFile(dir, entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names, nil
}

// NamedTemplates are a model's further chat templates, by their paths in its folder.
func NamedTemplates(dir string) []string {
	names, _ := fs.Glob(os.DirFS(dir), templateFolder+"/*.jinja")
	return names
}

func isWeights(name string) bool { return strings.HasSuffix(name, ".safetensors") }

// IsCompanion is true of the files of the model in dir that stay the same however its weights are stored.
func IsCompanion(dir, name string) bool {
	return isModelFile(dir, name) && !isWeights(name) && !slices.Contains([]string{configFile, gptqFile, indexFile}, name)
}

// metadataFiles are what [Publish] accepts besides a model's own files.
var metadataFiles = []string{manifestFile, "README", "README.md", "README.txt"}

// checkServable explains why a repository with these files cannot be served.
func checkServable(repo string, has func(file string) bool, configOnly bool) error {
	const resave = "load it with transformers, write it to a folder with save_pretrained, and give that folder"
	switch {
	case !has(configFile) && has(adapterFile):
		return fmt.Errorf("%s holds only an adapter; merge it into its base model "+
			"(PEFT's merge_and_unload), save that to a folder, and give the folder", repo)
	case !has(configFile):
		return fmt.Errorf("%s has no %s; choose a repository in the transformers format, not GGUF or ONNX", repo, configFile)
	case configOnly:
		return nil
	case !has(indexFile) && !has(weightsFile):
		return fmt.Errorf("%s has no %s or %s, and no other weight format is read; "+
			"choose a revision that has them, or %s", repo, weightsFile, indexFile, resave)
	case !has(tokenizerFile) && !has(vocabularyFile):
		return fmt.Errorf("%s has no %s or %s; %s", repo, tokenizerFile, vocabularyFile, resave)
	}
	return nil
}

// weightFiles chooses as the loader does: the single file or, without it, the shards in the folder's index.
func weightFiles(dir string, has func(file string) bool) ([]string, error) {
	if has(weightsFile) {
		return []string{weightsFile}, nil
	}
	path := filepath.Join(dir, indexFile)
	shards, err := readShards(dir)
	if err != nil {
		return nil, fmt.Errorf("%w; choose another revision of the model", err)
	}
	for _, shard := range shards {
		if !filePattern.MatchString(shard) || !isWeights(shard) {
			return nil, fmt.Errorf("%s names %q, which is not a safetensors file beside it; "+
				"choose another revision of the model", path, shard)
		}
	}
	return shards, nil
}

func readShards(dir string) ([]string, error) {
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	path := filepath.Join(dir, indexFile)
	err := textfile.ReadPythonJSON(path, &index)
	if err == nil && len(index.WeightMap) == 0 {
		err = fmt.Errorf("%s has no readable weight_map", path)
	}
	return slices.Compact(slices.Sorted(maps.Values(index.WeightMap))), err
}

// isComplete says whether a snapshot can be served without asking the hub. Optional files are
// downloaded before the weights, so they are not missing by accident.
func isComplete(dir string, configOnly bool) bool {
	has := inFolder(dir)
	if checkServable(dir, has, configOnly) != nil {
		return false
	}
	if configOnly {
		return true
	}
	shards, err := weightFiles(dir, has)
	return err == nil && !slices.ContainsFunc(shards, func(shard string) bool { return !has(shard) })
}
