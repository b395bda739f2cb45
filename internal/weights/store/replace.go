package store

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"slices"
)

var errExists = errors.New("it already holds a model that penstock published; choose another destination, or replace it with --force")

// destination is a folder or a bucket's prefix that a model is published to.
type destination interface {
	// contents lists its files. An entry differs once its file has been written to.
	contents(ctx context.Context) (map[string]object, error)
	// manifests reads its own manifest, and those of any models that an interrupted run was replacing.
	manifests(ctx context.Context, own object) ([]manifest, error)
	sha256(ctx context.Context, file object) (string, error)
}

// replacement lets a destination be replaced only if each of its files is as penstock published it.
type replacement struct {
	destination
	force   bool
	checked map[string]object
}

// check fails unless the destination is empty or may be replaced. It runs before writing and again after, which may be
// hours later.
func (r *replacement) check(ctx context.Context) error {
	for {
		files, err := r.contents(ctx)
		if err != nil || maps.Equal(files, r.checked) {
			return err
		}
		if len(files) > 0 {
			if err := r.checkPublished(ctx, files); err != nil {
				return err
			}
			if !r.force {
				return errExists
			}
		}
		r.checked = files // hashing took time, so the loop lists them again
	}
}

func (r *replacement) checkPublished(ctx context.Context, files map[string]object) error {
	names := slices.Sorted(maps.Keys(files))
	own, found := files[manifestFile]
	if !found {
		return notPublished(names[0])
	}
	manifests, err := r.manifests(ctx, own)
	if err != nil {
		return fmt.Errorf("cannot tell whether penstock published what it holds: %w", err)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name == manifestFile })
	recorded := func(name string, matches func(content) bool) bool {
		return slices.ContainsFunc(manifests, func(m manifest) bool {
			file, listed := m.Files[name]
			return listed && matches(file)
		})
	}
	for _, name := range names {
		switch {
		case !recorded(name, func(content) bool { return true }):
			return notPublished(name)
		case !recorded(name, func(file content) bool { return file.Size == files[name].size }):
			return changedSince(name)
		}
	}
	if _, remote := r.destination.(*bucket); remote && !r.force {
		names = slices.DeleteFunc(names, isWeights) // it fails either way, so the download would only change the message
	}
	return inParallel(ctx, runtime.GOMAXPROCS(0), len(names), func(ctx context.Context, i int) error {
		sum, err := r.sha256(ctx, files[names[i]])
		if err == nil && !recorded(names[i], func(file content) bool { return file.Checksum == sum }) {
			return changedSince(names[i])
		}
		return err
	})
}

func notPublished(name string) error {
	return fmt.Errorf("it holds %q, which penstock did not publish and so never replaces; "+
		"choose another destination, or move that away", name)
}

func changedSince(name string) error {
	return fmt.Errorf("its %s has changed since penstock published it, and may be somebody's work; "+
		"choose another destination, or remove that file if it is only damaged", name)
}
