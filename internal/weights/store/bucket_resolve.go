package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
)

const (
	// latestRef names the last state of a prefix that was downloaded.
	latestRef        = "main"
	maxManifestBytes = 16 << 20
	incompleteRemedy = "wait for its upload to finish, or upload it again"
)

var md5Pattern = regexp.MustCompile(`^[0-9a-f]{32}$`)

func (b *bucket) resolve(ctx context.Context, o Options) (Model, error) {
	f := newFetcher(b.String(), Name(b.String()), b.cache(), b.settings, o)
	found, err := b.fetchLatest(ctx, &f)
	return found, cannotGet(ctx, b.String(), err)
}

// fetchLatest downloads the prefix, and starts again if it changes meanwhile. It falls back to the cache only if the
// store is unreachable: a prefix that is known to have changed must not serve its old model.
func (b *bucket) fetchLatest(ctx context.Context, f *fetcher) (Model, error) {
	for attempt := 1; ; attempt++ {
		s, err := b.snapshot(ctx)
		if err == nil {
			if err = f.fetchSnapshot(ctx, s); err == nil && !f.options.ConfigOnly {
				err = s.source.(*prefixFiles).checkOverwritten(ctx, f.cache)
			}
			if err == nil {
				return f.at(s.commit).deferChecks(f.deferred)
			}
		} else if known := f.cache.commit(latestRef); attempt == 1 && isTransient(err) && known != "" &&
			isComplete(f.cache.snapshot(known), f.options.ConfigOnly) {
			return f.fallBackToCache(ctx, f.at(known), IfUnreachable, err)
		}
		if permanent, _ := errors.AsType[permanentError](err); !permanent.gone || attempt == maxAttempts {
			return Model{}, err
		}
	}
}

// prefixFiles is a [source] for a prefix, as it was when it was listed.
type prefixFiles struct {
	*bucket
	objects map[string]object
	sums    map[string]content // nil without a manifest
}

// snapshot describes the prefix as it stands. Its commit is a digest of the manifest, or without one
// of the listing, so files of different states never meet in one folder.
func (b *bucket) snapshot(ctx context.Context) (snapshot, error) {
	objects, err := b.contents(ctx)
	if err != nil {
		return snapshot{}, err
	}
	if templates, err := b.list(ctx, templateFolder+"/"); err != nil {
		return snapshot{}, err
	} else if _, found := templates[path.Base(defaultTemplate)]; found {
		return snapshot{}, errDefaultTemplate
	}
	files := &prefixFiles{bucket: b, objects: objects}
	has := func(name string) bool {
		_, found := files.objects[name]
		return found
	}
	s := snapshot{source: files, revision: latestRef, has: has, private: b.noKeys == nil, place: "the prefix", remedy: incompleteRemedy}
	switch {
	case has(manifestFile):
		if err := files.followManifest(ctx); err != nil {
			return snapshot{}, err
		}
		s.extras, s.commit = slices.Collect(maps.Keys(files.sums)), files.sums[manifestFile].Checksum[:40]
		if len(files.objects) > len(files.sums) {
			s.commit = digestListing(files.objects)
		}
	case has(configFile) || has(adapterFile):
		s.commit = digestListing(objects)
	default:
		return snapshot{}, fmt.Errorf("there is no complete model there (no %s); check the address, or %s", configFile, incompleteRemedy)
	}
	return s, nil
}

func digestListing(objects map[string]object) string {
	digest := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(objects)) {
		fmt.Fprintf(digest, "%q %d %q\n", name, objects[name].size, objects[name].etag)
	}
	return fmt.Sprintf("%.20x", digest.Sum(nil))
}

// followManifest keeps the objects that the manifest names, and any config or tokenizer file that was added since. A
// file that is still staged is read from there, since its final name may still hold the previous model's.
func (p *prefixFiles) followManifest(ctx context.Context) error {
	self := p.objects[manifestFile]
	m, err := p.readManifest(ctx, self)
	if err != nil {
		return err
	}
	// A staged file is deleted only after it is copied, so listing in this order misses none.
	staged, err := p.list(ctx, stagedFolder)
	if err != nil {
		return err
	}
	named, err := p.list(ctx, "")
	if err != nil {
		return err
	}
	if named[manifestFile] != self {
		return permanentError{error: fmt.Errorf("its %s keeps changing; try again later", manifestFile), gone: true}
	}
	p.objects, p.sums = map[string]object{manifestFile: self}, maps.Clone(m.Files)
	p.sums[manifestFile] = content{Size: self.size, Checksum: fmt.Sprintf("%x", sha256.Sum256(m.text))}
	for name, file := range m.Files {
		p.objects[name] = cmp.Or(staged[file.Checksum], named[name])
	}
	_, unfinished := staged[m.Files[configFile].Checksum] // then other files may be the old model's
	has := func(name string) bool { return cmp.Or(p.objects[name], named[name]) != object{} }
	for _, name := range smallFiles(has, false) {
		if added, found := named[name]; found && (!unfinished || name == adapterFile) {
			p.objects[name] = cmp.Or(p.objects[name], added)
		}
	}
	if err := m.checkSizes(func(name string) object { return p.objects[name] }); err != nil {
		return fmt.Errorf("%w; unless its upload is under way, %s", err, mismatchRemedy)
	}
	return nil
}

