package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/kernels"
)

const (
	singleFile = "model.safetensors"
	indexFile  = "model.safetensors.index.json"
)

// Weights are the tensors in a folder's safetensors files, which stay mapped until Close.
type Weights struct {
	dir     string
	files   []*mapping
	tensors map[string]*stored
}

// stored is a tensor in a mapped file.
type stored struct {
	entry
	dtype kernels.DType // if it is one of floatTypes
	name  string
	file  *mapping
	used  bool
}

// Open maps model.safetensors or, without it, the shards that the index names, and checks their
// headers. It reads no weights.
func Open(dir string) (*Weights, error) {
	w := &Weights{dir: dir, tensors: map[string]*stored{}}
	err := w.addFile(singleFile, nil)
	if errors.Is(err, fs.ErrNotExist) {
		err = w.addShards()
	}
	if err != nil {
		return nil, errors.Join(err, w.Close())
	}
	w.respell()
	return w, nil
}

// respell gives tensors their usual names. Old checkpoints have TensorFlow's for a norm's parts, and some
// of TRL's have its wrapper's prefix.
func (w *Weights) respell() {
	old := strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")
	for name, tensor := range w.tensors {
		if usual := old.Replace(strings.TrimPrefix(name, "pretrained_model.")); !w.Has(usual) {
			w.tensors[usual] = tensor
			delete(w.tensors, name)
		}
	}
}

func (w *Weights) addShards() error {
	index, err := readIndex(filepath.Join(w.dir, indexFile))
	if errors.Is(err, fs.ErrNotExist) {
		return explainMissing(w.dir, singleFile)
	}
	if err != nil {
		return err
	}
	for _, shard := range slices.Compact(slices.Sorted(maps.Values(index))) {
		err := w.addFile(shard, index)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s lacks the shard %q, which %s names; download it", w.dir, shard, indexFile)
		}
		if err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(index)) {
		if !w.Has(name) {
			return fmt.Errorf("%s: %s puts tensor %q in %s, which doesn't hold it; download both again, from one revision",
				w.dir, indexFile, name, index[name])
		}
	}
	return nil
}

// readIndex gives the shard of each tensor.
func readIndex(path string) (map[string]string, error) {
	s, err := readSettingsFile(path)
	if err != nil {
		return nil, err
	}
	shards := s.Object("weight_map")
	if shards.Empty() {
		s.Failf("weight_map names no tensors; %s", downloadAgain)
	}
	index := map[string]string{}
	for _, name := range shards.Keys() {
		index[name], _ = shards.values[name].(string)
		// Only the name is checked: in the hub's cache, every file is a link that leaves its folder.
		if !filepath.IsLocal(index[name]) {
			shards.MustBe(name, "the name of a file inside the model's folder")
		}
	}
	return index, s.Err()
}

// addFile takes a file's tensors, except those that the index looks for elsewhere.
func (w *Weights) addFile(name string, index map[string]string) error {
	path := filepath.Join(w.dir, name)
	file, err := mapFile(path)
	if err != nil {
		return err
	}
	w.files = append(w.files, file)
	var entries map[string]entry
	if fault := file.read(func() { entries, err = parseHeader(file.data) }); fault != nil {
		return fault
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	for tensor, e := range entries {
		if shard, listed := index[tensor]; !listed || shard == name {
			w.tensors[tensor] = &stored{entry: e, dtype: floatDTypes[e.DType], name: tensor, file: file}
		}
	}
	return nil
}

// Has reports whether there is a tensor of that name.
func (w *Weights) Has(name string) bool { return w.tensors[name] != nil }

// HasModule reports whether a module has weights, be they floats or codes.
func (w *Weights) HasModule(name string) bool {
	return w.Has(name+".weight") || w.Has(name+".weight_packed") || w.Has(name+".qweight")
}

// Unused lists, in order, the tensors that nothing has asked for.
func (w *Weights) Unused() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.tensors)), func(name string) bool { return w.tensors[name].used })
}

// Close unmaps the files, after which no tensor may be read. An error means that what was read
// can't be trusted.
func (w *Weights) Close() error {
	var err error
	for _, file := range w.files {
		err = errors.Join(err, file.close())
	}
	w.files, w.tensors = nil, nil
	return err
}
