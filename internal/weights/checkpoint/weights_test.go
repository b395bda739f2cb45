package checkpoint

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/penstock-llm/penstock/internal/base/floats"
	"github.com/penstock-llm/penstock/internal/testing/fixture"
	"github.com/penstock-llm/penstock/internal/testing/testutil"
	"github.com/penstock-llm/penstock/kernels"
)

// Of the tiny Mistral.
const (
	inFirstShard = "model.embed_tokens.weight"
	secondShard  = "model-00002-of-00002.safetensors"
)

func mustOpen(t *testing.T, dir string) *Weights {
	t.Helper()
	weights, err := Open(dir)
	testutil.NoError(t, err)
	t.Cleanup(func() { testutil.NoError(t, weights.Close()) })
	return weights
}

func folderOf(t *testing.T, tensors map[string]fixture.Tensor) string {
	t.Helper()
	dir := t.TempDir()
	fixture.WriteTensors(t, filepath.Join(dir, singleFile), tensors)
	return dir
}

// readAll reads a tensor in concurrent strips, as a backend does.
func readAll(tensor kernels.Tensor, stripRows int) ([]byte, error) {
	rowBytes := tensor.Cols * tensor.DType.Size()
	data := make([]byte, tensor.Rows*rowBytes)
	var strips errgroup.Group
	strips.SetLimit(4)
	for first := 0; first < tensor.Rows; first += stripRows {
		strips.Go(func() error {
			return tensor.Read(data[first*rowBytes:min(first+stripRows, tensor.Rows)*rowBytes], first)
		})
	}
	return data, strips.Wait()
}

func TestReadingTensors(t *testing.T) {
	const rows, cols = 131, 37
	values, flipped := make([]float32, rows*cols), make([]float32, rows*cols)
	for i := range values {
		values[i] = float32(i%251) - 100 // exact in every type
		flipped[i%cols*rows+i/cols] = values[i]
	}
	for _, dtype := range []kernels.DType{kernels.F32, kernels.F16, kernels.BF16} {
		t.Run(dtype.String(), func(t *testing.T) {
			weights := mustOpen(t, folderOf(t, map[string]fixture.Tensor{
				"byte":   {DType: "U8", Shape: []int{1}, Data: []byte{0}}, // misaligns the rest
				"matrix": fixture.NewTensor(dtype, values, rows, cols),
				"vector": fixture.NewTensor(dtype, values[:5], 5),
			}))
			wantValues := func(tensor kernels.Tensor, want []float32) {
				t.Helper()
				data, err := readAll(tensor, 7)
				testutil.NoError(t, err)
				got := make([]float32, len(want))
				if floats.Decode(got, data, tensor.DType); !slices.Equal(got, want) {
					t.Errorf("the %d × %d tensor has other values", tensor.Rows, tensor.Cols)
				}
			}
			matrix, err := weights.Matrix("matrix", rows, cols)
			testutil.NoError(t, err)
			wantValues(matrix, values)
			transposed, err := weights.Transposed("matrix", cols, rows)
			testutil.NoError(t, err)
			wantValues(transposed, flipped)
			vector, err := weights.Values("vector", 5)
			testutil.NoError(t, err)
			if !slices.Equal(vector, values[:5]) {
				t.Errorf("got vector %v", vector)
			}
			if unused := weights.Unused(); !slices.Equal(unused, []string{"byte"}) {
				t.Errorf("unused: %v", unused)
			}
		})
	}
}

func TestFileCutWhileMapped(t *testing.T) {
	const size = 256
	dir := folderOf(t, map[string]fixture.Tensor{
		"matrix": fixture.NewTensor(kernels.F32, make([]float32, size*size), size, size),
		"vector": fixture.NewTensor(kernels.F32, make([]float32, size), size),
	})
	weights, err := Open(dir)
	testutil.NoError(t, err)
	testutil.NoError(t, os.Truncate(filepath.Join(dir, singleFile), 1000))
	for _, find := range []func(string, int, int) (kernels.Tensor, error){weights.Matrix, weights.Transposed} {
		tensor, err := find("matrix", size, size)
		testutil.NoError(t, err)
		_, err = readAll(tensor, 16)
		testutil.ErrorContains(t, err, singleFile, "cut short")
	}
	_, err = weights.Values("vector", size)
	testutil.ErrorContains(t, err, "cut short")
	testutil.ErrorContains(t, weights.Close(), "cut short")
}

func TestTheIndexDecides(t *testing.T) {
	dir := fixture.Copy(t, fixture.Tiny(t, "mistral"))
	want := mustOpen(t, fixture.Tiny(t, "mistral")).Unused()
	stray := fixture.NewTensor(kernels.F32, []float32{1}, 1)
	fixture.WriteTensors(t, filepath.Join(dir, "consolidated.safetensors"), map[string]fixture.Tensor{"tok_embeddings.weight": stray})
	fixture.EditTensors(t, filepath.Join(dir, secondShard), func(tensors map[string]fixture.Tensor) {
		tensors[inFirstShard] = stray
	})
	weights := mustOpen(t, dir)
	if got := weights.Unused(); !slices.Equal(got, want) {
		t.Errorf("got tensors %v, want %v", got, want)
	}
	_, err := weights.Matrix(inFirstShard, 512, 40)
	testutil.NoError(t, err)

	testutil.NoError(t, os.Remove(filepath.Join(dir, indexFile)))
	_, err = Open(dir)
	testutil.ErrorContains(t, err, "is a shard", indexFile)
}

