package store

import (
	"context"
	"fmt"
	"strings"
)

// hubFetcher brings one revision of one repository into the cache.
type hubFetcher struct {
	fetcher
	hub *hub
}

func newHubFetcher(name hubName, s settings, o Options) *hubFetcher {
	model := strings.TrimSuffix(name.repo+"@"+name.revision, "@main")
	return &hubFetcher{newFetcher(model, name.repo, newRepoCache(s.cacheDir, repoFolder(name.repo)), s, o), newHub(name, s)}
}

func (f *hubFetcher) resolve(ctx context.Context) (Model, error) {
	name := f.hub.name
	known := f.cache.commit(name.revision)
	if known != "" && !isComplete(f.cache.snapshot(known), f.options.ConfigOnly) {
		known = ""
	}
	if f.hub.offline && known == "" {
		return Model{}, fmt.Errorf("%q is not a folder here, %s holds no complete copy of it at revision %s, "+
			"and HF_HUB_OFFLINE forbids a download; check the name, or unset HF_HUB_OFFLINE",
			name.repo, f.hub.cacheDir, name.revision)
	}
	found, err := f.fetchLatest(ctx, known)
	return found, cannotGet(ctx, name.repo, err)
}

// fetchLatest downloads the commit that the revision names now. The fallback is known, a commit that is complete in the
// cache, or "".
func (f *hubFetcher) fetchLatest(ctx context.Context, known string) (Model, error) {
	if f.hub.offline {
		return f.at(known).verify(ctx, f.options, f.model)
	}
	pinned := known == f.hub.name.revision
	files, err := f.list(ctx, known != "" && (pinned || f.options.Fallback != Never))
	needed := IfUnreachable
	switch {
	case err == nil:
		needed = Always
		err = f.fetchSnapshot(ctx, snapshot{
			source: commitFiles{f.hub, files}, revision: f.hub.name.revision, commit: files.Commit, has: files.has,
			extras: files.namedTemplates(), private: files.Private, place: "the repository", remedy: "choose another revision",
		})
	case pinned: // a commit cannot be out of date
		return f.at(known).verify(ctx, f.options, f.model)
	}
	switch {
	case err == nil:
		return f.at(files.Commit).deferChecks(f.deferred)
	case known == "" || known == files.Commit || ctx.Err() != nil: // the copy itself lacks a file, or is at fault
		return Model{}, err
	}
	return f.fallBackToCache(ctx, f.at(known), needed, err)
}

// list makes a single short attempt if there is a cached copy to fall back to, and otherwise retries.
func (f *hubFetcher) list(ctx context.Context, cached bool) (listing, error) {
	if cached {
		return f.hub.list(ctx, min(f.hub.cachedTimeout, f.hub.metadataTimeout))
	}
	return retry(ctx, f.retryWait, func() (listing, error) { return f.hub.list(ctx, f.hub.metadataTimeout) })
}
