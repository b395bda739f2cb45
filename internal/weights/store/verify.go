package store

import (
	"cmp"
	"context"
	"crypto/md5"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sync/errgroup"
)

// newDigest tells a checksum's kind by its length: an object's MD5, a Git blob's id, or a SHA-256.
func newDigest(checksum string, size int64) hash.Hash {
	switch {
	case md5Pattern.MatchString(checksum):
		return md5.New()
	case commitPattern.MatchString(checksum):
		digest := sha1.New()
		fmt.Fprintf(digest, "blob %d\x00", size)
		return digest
	}
	return sha256.New()
}

// hashFile gives a file's size and its checksum, of the same kind as like.
func hashFile(ctx context.Context, path, like string) (content, error) {
	info, err := os.Stat(path)
	if err != nil {
		return content{}, err
	}
	if !info.Mode().IsRegular() { // opening a pipe would block
		return content{}, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return content{}, err
	}
	defer file.Close()
	defer context.AfterFunc(ctx, func() { file.Close() })()
	digest := newDigest(like, info.Size())
	size, err := io.Copy(digest, file)
	return content{size, hex.EncodeToString(digest.Sum(nil))}, cmp.Or(ctx.Err(), err)
}

// damageError reports a file that is missing, or whose size or checksum is wrong.
type damageError struct{ cause, remedy string }

func (d damageError) Error() string { return d.cause + "; " + d.remedy }

// fileCheck compares a file with what it should hold.
type fileCheck struct {
	content
	dir, name, remedy string
}

func (e fileCheck) check(ctx context.Context) error {
	path := filepath.Join(e.dir, e.name)
	switch info, err := os.Stat(path); {
	case errors.Is(err, fs.ErrNotExist):
		return damageError{e.name + " is missing", e.remedy}
	case err != nil:
		return err
	case e.Size > 0 && info.Size() != e.Size:
		return damageError{fmt.Sprintf("%s has %d bytes where it should have %d", e.name, info.Size(), e.Size), e.remedy}
	case e.Checksum == "":
		return nil
	}
	found, err := hashFile(ctx, path, e.Checksum)
	if err == nil && found.Checksum != e.Checksum {
		return damageError{e.name + " does not match its checksum", e.remedy}
	}
	return err
}

func checkAll(ctx context.Context, files []fileCheck) error {
	return inParallel(ctx, runtime.GOMAXPROCS(0), len(files), func(ctx context.Context, i int) error { return files[i].check(ctx) })
}

func cacheRemedy(model string) string {
	return fmt.Sprintf("`penstock download %s` fetches it again; to change a model on purpose, "+
		"copy its folder with `cp -rL`, and give the copy", model)
}

// verify checks the folder's files against its manifest, and those that link into the cache against their blobs' names.
// An error tells the user to download source again.
func (m Model) verify(ctx context.Context, o Options, source string) (Model, error) {
	dir, remedy := m.Dir, cacheRemedy(source)
	published, err := readManifestIn(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		cached := content{Checksum: blobChecksum(filepath.Join(dir, manifestFile))}
		return Model{}, cmp.Or(fileCheck{cached, dir, manifestFile, remedy}.check(ctx), err)
	}
	names := smallFiles(inFolder(dir), o.ConfigOnly)
	if !o.ConfigOnly {
		// The loader reports a bad index.
		shards, _ := weightFiles(dir, inFolder(dir))
		names = slices.Concat(names, shards, published.names(), NamedTemplates(dir))
	}
	var now, later []fileCheck
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		path := filepath.Join(dir, name)
		file, listed := published.Files[name]
		e := fileCheck{file, dir, name, mismatchRemedy}
		switch sum := blobChecksum(path); {
		case sum != "" || isSnapshot(dir) && isLink(path): // its blob may be gone
			e.Checksum, e.remedy = cmp.Or(e.Checksum, sum), remedy
		case !listed:
			continue
		}
		if o.overlaps(name) {
			later = append(later, e)
		} else {
			now = append(now, e)
		}
	}
	if err := checkAll(ctx, now); err != nil {
		return Model{}, err
	}
	return m.deferChecks(later)
}

// deferredChecks are what [Load] has to verify.
type deferredChecks struct {
	folder fs.FileInfo
	files  []fileCheck
}

func (m Model) deferChecks(files []fileCheck) (Model, error) {
	if len(files) == 0 {
		return m, nil
	}
	folder, err := os.Stat(m.Dir)
	m.deferred = &deferredChecks{folder, files}
	return m, err
}

// Load calls load, which reads the models, and meanwhile runs the checks that [Options.Overlap] deferred. Damage is
// reported in preference to load's error, which it may have caused. The caller must release what was loaded in either
// case.
func Load(ctx context.Context, load func() error, models ...Model) error {
	models = slices.DeleteFunc(slices.Clone(models), func(m Model) bool { return m.deferred == nil })
	var checking errgroup.Group
	for _, m := range models {
		checking.Go(func() error {
			if err := checkAll(ctx, m.deferred.files); err != nil {
				return fmt.Errorf("%s: %w", m.Dir, err)
			}
			return nil
		})
	}
	err := load()
	err = cmp.Or(checking.Wait(), err)
	for _, m := range models {
		if folder, statErr := os.Stat(m.Dir); statErr != nil || !os.SameFile(folder, m.deferred.folder) {
			return fmt.Errorf("%s was replaced while it was loading; start again", m.Dir)
		}
	}
	return err
}
