// Package store turns the name of a model into a folder on disk, and publishes new models to
// folders and buckets. Downloads live in the standard Hugging Face cache, whose hub models Python's
// huggingface_hub reads and writes too.
package store

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// Options adjust [Resolve]. The hub's address, token and cache come from the HF_* variables,
// and a bucket's address and keys from the AWS_* ones.
type Options struct {
	// Progress receives bars if it is a terminal, and plain lines otherwise. Nil is silent.
	Progress io.Writer
	// ConfigOnly skips the tokenizer and the weights.
	ConfigOnly bool
	// Check, if set, sees a model's folder, and a downloaded one's before its weights arrive, so that a model that
	// cannot be used costs no long download.
	Check func(dir string) error
	// Repair downloads a damaged file of the cache again, where otherwise it is refused.
	Repair bool
	// Overlap leaves the weights' checksums to [Load], which the caller must then use.
	Overlap bool
	// Fallback says when a complete cached copy may stand in for its source.
	Fallback Fallback
}

// Fallback is how far a cached copy is trusted.
type Fallback int

const (
	// Never suits whatever makes or measures a model.
	Never Fallback = iota
	// IfUnreachable takes the copy unless the source has named something newer.
	IfUnreachable
	// Always suits a server, which should start regardless.
	Always
)

func (o Options) overlaps(file string) bool { return o.Overlap && isWeights(file) }

// Model is a model on disk.
type Model struct {
	Dir      string
	Name     string // the hub name, or the last element of the folder or prefix
	Revision string // the hub's commit, or a digest of the prefix's content; empty for a folder outside the cache

	unchecked *unchecked
}

// Resolve finds a folder, or downloads org/name[@revision] or s3://bucket/prefix. A folder wins
// over a hub name that is spelled the same. Every file is held to its size and checksum, where
// those are known.
func Resolve(ctx context.Context, model string, o Options) (Model, error) {
	if strings.HasPrefix(model, bucketScheme) {
		b, err := openBucket(ctx, model)
		if err != nil {
			return Model{}, fmt.Errorf("cannot get %s: %w", model, err)
		}
		return b.resolve(ctx, o)
	}
	if err := CheckName(model); err != nil {
		return Model{}, err
	}
	if exists(model) {
		found, err := folderModel(model)
		if err == nil {
			found, err = found.checked(ctx, o, found.source())
		}
		if err != nil {
			return Model{}, fmt.Errorf("%s: %w", model, err)
		}
		if o.Check != nil {
			err = o.Check(found.Dir)
		}
		return found, err
	}
	settings, err := readSettings()
	if err != nil {
		return Model{}, err
	}
	name, _ := parseName(model)
	return newHubFetcher(name, settings, o).resolve(ctx)
}

// CheckName refuses what is neither a folder, a hub name nor a bucket's address, without using the network.
func CheckName(model string) error {
	if strings.HasPrefix(model, bucketScheme) {
		if _, err := parseAddress(model); err != nil {
			return fmt.Errorf("%s: %w", model, err)
		}
		return nil
	}
	if scheme, _, isURL := strings.Cut(model, "://"); isURL {
		return fmt.Errorf("%s: %s:// addresses are not supported; give a hub name such as "+
			"org/name or an s3:// address, or copy the model into a folder and give its path", model, scheme)
	}
	info, err := os.Stat(model)
	switch _, isName := parseName(model); {
	case err == nil && !info.IsDir():
		return fmt.Errorf("%s is a file; give the folder that holds the model's config.json "+
			"and safetensors files", model)
	case err == nil || isName:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("there is no folder %q; check the path, or give a hub name "+
			"such as org/name or org/name@revision", model)
	}
	return fmt.Errorf("cannot open the model's folder: %w", err)
}

// Name is the name that [Resolve] would report, without using the network.
func Name(model string) string {
	if strings.HasPrefix(model, bucketScheme) {
		return path.Base(model)
	}
	if name, isName := parseName(model); isName && !exists(model) {
		return name.repo
	}
	folder, _ := folderModel(model) // Resolve reports the failure
	return folder.Name
}

func folderModel(dir string) (Model, error) {
	dir, err := absolute(dir)
	if err != nil {
		return Model{}, err
	}
	if repo, commit, ok := parseSnapshotPath(dir); ok {
		return Model{Dir: dir, Name: repo, Revision: commit}, nil
	}
	return Model{Dir: dir, Name: filepath.Base(dir)}, nil
}

// source is the name that downloads a folder of the cache, or else a placeholder for it.
func (m Model) source() string {
	if m.Revision == "" {
		return "MODEL"
	}
	return m.Name + "@" + m.Revision
}

// absolute reads ".." as the system does. After a link, [filepath.Abs] would name another folder.
func absolute(path string) (string, error) {
	last := strings.LastIndex("/"+path+"/", "/../")
	if last < 0 {
		return filepath.Abs(path)
	}
	head, tail := path[:last+len("..")], path[last+len(".."):]
	if !filepath.IsAbs(head) {
		current, err := os.Getwd()
		if err != nil {
			return "", err
		}
		head = current + "/" + head
	}
	head, err := filepath.EvalSymlinks(head)
	return filepath.Join(head, tail), err
}

// hubName is a repository and a branch, tag or commit of it.
type hubName struct{ repo, revision string }

var (
	repoPattern     = regexp.MustCompile(`^(\w[\w.-]*/)?\w[\w.-]*$`)
	revisionPattern = regexp.MustCompile(`^\w[\w.+-]*(/\w[\w.+-]*)*$`)
	commitPattern   = regexp.MustCompile(`^[0-9a-f]{40}$`)
	// filePattern admits one path element that is not hidden, so no name can leave its folder.
	filePattern = regexp.MustCompile(`^\w[\w.+=-]{0,199}$`)
)

func parseName(model string) (hubName, bool) {
	repo, revision, pinned := strings.Cut(model, "@")
	if !pinned {
		revision = "main"
	}
	// The cache spells a slash as "--", so the hub forbids that in names.
	ok := repoPattern.MatchString(repo) && !strings.Contains(repo, "--") && revisionPattern.MatchString(revision)
	return hubName{repo: repo, revision: revision}, ok
}
