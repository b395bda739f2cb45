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