// FuzzIndex wants an index to be refused, or to give every tensor that it names from the folder's own files.
func FuzzIndex(f *testing.F) {
	dir := f.TempDir()
	for _, shard := range []string{"1", "2"} {
		testutil.WriteFile(f, filepath.Join(dir, shard), safetensors(twoTensors("x"+shard, "[8, 16]"), 16))
	}
	f.Add(`{"metadata": {"total_size": 32}, "weight_map": {"x1": "1", "x2": "./2"}}`)
	f.Add(`{"weight_map": {"x1": "2", "x2": "../1", "y": [1e400, null, NaN]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		path := testutil.WriteFile(t, filepath.Join(dir, indexFile), text)
		weights, err := Open(dir)
		if err != nil {
			return
		}
		for tensor, shard := range testutil.Must(readIndex(path)) {
			if !weights.Has(tensor) || !slices.Contains([]string{"1", "2"}, filepath.Clean(shard)) {
				t.Errorf("accepted %q in %q", tensor, shard)
			}
		}
		testutil.NoError(t, weights.Close())
	})
}

// The hub's cache links each file to a blob outside the snapshot's folder.
func TestLinkedFiles(t *testing.T) {
	blobs, snapshot := fixture.Copy(t, fixture.Tiny(t, "mistral")), t.TempDir()
	entries, err := os.ReadDir(blobs)
	testutil.NoError(t, err)
	for _, entry := range entries {
		testutil.NoError(t, os.Symlink(filepath.Join(blobs, entry.Name()), filepath.Join(snapshot, entry.Name())))
	}
	if weights := mustOpen(t, snapshot); !weights.Has(inFirstShard) || !weights.Has("model.norm.weight") {
		t.Errorf("got only %v", weights.Unused())
	}

	testutil.NoError(t, os.Remove(filepath.Join(blobs, "config.json")))
	_, _, err = ReadSettings(snapshot)
	testutil.ErrorContains(t, err, "config.json is a broken link")
}

func TestBadShards(t *testing.T) {
	place := func(tensor string, shard any) func(*testing.T, string) {
		return func(t *testing.T, dir string) {
			fixture.EditJSON(t, filepath.Join(dir, indexFile), func(index map[string]any) {
				index["weight_map"].(map[string]any)[tensor] = shard
			})
		}
	}
	replace := func(name, content string) func(*testing.T, string) {
		return func(t *testing.T, dir string) {
			testutil.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644))
		}
	}
	for name, test := range map[string]struct {
		spoil func(t *testing.T, dir string)
		want  []string
	}{
		"missing shard": {
			func(t *testing.T, dir string) { testutil.NoError(t, os.Remove(filepath.Join(dir, secondShard))) },
			[]string{"lacks the shard", secondShard, "download it"},
		},
		"cut shard": {
			func(t *testing.T, dir string) {
				testutil.NoError(t, os.Truncate(filepath.Join(dir, secondShard), 50_000))
			},
			[]string{secondShard, "cut short", "has 50000", "download it again"},
		},
		"LFS pointer":       {replace(secondShard, lfsPointer), []string{secondShard, "git lfs pull"}},
		"damaged index":     {replace(indexFile, `{"weight_map": {`), []string{indexFile + ":1", "cut short"}},
		"empty index":       {replace(indexFile, `{}`), []string{indexFile, "names no tensors"}},
		"wrong shard":       {place(inFirstShard, secondShard), []string{inFirstShard, "doesn't hold it"}},
		"parent folder":     {place("x", "../mistral/"+secondShard), []string{"../mistral/", "inside the model's folder"}},
		"absolute path":     {place("x", filepath.Join(fixture.Tiny(t, "llama"), singleFile)), []string{"inside the model's folder"}},
		"not a name":        {place("x", 3), []string{"weight_map.x is 3"}},
		"the folder itself": {place("x", "."), []string{"not a regular file"}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := fixture.Copy(t, fixture.Tiny(t, "mistral"))
			test.spoil(t, dir)
			_, err := Open(dir)
			testutil.ErrorContains(t, err, test.want...)
		})
	}
}

func TestFoldersWithoutSafetensors(t *testing.T) {
	for name, want := range map[string][]string{
		"README.md":                        {"has no model.safetensors", "hub name"},
		"pytorch_model.bin":                {"pytorch_model.bin", "pickle", "save_pretrained"},
		"pytorch_model-00001-of-00002.bin": {"pickle"},
		"model.gguf":                       {"GGUF", "safetensors release"},
		"adapter_model.safetensors":        {"adapter", "merge"},
		"consolidated.safetensors":         {"consolidated.safetensors", "rename or download"},
	} {
		_, err := Open(folder(t, files{"config.json": "{}", name: "content"}))
		testutil.ErrorContains(t, err, want...)
	}
}
