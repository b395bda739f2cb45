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

	"golang.org/x/sync/errgroup"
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

// checkSize explains a file that has another size than was recorded.
func (m manifest) checkSize(name string, size int64) error {
	if want := m.Files[name].Size; size != want {
		return fmt.Errorf("%s has %d bytes where %s records %d; %s", name, size, manifestFile, want, mismatchRemedy)
	}
	return nil
}

// checkFolder holds a folder to its manifest, if it has one.
func checkFolder(ctx context.Context, dir string, o Options) error {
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
	names := m.names()
	for _, name := range names {
		info, err := os.Stat(filepath.Join(dir, name))
		if err != nil {
			return fmt.Errorf("%s lists %s, which is missing (%w); %s", manifestFile, name, errors.Unwrap(err), mismatchRemedy)
		}
		if err := m.checkSize(name, info.Size()); err != nil {
			return err
		}
	}
	if !o.Verify {
		return nil
	}
	found, err := hashFiles(ctx, dir, names)
	if err != nil {
		return err
	}
	for _, name := range names {
		if found[name] != m.Files[name] {
			return fmt.Errorf("%s does not match its checksum in %s; %s", name, manifestFile, mismatchRemedy)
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
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i, name := range names {
		group.Go(func() (err error) {
			hashed[i], err = hashFile(ctx, filepath.Join(dir, name))
			return err
		})
	}
	err := group.Wait()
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
