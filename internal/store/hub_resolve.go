package store

import (
	"context"
	"fmt"
)

// hubFetcher brings one revision of one repository into the cache.
type hubFetcher struct {
	fetcher
	hub *hub
}

func newHubFetcher(name hubName, s settings, o Options) *hubFetcher {
	return &hubFetcher{newFetcher(newRepoCache(s.cacheDir, repoFolder(name.repo)), s, o), newHub(name, s)}
}

// resolve prefers what the hub names now, and falls back on what it named last time.
func (f *hubFetcher) resolve(ctx context.Context) (Model, error) {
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
		err = f.fetchSnapshot(ctx, snapshot{
			source: f.hub, revision: name.revision, commit: files.Commit, has: files.has,
			place: "the repository", remedy: "choose another revision",
		})
	}
	switch {
	case err == nil:
		return f.model(files.Commit), nil
	case ctx.Err() != nil:
		return Model{}, ctx.Err()
	case cached:
		f.settleForCache(name.repo, err)
		return f.model(known), nil
	}
	return Model{}, fmt.Errorf("cannot get %s: %w", name.repo, err)
}

func (f *hubFetcher) model(commit string) Model {
	return Model{Dir: f.cache.snapshot(commit), Name: f.hub.name.repo, Revision: commit, Stale: f.stale}
}

// list gives the hub one short chance when the cache could stand in.
func (f *hubFetcher) list(ctx context.Context, cached bool) (files listing, err error) {
	if cached {
		return f.hub.list(ctx, min(f.hub.cachedTimeout, f.hub.metadataTimeout))
	}
	err = retry(ctx, f.hub.retryWait, func() (bool, error) {
		files, err = f.hub.list(ctx, f.hub.metadataTimeout)
		return false, err
	})
	return files, err
}
