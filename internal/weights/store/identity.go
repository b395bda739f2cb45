package store

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/cespare/xxhash/v2"
)

const (
	// wholeFileBytes covers the largest tokenizers, and takes some 10 ms to hash.
	wholeFileBytes       = 64 << 20
	samples, sampleBytes = 16, 4096
)

// Identity hashes the files that the model is loaded from, whatever folder they are in. Of a large file it reads only
// samples, and adds the checksum in the manifest, or else the revision, or else the modification time.
func (m Model) Identity() (string, error) {
	weights, err := weightFiles(m.Dir, inFolder(m.Dir))
	if err != nil { // the loader also accepts shards in subfolders, and reports a bad index itself
		beside, _ := fs.Glob(os.DirFS(m.Dir), "*.safetensors")
		below, _ := fs.Glob(os.DirFS(m.Dir), "*/*.safetensors")
		weights = slices.Concat(beside, below)
	}
	published, _ := readManifestIn(m.Dir) // most folders have none

	hash := sha256.New()
	for _, name := range slices.Sorted(slices.Values(slices.Concat(smallFiles(inFolder(m.Dir), false), weights, []string{defaultTemplate}))) {
		sum, err := fileIdentity(filepath.Join(m.Dir, name), cmp.Or(published.Files[name].Checksum, m.Revision))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return "", err
		}
		fmt.Fprintf(hash, "%s %x\n", name, sum)
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

func fileIdentity(path, known string) (uint64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, err
	}
	hash := xxhash.New()
	if info.Size() <= wholeFileBytes {
		_, err = io.Copy(hash, file)
		return hash.Sum64(), err
	}
	if known == "" {
		known = fmt.Sprint(info.ModTime().UnixNano())
	}
	fmt.Fprintln(hash, info.Size(), known)
	for i := int64(0); i < samples && err == nil; i++ {
		_, err = io.Copy(hash, io.NewSectionReader(file, (info.Size()-sampleBytes)/(samples-1)*i, sampleBytes))
	}
	return hash.Sum64(), err
}
