package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/penstock-llm/penstock/internal/base/progress"
)

const parallelFiles = 4

// source is where files come from: the hub, or a bucket. Each method makes one attempt.
type source interface {
	// listed is what the listing says of a file, which costs no request.
	listed(name string) content
	describe(ctx context.Context, commit, name string) (remoteFile, error)
	// open reads from offset on, or from the start if the server cannot resume. The caller closes body and ends ctx.
	open(ctx context.Context, file remoteFile, offset int64) (body io.ReadCloser, resumed bool, err error)
}

// remoteFile is what a source says about a file before it is downloaded.
type remoteFile struct {
	name, path     string
	size           int64
	etag           string // names the content in the cache: its checksum, or else an opaqueETag
	mismatchRemedy string
}

func (f remoteFile) checksum() string {
	if strings.HasPrefix(f.etag, opaquePrefix) {
		return ""
	}
	return f.etag
}

// snapshot is one unchanging state of a model at its source.
type snapshot struct {
	source
	revision, commit string
	has              func(file string) bool
	extras           []string // files to fetch along with the model, needed or not
	private          bool     // it takes credentials, so only its owner may read the cached copy
	place, remedy    string   // for the error about a missing file
}

// fetcher brings snapshots into the cache.
type fetcher struct {
	settings
	model    string // as the user would name it
	name     string // as in [Model]
	cache    repoCache
	options  Options
	progress *progress.Display
	deferred []fileCheck // the checks that Options.Overlap leaves to Load
}

func newFetcher(model, name string, cache repoCache, s settings, o Options) fetcher {
	return fetcher{settings: s, model: model, name: name, cache: cache, options: o, progress: progress.New(o.Progress)}
}

func (f *fetcher) at(commit string) Model {
	return Model{Dir: f.cache.snapshot(commit), Name: f.name, Revision: commit}
}

// cannotGet names the model in an error, if there is one. An interrupted fetch gives the context's error.
func cannotGet(ctx context.Context, model string, err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(ctx.Err(), fmt.Errorf("cannot get %s: %w", model, err))
}

// fallBackToCache gives the cached copy after the source has failed, if Options.Fallback is at least needed.
func (f *fetcher) fallBackToCache(ctx context.Context, cached Model, needed Fallback, cause error) (Model, error) {
	if f.options.Fallback < needed {
		return Model{}, fmt.Errorf("%w; or, to use the cached copy, which may be out of date, give its folder, %s", cause, cached.Dir)
	}
	f.progress.Note("using the cached copy of %s, which could not be brought up to date: %v", f.model, cause)
	return cached.verify(ctx, f.options, f.model)
}

func (f *fetcher) fetchSnapshot(ctx context.Context, s snapshot) (err error) {
	defer func() { err = explainCacheError(err) }()
	configOnly := f.options.ConfigOnly
	if err := checkServable(s.place, s.has, true); err != nil {
		return err
	}
	small := slices.DeleteFunc(smallFiles(s.has, configOnly), func(file string) bool { return !s.has(file) })
	if !configOnly {
		small = append(small, slices.DeleteFunc(slices.Clone(s.extras), isWeights)...)
	}
	if s.private {
		if err := f.cache.createPrivate(); err != nil {
			return err
		}
	}
	f.deferred = nil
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
	if err := checkServable(s.place, s.has, false); err != nil {
		return err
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
	return f.fetchFiles(ctx, s, slices.DeleteFunc(append(shards, s.extras...), func(name string) bool { return !isWeights(name) }))
}

func (f *fetcher) fetchFiles(ctx context.Context, s snapshot, names []string) error {
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	later := make([][]fileCheck, len(names))
	err := inParallel(ctx, parallelFiles, len(names), func(ctx context.Context, i int) error {
		e := fileCheck{s.listed(names[i]), f.cache.snapshot(s.commit), names[i], cacheRemedy(f.model)}
		path := filepath.Join(e.dir, e.name)
		if !exists(path) {
			if downloaded, err := f.fetchFile(ctx, s, e.name, false); downloaded || err != nil {
				return err
			}
		}
		e.Checksum = cmp.Or(e.Checksum, blobChecksum(path))
		switch {
		case f.options.Repair:
			return f.repair(ctx, s, e)
		case f.options.overlaps(e.name):
			later[i] = []fileCheck{e}
			return nil
		}
		return e.check(ctx)
	})
	f.deferred = append(f.deferred, slices.Concat(later...)...)
	return err
}

func (f *fetcher) repair(ctx context.Context, s snapshot, e fileCheck) error {
	if e.Checksum == "" {
		file, err := f.describe(ctx, s, e.name)
		if err != nil {
			return err
		}
		e.content = content{file.size, file.checksum()}
	}
	err := e.check(ctx)
	found, damaged := errors.AsType[damageError](err)
	switch {
	case !damaged:
		return err
	case !isLink(filepath.Join(e.dir, e.name)):
		return damageError{found.cause, "it is no link into the cache, so somebody may have put it there: move it out of " + e.dir + ", and run again"}
	}
	f.progress.Note("%s; downloading it again", found.cause)
	_, err = f.fetchFile(ctx, s, e.name, true)
	return err
}

func (f *fetcher) describe(ctx context.Context, s snapshot, name string) (remoteFile, error) {
	return retry(ctx, f.retryWait, func() (remoteFile, error) { return s.describe(ctx, s.commit, name) })
}

// fetchFile links a file to its blob, which it downloads if it is missing or is wanted afresh.
func (f *fetcher) fetchFile(ctx context.Context, s snapshot, name string, afresh bool) (downloaded bool, err error) {
	file, err := f.describe(ctx, s, name)
	if err != nil {
		return false, err
	}
	lock, err := f.cache.lock(ctx, file.etag, func() {
		f.progress.Note("waiting for another process that is downloading %s", name)
	})
	if err != nil {
		return false, err
	}
	defer lock.Close()
	if downloaded = afresh || !exists(f.cache.blob(file.etag)); downloaded {
		if err := f.download(ctx, s, file); err != nil {
			return false, err
		}
	}
	return downloaded, f.cache.link(s.commit, name, file.etag)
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
