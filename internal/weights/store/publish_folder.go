package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/penstock-llm/penstock/internal/base/filemode"
)

func publishFolder(ctx context.Context, dest string, o PublishOptions, fill writeFunc) error {
	dest, err := realPath(dest)
	if err != nil {
		return err
	}
	if err := checkNoOverlap(dest, o.Source); err != nil {
		return err
	}
	stage, err := openStaging(dest)
	if err != nil {
		return err
	}
	defer stage.close()
	old := &replacement{destination: folder(dest), force: o.Force}
	if err := old.check(ctx); err != nil {
		return err
	}
	allowed := filemode.Of(modelPaths(cmp.Or(o.SourceDir, o.Source), dest)...)
	if info, err := os.Stat(dest); err == nil {
		_ = os.Chmod(stage.model(), info.Mode()|0o700) // some file systems have no modes to set
	}
	names, err := fill(stage.model())
	if err != nil {
		return err
	}
	if err := seal(ctx, stage.model(), names, o); err != nil {
		return err
	}
	allowed.Apply(stage.model())
	if err := old.check(ctx); err != nil {
		return err
	}
	return stage.commit(len(old.checked) > 0)
}

// modelPaths are the folders and files whose modes decide who can read these models.
func modelPaths(dirs ...string) (paths []string) {
	for _, dir := range dirs {
		paths = append(paths, dir)
		if path, _ := realPath(dir); isSnapshot(path) {
			paths = append(paths, filepath.Dir(filepath.Dir(path)))
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			if isModelFile(dir, entry.Name()) {
				paths = append(paths, filepath.Join(dir, entry.Name()))
			}
		}
	}
	return paths
}

// seal writes the manifest and flushes the folder to disk. Flushing overlaps with hashing.
func seal(ctx context.Context, dir string, names []string, o PublishOptions) error {
	var flushing errgroup.Group
	for _, name := range names {
		flushing.Go(func() error { return flush(filepath.Join(dir, name)) })
	}
	_, err := writeManifest(ctx, dir, names, o)
	if err := errors.Join(err, flushing.Wait()); err != nil {
		return err
	}
	return errors.Join(flush(filepath.Join(dir, manifestFile)), flush(dir))
}

// folder is a [destination] on disk.
type folder string

func (f folder) contents(context.Context) (map[string]object, error) {
	dest := string(f)
	entries, err := os.ReadDir(dest)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, nil
	case errors.Is(err, unix.ENOTDIR):
		return nil, errors.New("it is a file; give a folder")
	case err != nil:
		return nil, err
	case isMountPoint(dest):
		return nil, errors.New("it is a mount point, which cannot be replaced in one step; give a folder inside it")
	case isWithin(".", dest):
		return nil, errors.New("it is the current folder, and replacing it would leave your shell in a deleted one; give a folder inside it")
	}
	files := map[string]object{}
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			return nil, notPublished(entry.Name())
		}
		info, err := entry.Info()
		if err != nil {
			return nil, err
		}
		files[entry.Name()] = object{path: filepath.Join(dest, entry.Name()), size: info.Size(), etag: info.ModTime().String()}
	}
	return files, nil
}

func (f folder) manifests(context.Context, object) ([]manifest, error) {
	m, err := readManifestIn(string(f))
	return []manifest{m}, err
}

func (folder) sha256(ctx context.Context, file object) (string, error) {
	found, err := hashFile(ctx, file.path, "")
	return found.Checksum, err
}

// checkNoOverlap refuses a destination that is in the cache, or that overlaps the source folder or a file that the
// source links to.
func checkNoOverlap(dest, source string) error {
	if isSnapshot(dest) {
		return errors.New("it is the cached copy of a model; choose a folder outside the cache")
	}
	entries, _ := os.ReadDir(source) // a hub name or an address has none
	if len(entries) == 0 {
		return nil
	}
	paths := []string{source}
	for _, entry := range entries {
		paths = append(paths, source+"/"+entry.Name()) // Join would tidy ".." away
	}
	for _, path := range paths {
		if path, err := realPath(path); err == nil && (isWithin(path, dest) || isWithin(dest, path)) {
			return fmt.Errorf("it overlaps the source, %s; choose a folder outside it", source)
		}
	}
	return nil
}
