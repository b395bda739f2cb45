package store

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"
)

const parallelFiles = 4

// fetcher brings one revision of one repository into the cache.
type fetcher struct {
	hub      *hub
	cache    repoCache
	options  Options
	progress *progress
}

func newFetcher(name hubName, s settings, o Options) *fetcher {
	return &fetcher{
		hub:      newHub(name, s),
		cache:    newRepoCache(s.cacheDir, name.repo),
		options:  o,
		progress: newProgress(o.Progress),
	}
}

// resolve prefers what the hub names now, and falls back on what it named last time.
func (f *fetcher) resolve(ctx context.Context) (Model, error) {
	name := f.hub.name
	known := f.cache.commit(name.revision)
	cached := known != "" && isComplete(f.cache.snapshot(known), f.options.ConfigOnly)
	if f.hub.offline {
		if !cached {
			return Model{}, fmt.Errorf("%q is not a folder here, %s holds no complete copy of it at revision %s, "+
				"and HF_HUB_OFFLINE forbids a download; check the name, or unset HF_HUB_OFFLINE",
				name.repo, f.hub.cacheDir, name.revision)
		}
		return f.model(known), nil
	}

	files, err := f.list(ctx, cached)
	if err == nil {
		err = explainCacheError(f.fetchSnapshot(ctx, files))
	}
	switch {
	case err == nil:
		return f.model(files.Commit), nil
	case ctx.Err() != nil:
		return Model{}, ctx.Err()
	case cached:
		f.progress.note("using the cached copy of %s, which could not be brought up to date: %v", name.repo, err)
		return f.model(known), nil
	}
	return Model{}, fmt.Errorf("cannot get %s: %w", name.repo, err)
}

func (f *fetcher) model(commit string) Model {
	return Model{Dir: f.cache.snapshot(commit), Name: f.hub.name.repo, Revision: commit}
}

// list gives the hub one short chance when the cache could stand in.
func (f *fetcher) list(ctx context.Context, cached bool) (files listing, err error) {
	if cached {
		return f.hub.list(ctx, min(f.hub.cachedTimeout, f.hub.metadataTimeout))
	}
	err = retry(ctx, f.hub.retryWait, func() (bool, error) {
		files, err = f.hub.list(ctx, f.hub.metadataTimeout)
		return false, err
	})
	return files, err
}

func (f *fetcher) fetchSnapshot(ctx context.Context, files listing) error {
	defer f.progress.finish()
	name, configOnly := f.hub.name, f.options.ConfigOnly
	if err := checkServable("the repository", files.has, configOnly); err != nil {
		return err
	}
	small := slices.DeleteFunc(smallFiles(configOnly), func(file string) bool { return !files.has(file) })
	if err := f.fetchFiles(ctx, files.Commit, small); err != nil {
		return err
	}
	if !configOnly {
		if err := f.fetchWeights(ctx, files); err != nil {
			return err
		}
	} else if f.cache.commit(name.revision) != "" {
		return nil // the ref may name a snapshot that has its weights
	}
	return f.cache.setRef(name.revision, files.Commit)
}

func (f *fetcher) fetchWeights(ctx context.Context, files listing) error {
	dir := f.cache.snapshot(files.Commit)
	if f.options.Check != nil {
		if err := f.options.Check(dir); err != nil {
			return err
		}
	}
	shards, err := weightFiles(dir)
	if err != nil {
		return err
	}
	for _, shard := range shards {
		if !files.has(shard) {
			return fmt.Errorf("its index names %s, which the repository lacks; choose another revision", shard)
		}
	}
	return f.fetchFiles(ctx, files.Commit, shards)
}

func (f *fetcher) fetchFiles(ctx context.Context, commit string, names []string) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for _, name := range names {
		if !exists(filepath.Join(f.cache.snapshot(commit), name)) {
			group.Go(func() error { return f.fetchFile(ctx, commit, name) })
		}
	}
	return group.Wait()
}

func (f *fetcher) fetchFile(ctx context.Context, commit, name string) error {
	var file remoteFile
	err := retry(ctx, f.hub.retryWait, func() (_ bool, err error) {
		file, err = f.hub.describe(ctx, commit, name)
		return false, err
	})
	if err != nil {
		return err
	}
	lock, err := f.cache.lock(ctx, file.etag, func() {
		f.progress.note("waiting for another process that is downloading %s", name)
	})
	if err != nil {
		return err
	}
	defer lock.Close()
	if !exists(f.cache.blob(file.etag)) {
		if err := f.download(ctx, file); err != nil {
			return err
		}
	}
	return f.cache.link(commit, name, file.etag)
}
