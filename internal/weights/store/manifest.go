package store

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"

	"github.com/penstock-llm/penstock/internal/base/textfile"
)

const (
	manifestFile = "penstock.json"
	// manifestFormat rises only when an older release would misread a manifest. Unknown keys are
	// ignored, and every earlier format must stay readable.
	manifestFormat = 1

	mismatchRemedy = "copy the model again, or remove it and publish it again, or delete its " + manifestFile + " if it was changed on purpose"
)

var sha256Pattern = regexp.MustCompile(`^[0-9a-f]{64}$`)

// manifest records where a published model came from, and what its files hold.
type manifest struct {
	Format         int                `json:"format_version"`
	Source         string             `json:"source"`
	SourceRevision string             `json:"source_revision,omitempty"`
	Profile        string             `json:"profile"`
	Files          map[string]content `json:"files"`

	text []byte // the file, byte for byte
}

// content is what a file is known to hold. A zero size or an empty checksum is unknown.
type content struct {
	Size int64 `json:"size"`
	// Checksum is in hex. In a manifest it is a SHA-256; [newDigest] has the other kinds.
	Checksum string `json:"sha256"`
}

func (m manifest) names() []string { return slices.Sorted(maps.Keys(m.Files)) }

func parseManifest(data []byte) (manifest, error) {
	m := manifest{text: data}
	data, _ = textfile.Decode(data) // what is not text is reported as damaged below
	if version := textfile.FormatVersion(data); version > manifestFormat {
		return manifest{}, fmt.Errorf("%s has format version %d, and this release reads up to %d; upgrade penstock",
			manifestFile, version, manifestFormat)
	}
	if json.Unmarshal(data, &m) != nil || m.Format < 1 || len(m.Files) == 0 {
		return manifest{}, fmt.Errorf("%s is damaged; %s", manifestFile, mismatchRemedy)
	}
	for _, name := range m.names() {
		if !filePattern.MatchString(name) || name == manifestFile {
			return manifest{}, fmt.Errorf("%s names %q, which is not a file of the model; %s", manifestFile, name, mismatchRemedy)
		}
		if file := m.Files[name]; file.Size < 0 || !sha256Pattern.MatchString(file.Checksum) {
			return manifest{}, fmt.Errorf("%s has no usable size and SHA-256 for %s; %s", manifestFile, name, mismatchRemedy)
		}
	}
	return m, nil
}

// checkSizes names a file that is missing, or has another size than was recorded.
func (m manifest) checkSizes(find func(name string) object) error {
	for _, name := range m.names() {
		switch found := find(name); {
		case found == object{}:
			return fmt.Errorf("%s lists %s, which is missing", manifestFile, name)
		case found.size != m.Files[name].Size:
			return fmt.Errorf("%s has %d bytes where %s records %d", name, found.size, manifestFile, m.Files[name].Size)
		}
	}
	return nil
}

func readManifestIn(dir string) (manifest, error) {
	data, err := os.ReadFile(filepath.Join(dir, manifestFile))
	if err != nil {
		return manifest{}, err
	}
	return parseManifest(data)
}

// writeManifest describes the named files of dir, in dir.
func writeManifest(ctx context.Context, dir string, names []string, o PublishOptions) (manifest, error) {
	hashed := make([]content, len(names))
	err := inParallel(ctx, runtime.GOMAXPROCS(0), len(names), func(ctx context.Context, i int) (err error) {
		hashed[i], err = hashFile(ctx, filepath.Join(dir, names[i]), "")
		return err
	})
	if err != nil {
		return manifest{}, err
	}
	m := manifest{Format: manifestFormat, Source: o.Source, SourceRevision: o.SourceRevision, Profile: o.Profile, Files: map[string]content{}}
	for i, name := range names {
		m.Files[name] = hashed[i]
	}
	data, err := json.Marshal(m, json.Deterministic(true), jsontext.WithIndent("  "), jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return manifest{}, err
	}
	m.text = append(data, '\n')
	return m, os.WriteFile(filepath.Join(dir, manifestFile), m.text, 0o666)
}
