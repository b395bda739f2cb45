package store

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/gofrs/flock"
	"github.com/google/renameio/v2"
)

const repoPrefix, bucketPrefix = "models--", "s3--"

// repoCache is one repository's part of the cache. A bucket's prefix has the same layout:
//
//	models--org--name/blobs/ETAG               a file's content, named by its checksum
//	models--org--name/blobs/etag-…             for an ETag that is no checksum, a link to the blob
//	models--org--name/snapshots/COMMIT/FILE    a link to its blob
//	models--org--name/refs/REVISION            the commit that a branch or tag last named
//	s3--bucket--…/etags/SHA256/FILE            the ETag of an object that matched its manifest
//	.locks/models--org--name/ETAG.lock         held by whoever downloads the blob
type repoCache struct{ dir, lockDir string }

func repoFolder(repo string) string { return repoPrefix + strings.ReplaceAll(repo, "/", "--") }

func newRepoCache(cacheDir, folder string) repoCache {
	return repoCache{dir: filepath.Join(cacheDir, folder), lockDir: filepath.Join(cacheDir, ".locks", folder)}
}

func (c repoCache) blob(etag string) string       { return filepath.Join(c.dir, "blobs", etag) }
func (c repoCache) snapshot(commit string) string { return filepath.Join(c.dir, "snapshots", commit) }
func (c repoCache) ref(revision string) string    { return filepath.Join(c.dir, "refs", revision) }

func isSnapshot(dir string) bool {
	return filepath.Base(filepath.Dir(dir)) == "snapshots" && commitPattern.MatchString(filepath.Base(dir))
}

// commit gives the commit that the revision named when the hub was last asked, or "".
func (c repoCache) commit(revision string) string {
	if commitPattern.MatchString(revision) {
		return revision
	}
	saved, _ := os.ReadFile(c.ref(revision))
	if commit := strings.TrimSpace(string(saved)); commitPattern.MatchString(commit) {
		return commit
	}
	return ""
}

func (c repoCache) setRef(revision, commit string) error {
	if c.commit(revision) == commit {
		return nil // so a complete cache may be read-only
	}
	return writeAtomically(c.ref(revision), commit)
}

func writeAtomically(path, text string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return renameio.WriteFile(path, []byte(text), 0o666, renameio.WithTempDir(filepath.Dir(path)))
}

func (c repoCache) link(commit, file, etag string) error {
	return symlink(c.blob(etag), filepath.Join(c.snapshot(commit), file))
}

// symlink creates or replaces a link atomically. It is relative, so that the cache can be moved.
func symlink(target, path string) error {
	target, err := filepath.Rel(filepath.Dir(path), target)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return renameio.Symlink(target, path)
}

const opaquePrefix = "etag-"

// opaqueETag names a blob whose ETag is not a checksum. It hashes the name and the size too, since two files may share
// such an ETag.
func opaqueETag(name string, size int64, etag string) string {
	return fmt.Sprintf("%s%x", opaquePrefix, sha256.Sum256(fmt.Appendf(nil, "%q %d %q", name, size, etag)))
}

// isChecksum is true of the ETags that the hub gives: a SHA-256, or a Git blob's id.
func isChecksum(etag string) bool {
	return sha256Pattern.MatchString(etag) || commitPattern.MatchString(etag)
}

// blobChecksum gives the checksum in the name of the blob that path links to, or "" if there is none.
func blobChecksum(path string) string {
	blob, _ := filepath.EvalSymlinks(path)
	name, blobs := filepath.Base(blob), filepath.Dir(blob)
	folder := filepath.Base(filepath.Dir(blobs))
	if filepath.Base(blobs) == "blobs" && (strings.HasPrefix(folder, repoPrefix) && isChecksum(name) ||
		strings.HasPrefix(folder, bucketPrefix) && (isChecksum(name) || md5Pattern.MatchString(name))) {
		return name
	}
	return ""
}

// createPrivate makes the folder for its owner alone. One that exists keeps the mode that it was given.
func (c repoCache) createPrivate() error {
	if err := os.MkdirAll(filepath.Dir(c.dir), 0o777); err != nil {
		return err
	}
	return os.MkdirAll(c.dir, 0o700)
}

// lock takes a blob's lock. If another process holds it, lock calls onWait once and polls, since a
// blocking flock could not be cancelled.
func (c repoCache) lock(ctx context.Context, etag string, onWait func()) (*flock.Flock, error) {
	if err := os.MkdirAll(c.lockDir, 0o777); err != nil {
		return nil, err
	}
	onWait = sync.OnceFunc(onWait)
	return backoff.Retry(ctx, func() (*flock.Flock, error) {
		lock, err := tryLock(filepath.Join(c.lockDir, etag+".lock"))
		if !errors.Is(err, errLocked) {
			return lock, backoff.Permanent(err)
		}
		onWait()
		return nil, err
	}, backoff.WithBackOff(backoff.NewConstantBackOff(100*time.Millisecond)), backoff.WithMaxElapsedTime(0))
}

var errLocked = errors.New("another process holds the lock")

func tryLock(path string) (*flock.Flock, error) {
	lock := flock.New(path, flock.SetFlag(os.O_CREATE|os.O_RDWR), flock.SetPermissions(0o666))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, &os.PathError{Op: "lock", Path: path, Err: cmp.Or(errors.Unwrap(err), err)}
	}
	// The last holder may have removed the file after we opened it. A lock on that file excludes nobody.
	opened, _ := lock.Stat()
	named, _ := os.Stat(path)
	if !locked || !os.SameFile(opened, named) {
		return nil, cmp.Or(lock.Close(), errLocked)
	}
	return lock, nil
}

// explainCacheError adds a remedy to an error that the file system gave.
func explainCacheError(err error) error {
	_, onPath := errors.AsType[*os.PathError](err)
	_, onLink := errors.AsType[*os.LinkError](err)
	if onPath || onLink {
		return fmt.Errorf("cannot write to the model cache: %w; make room there, or set HF_HOME to a writable folder", err)
	}
	return err
}
