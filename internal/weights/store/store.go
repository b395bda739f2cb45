// Package store turns the name of a model into a folder on disk, and publishes new models to
// folders and buckets. Downloads live in the standard Hugging Face cache, whose hub models Python's
// huggingface_hub reads and writes too.
package store

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"strings"
)

// Options adjust [Resolve]. The hub's address, token and cache come from the HF_* variables,
// and a bucket's address and keys from the AWS_* ones.
type Options struct {
	// Progress receives bars if it is a terminal, and plain lines otherwise. Nil is silent.
	Progress io.Writer
	// ConfigOnly skips the tokenizer and the weights.
	ConfigOnly bool
	// Check, if set, is called with the model's folder. In a download that happens before the weights arrive, so an
	// unusable model fails early.
	Check func(dir string) error
	// Repair downloads a damaged file of the cache again, where otherwise it is refused.
	Repair bool
	// Overlap defers the weights' checksums to [Load], which verifies them while the model loads. The caller must then
	// use Load.
	Overlap bool
	// Fallback says when a complete cached copy may be used after the source has failed.
	Fallback Fallback
}

// Fallback is how far a cached copy is trusted.
type Fallback int

const (
	// Never is for commands that make or measure a model.
	Never Fallback = iota
	// IfUnreachable uses the copy if the source can't be reached, but not once the source has named a newer revision.
	IfUnreachable
	// Always is for a server, which should start whatever has failed.
	Always
)

func (o Options) overlaps(file string) bool { return o.Overlap && isWeights(file) }

// Model is a model on disk.
type Model struct {
	Dir      string
	Name     string // the hub name, or the last element of the folder or prefix
	Revision string // the hub's commit, or a digest of the prefix's content; empty for a folder outside the cache

	deferred *deferredChecks
}

// Resolve finds a folder, or downloads org/name[@revision] or s3://bucket/prefix. A folder wins
// over a hub name that is spelled the same. Every file's size and checksum are verified, where
// those are known.
func Resolve(ctx context.Context, model string, o Options) (Model, error) {
	if IsBucket(model) {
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
			found, err = found.verify(ctx, o, found.source())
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

func folderModel(dir string) (Model, error) {
	dir, err := absolute(dir)
	if err != nil {
		return Model{}, err
	}
	folder := filepath.Base(filepath.Dir(filepath.Dir(dir))) // of a snapshot, models--org--name
	if repo, ok := strings.CutPrefix(folder, repoPrefix); ok && isSnapshot(dir) {
		return Model{Dir: dir, Name: strings.ReplaceAll(repo, "--", "/"), Revision: filepath.Base(dir)}, nil
	}
	return Model{Dir: dir, Name: filepath.Base(dir)}, nil
}

// source gives the argument of `penstock download` for a folder in the cache, and a placeholder for any other.
func (m Model) source() string {
	if m.Revision == "" {
		return "MODEL"
	}
	return m.Name + "@" + m.Revision
}
