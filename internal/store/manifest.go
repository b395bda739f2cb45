package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
)

const (
	manifestFile = "penstock.json"
	// manifestFormat rises only when an older release would misread a manifest. Unknown keys are
	// ignored, and every earlier format must stay readable.
	manifestFormat = 1

	mismatchRemedy = "publish or copy the model again, or delete its " + manifestFile + " if it was changed on purpose"
)

var sha256Pattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// manifest records where a published model came from, and what its files hold.
type manifest struct {
	Format         int                `json:"format_version"`
	Source         string             `json:"source"`
	SourceRevision string             `json:"source_revision,omitempty"`
	Profile        string             `json:"profile"`
	Files          map[string]content `json:"files"`
}

type content struct {
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

func (m manifest) names() []string { return slices.Sorted(maps.Keys(m.Files)) }

func parseManifest(data []byte) (manifest, error) {
	// The version is read alone, for a later format may give the other keys other types.
	var version struct {
		Format int `json:"format_version"`
	}
	if json.Unmarshal(data, &version) == nil && version.Format > manifestFormat {
		return manifest{}, fmt.Errorf("%s has format version %d, and this release reads up to %d; upgrade penstock",
			manifestFile, version.Format, manifestFormat)
	}
	var m manifest
	if json.Unmarshal(data, &m) != nil || m.Format < 1 || len(m.Files) == 0 {
		return manifest{}, fmt.Errorf("%s is damaged; %s", manifestFile, mismatchRemedy)
	}
	for _, name := range m.names() {
		if !filePattern.MatchString(name) || name == manifestFile {
			return manifest{}, fmt.Errorf("%s names %q, which is not a file of the model; %s", manifestFile, name, mismatchRemedy)
		}
		if file := m.Files[name]; file.Size < 0 || !sha256Pattern.MatchString(file.SHA256) {
			return manifest{}, fmt.Errorf("%s has no usable size and SHA-256 for %s; %s", manifestFile, name, mismatchRemedy)
		}
	}
	return m, nil
}

// checkSizes names a file that is missing, or has another size than was recorded.
func (m manifest) checkSizes(sizeOf func(name string) (size int64, found bool)) error {
	for _, name := range m.names() {
		switch size, found := sizeOf(name); {
		case !found:
			return fmt.Errorf("%s lists %s, which is missing", manifestFile, name)
		case size != m.Files[name].Size:
			return fmt.Errorf("%s has %d bytes where %s records %d", name, size, manifestFile, m.Files[name].Size)
		}
	}
	return nil
}

// checkFolder holds a folder to its manifest, if it has one. The remedy is for a file that differs.
func checkFolder(ctx context.Context, dir string, o Options, remedy string) error {
	data, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	m, err := parseManifest(data)
	if err != nil || o.ConfigOnly {
		return err
	}
	err = m.checkSizes(func(name string) (int64, bool) {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil {
			return 0, false
		}
		return info.Size(), true
	})
	if err != nil {
		return fmt.Errorf("%w; %s", err, remedy)
	}
	if !o.Verify {
		return nil
	}
	found, err := hashFiles(ctx, dir, m.names())
	if err != nil {
		return err
	}
	for _, name := range m.names() {
		if found[name] != m.Files[name] {
			return fmt.Errorf("%s does not match its checksum in %s; %s", name, manifestFile, remedy)
		}
	}
	return nil
}

// writeManifest describes the named files of dir, in dir.
func writeManifest(ctx context.Context, dir string, names []string, o PublishOptions) (manifest, error) {
	files, err := hashFiles(ctx, dir, names)
	if err != nil {
		return manifest{}, err
	}
	m := manifest{Format: manifestFormat, Source: o.Source, SourceRevision: o.SourceRevision, Profile: o.Profile, Files: files}
	data, err := json.Marshal(m, json.Deterministic(true), jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return manifest{}, err
	}
	return m, os.WriteFile(filepath.Join(dir, manifestFile), append(data, '\n'), 0o666)
}

func hashFiles(ctx context.Context, dir string, names []string) (map[string]content, error) {
	hashed := make([]content, len(names))
	err := inParallel(ctx, runtime.GOMAXPROCS(0), len(names), func(ctx context.Context, i int) (err error) {
		hashed[i], err = hashFile(ctx, filepath.Join(dir, names[i]))
		return err
	})
	files := make(map[string]content, len(names))
	for i, name := range names {
		files[name] = hashed[i]
	}
	return files, err
}

func hashFile(ctx context.Context, path string) (content, error) {
	file, err := os.Open(path)
	if err != nil {
		return content{}, err
	}
	defer file.Close()
	digest, buffer := sha256.New(), make([]byte, 256<<10)
	for size := int64(0); ctx.Err() == nil; {
		n, err := file.Read(buffer)
		digest.Write(buffer[:n])
		size += int64(n)
		if errors.Is(err, io.EOF) {
			return content{Size: size, SHA256: hex.EncodeToString(digest.Sum(nil))}, nil
		} else if err != nil {
			return content{}, err
		}
	}
	return content{}, ctx.Err()
}
