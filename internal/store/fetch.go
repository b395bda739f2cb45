package store

import (
	"context"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const parallelFiles = 4

// source is where files come from: the hub, or a bucket. Each method makes one attempt.
type source interface {
	describe(ctx context.Context, commit, name string) (remoteFile, error)
	// open reads from offset on, or from the start if the server cannot resume.
	open(ctx context.Context, file remoteFile, offset int64) (body io.ReadCloser, resumed bool, err error)
}

// remoteFile is what a source says about a file before it is downloaded.
type remoteFile struct {
	name, path     string
	size           int64
	etag           string // names the content in the cache, and is its checksum if it can be
	etagIsMD5      bool
	mismatchRemedy string
}

// snapshot is one unchanging state of a model at its source.
type snapshot struct {
	source
	revision, commit string
	has              func(file string) bool
	extras           []string // files to fetch with the weights, needed or not
	place, remedy    string   // for saying that a file is missing
}

// fetcher brings snapshots into the cache.
type fetcher struct {
	cache                   repoCache
	options                 Options
	progress                *progress
	stallTimeout, retryWait time.Duration
	stale                   error
}

func (f *fetcher) settleForCache(source string, cause error) {
	f.stale = cause
	f.progress.note("using the cached copy of %s, which could not be brought up to date: %v", source, cause)
}

func newFetcher(cache repoCache, s settings, o Options) fetcher {
	return fetcher{cache: cache, options: o, progress: newProgress(o.Progress), stallTimeout: s.stallTimeout, retryWait: s.retryWait}
}

func (f *fetcher) fetchSnapshot(ctx context.Context, s snapshot) (err error) {
	defer f.progress.finish()
	defer func() { err = explainCacheError(err) }()
	configOnly := f.options.ConfigOnly
	if err := checkServable(s.place, s.has, configOnly); err != nil {
		return err
	}
	small := slices.DeleteFunc(smallFiles(configOnly), func(file string) bool { return !s.has(file) })
	if err := f.fetchFiles(ctx, s, small); err != nil {
		return err
	}
	if !configOnly {
		if err := f.fetchWeights(ctx, s); err != nil {
			return err
		}
	} else if f.cache.commit(s.revision) != "" {
		return nil // the ref may name a snapshot that has its weights
	}
	return f.cache.setRef(s.revision, s.commit)
}

func (f *fetcher) fetchWeights(ctx context.Context, s snapshot) error {
	dir := f.cache.snapshot(s.commit)
	if f.options.Check != nil {
		if err := f.options.Check(dir); err != nil {
			return err
		}
	}
	shards, err := weightFiles(dir, s.has)
	if err != nil {
		return err
	}
	for _, shard := range shards {
		if !s.has(shard) {
			return fmt.Errorf("its index names %s, which %s lacks; %s", shard, s.place, s.remedy)
		}
	}
	names := append(shards, s.extras...)
	slices.Sort(names)
	return f.fetchFiles(ctx, s, slices.Compact(names))
}

func (f *fetcher) fetchFiles(ctx context.Context, s snapshot, names []string) error {
	return inParallel(ctx, parallelFiles, len(names), func(ctx context.Context, i int) error {
		if exists(filepath.Join(f.cache.snapshot(s.commit), names[i])) {
			return nil
		}
		return f.fetchFile(ctx, s, names[i])
	})
}

func (f *fetcher) fetchFile(ctx context.Context, s snapshot, name string) error {
	var file remoteFile
	err := retry(ctx, f.retryWait, func() (_ bool, err error) {
		file, err = s.describe(ctx, s.commit, name)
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
		if err := f.download(ctx, s, file); err != nil {
			return err
		}
	}
	return f.cache.link(s.commit, name, file.etag)
}

// inParallel runs n jobs, limit at a time. The first failure cancels the others.
func inParallel(ctx context.Context, limit, n int, job func(ctx context.Context, i int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for i := range n {
		group.Go(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return job(ctx, i)
		})
	}
	return group.Wait()
}