// checkOverwritten reads an object again if its ETag has changed under the same manifest. Otherwise
// the cache would go on serving a model that another tool has replaced.
func (p *prefixFiles) checkOverwritten(ctx context.Context, cache repoCache) error {
	for name, file := range p.sums {
		listed, seenPath := p.objects[name], filepath.Join(cache.dir, "etags", file.Checksum, name)
		seen, err := os.ReadFile(seenPath)
		if string(seen) == listed.etag {
			continue
		}
		if err == nil {
			if sum, err := p.sha256(ctx, listed); err != nil {
				return err
			} else if sum != file.Checksum {
				return damageError{name + " does not match its checksum", mismatchRemedy}
			}
		}
		_ = writeAtomically(seenPath, listed.etag) // a complete cache may be read-only
	}
	return nil
}

func (b *bucket) readManifest(ctx context.Context, listed object) (manifest, error) {
	data, err := b.readBytes(ctx, listed, 0, min(listed.size, maxManifestBytes))
	if err != nil {
		return manifest{}, err
	}
	return parseManifest(data)
}

func (b *bucket) readBytes(ctx context.Context, listed object, from, to int64) ([]byte, error) {
	return retryWithin(ctx, b, b.stallTimeout, func(ctx context.Context) ([]byte, error) {
		body, err := b.readRange(ctx, listed, from, to)
		if err != nil {
			return nil, err
		}
		defer body.Close()
		data, err := io.ReadAll(body)
		return data, b.explain(err)
	})
}

func (p *prefixFiles) listed(name string) content {
	return content{p.objects[name].size, p.sums[name].Checksum}
}

func (p *prefixFiles) describe(ctx context.Context, _, name string) (remoteFile, error) {
	listed := p.objects[name]
	file := remoteFile{name: name, path: listed.path, size: listed.size, etag: p.sums[name].Checksum, mismatchRemedy: mismatchRemedy}
	if file.etag != "" {
		return file, nil
	}
	ctx, cancel := context.WithTimeout(ctx, p.metadataTimeout)
	defer cancel()
	head, err := p.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &p.name, Key: p.key(listed.path), IfMatch: &listed.etag})
	if err != nil {
		return remoteFile{}, p.explain(err)
	}
	file.mismatchRemedy = "upload it again, and check any proxy on the way"
	var isMD5 bool
	if file.etag, isMD5 = asMD5(listed.etag, head.ServerSideEncryption); !isMD5 {
		file.etag = opaqueETag(name, listed.size, listed.etag)
	}
	return file, nil
}

// asMD5 says whether an ETag is the MD5 of the content. Under KMS encryption it only looks like one.
func asMD5(etag string, encryption types.ServerSideEncryption) (sum string, ok bool) {
	sum = strings.ToLower(strings.Trim(etag, `"`))
	return sum, md5Pattern.MatchString(sum) && (encryption == "" || encryption == types.ServerSideEncryptionAes256)
}

func (p *prefixFiles) open(ctx context.Context, file remoteFile, offset int64) (io.ReadCloser, bool, error) {
	read := func(ctx context.Context, from, to int64) (io.ReadCloser, error) {
		return p.readRange(ctx, p.objects[file.name], from, to)
	}
	body, pipe := io.Pipe()
	go func() { pipe.CloseWithError(copyRanges(ctx, pipe, offset, file.size, p.partSize, read)) }()
	return body, true, nil
}

// readRange fails if the object has changed since it was listed.
func (b *bucket) readRange(ctx context.Context, o object, from, to int64) (io.ReadCloser, error) {
	input := &s3.GetObjectInput{Bucket: &b.name, Key: b.key(o.path), IfMatch: &o.etag}
	if to-from < o.size {
		input.Range = new(fmt.Sprintf("bytes=%d-%d", from, to-1))
	}
	answer, err := b.client.GetObject(ctx, input)
	if err != nil {
		return nil, b.explain(err)
	}
	if length := answer.ContentLength; length != nil && *length != to-from {
		answer.Body.Close()
		return nil, permanentError{error: fmt.Errorf("%s sent %d bytes of %s where %d were asked for; check any proxy on the way",
			b.server, *length, o.path, to-from)}
	}
	return answer.Body, nil
}
