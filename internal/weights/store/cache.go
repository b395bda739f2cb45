package store

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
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

// parseSnapshotPath is the inverse of [repoCache.snapshot].
func parseSnapshotPath(dir string) (repo, commit string, ok bool) {
	snapshots, commit := filepath.Dir(dir), filepath.Base(dir)
	repo, ok = strings.CutPrefix(filepath.Base(filepath.Dir(snapshots)), repoPrefix)
	return strings.ReplaceAll(repo, "--", "/"), commit, ok && isSnapshot(dir)
}

func isSnapshot(dir string) bool {
	return filepath.Base(filepath.Dir(dir)) == "snapshots" && commitPattern.MatchString(filepath.Base(dir))
}

// commit is what the revision named when the hub was last asked, or empty.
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
	return replace(path, func(temp string) error { return os.WriteFile(temp, []byte(text), 0o666) })
}

func (c repoCache) link(commit, file, etag string) error {
	return symlink(c.blob(etag), filepath.Join(c.snapshot(commit), file))
}

// symlink is relative, so that the cache can be moved.
func symlink(target, path string) error {
	target, err := filepath.Rel(filepath.Dir(path), target)
	if err != nil {
		return err
	}
	return replace(path, func(temp string) error { return os.Symlink(target, temp) })
}

const opaquePrefix = "etag-"

// opaqueETag names content that has no checksum by all that is known of it, since two files may share an ETag.
func opaqueETag(name string, size int64, etag string) string {
	return fmt.Sprintf("%s%x", opaquePrefix, sha256.Sum256(fmt.Appendf(nil, "%q %d %q", name, size, etag)))
}

// isChecksum is true of the ETags that the hub gives: a SHA-256, or a Git blob's id.
func isChecksum(etag string) bool {
	return sha256Pattern.MatchString(etag) || commitPattern.MatchString(etag)
}

// blobChecksum is the name of the blob that path links to, if it does, and that is a checksum.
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

// replace makes path atomically, so that another process never sees half of it.
func replace(path string, create func(temp string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	temp := path + "." + rand.Text() + ".tmp"
	defer os.Remove(temp)
	if err := create(temp); err != nil {
		return err
	}
	return os.Rename(temp, path)
}

// lock takes a blob's lock, which closing the file releases. It calls waiting once if another
// process holds it.
func (c repoCache) lock(ctx context.Context, etag string, waiting func()) (*os.File, error) {
	if err := os.MkdirAll(c.lockDir, 0o777); err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		file, err := tryLock(filepath.Join(c.lockDir, etag+".lock"))
		if file != nil || err != nil {
			return file, err
		}
		if first {
			waiting()
		}
		// A blocking flock could not be cancelled.
		if err := pause(ctx, 100*time.Millisecond); err != nil {
			return nil, err
		}
	}
}

// tryLock returns nil if the lock is taken.
func tryLock(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o666)
	if err != nil {
		return nil, err
	}
	err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if err == nil && isAt(file, path) {
		return file, nil
	}
	file.Close()
	if err == nil || errors.Is(err, unix.EWOULDBLOCK) {
		return nil, nil
	}
	return nil, &os.PathError{Op: "lock", Path: path, Err: err}
}

// isAt is false for a lock file that its last holder removed, as Python's may.
func isAt(file *os.File, path string) bool {
	opened, err := file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(path)
	return err == nil && os.SameFile(opened, named)
}

// exists follows links, so one whose blob was deleted does not count.
func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func isLink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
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
