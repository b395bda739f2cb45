package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/penstock-llm/penstock/internal/base/progress"
)

const (
	// probeFile is written and deleted to learn early whether the keys may do so.
	probeFile = stagedFolder + "probe"
	// replacedPrefix starts the name under which the old manifest is staged until its files are gone. If a run is
	// interrupted, the next one learns from it that those files are penstock's to replace.
	replacedPrefix = "replaced-"
)

var errConcurrentPublish = errors.New("another run changed it meanwhile; when that has finished, check it with `penstock download`")

// publish uploads every file into the staged folder, where no reader takes it for part of a model. Writing the manifest
// then switches Resolve from the old model to the new in one step. The files are copied to their final names last.
func (b *bucket) publish(ctx context.Context, o PublishOptions, fill writeFunc) error {
	if source, err := parseAddress(o.Source); err == nil && source.name == b.name &&
		(strings.HasPrefix(source.prefix, b.prefix) || strings.HasPrefix(b.prefix, source.prefix)) {
		return fmt.Errorf("it overlaps the source, %s; choose a prefix outside it", o.Source)
	}
	// The model is written in the cache, since the system's temporary folder is often in memory.
	stage, err := openStaging(b.cache().dir)
	if err != nil {
		return explainCacheError(err)
	}
	defer stage.close()
	old := &replacement{destination: b, force: o.Force}
	if err := old.check(ctx); err != nil {
		return err
	}
	if err := b.checkWritable(ctx); err != nil {
		return err
	}
	names, err := fill(stage.model())
	if err != nil {
		return err
	}
	m, err := writeManifest(ctx, stage.model(), names, o)
	if err != nil {
		return err
	}
	display := progress.New(o.Progress)
	if err := b.stageFiles(ctx, stage.model(), m, display); err != nil {
		return fmt.Errorf("%w; running again skips what has been uploaded", err)
	}
	if err := old.check(ctx); err != nil {
		return err
	}
	if own, found := old.checked[manifestFile]; found {
		if err := b.copy(ctx, manifestFile, stagedFolder+replacedPrefix+opaqueETag(manifestFile, own.size, own.etag), own.size); err != nil {
			return err
		}
	}
	// The manifest is staged too, so that only a verified upload replaces the old one.
	staged := fmt.Sprintf("%s%x", stagedFolder, sha256.Sum256(m.text))
	if err := b.put(ctx, staged, m.text); err != nil {
		return err
	}
	if err := b.copy(ctx, staged, manifestFile, int64(len(m.text))); err != nil {
		return err
	}
	if err := b.copyToFinalNames(ctx, m, old.checked); errors.Is(err, errConcurrentPublish) {
		return err
	} else if err != nil {
		return fmt.Errorf("penstock can serve the new model, but other readers may not find it until "+
			"you run again with --force: %w", err)
	}
	if err := b.clearStaged(ctx); err != nil {
		display.Note("the model is complete, but %s/%s remains and can be deleted: %v", b, stagedFolder, err)
	}
	return nil
}

func (b *bucket) manifests(ctx context.Context, own object) (manifests []manifest, err error) {
	objects, err := b.list(ctx, stagedFolder)
	if err != nil {
		return nil, err
	}
	objects[manifestFile] = own
	for name, listed := range objects {
		if name != manifestFile && !strings.HasPrefix(name, replacedPrefix) {
			continue
		}
		m, err := b.readManifest(ctx, listed)
		if err != nil {
			return nil, err
		}
		manifests = append(manifests, m)
	}
	return manifests, nil
}

func (b *bucket) sha256(ctx context.Context, file object) (string, error) {
	const step = 1 << 20 // small enough to arrive whole within a request's time
	digest := sha256.New()
	err := copyRanges(ctx, digest, 0, file.size, step, func(ctx context.Context, from, to int64) (io.ReadCloser, error) {
		data, err := b.readBytes(ctx, file, from, to)
		return io.NopCloser(bytes.NewReader(data)), err
	})
	return fmt.Sprintf("%x", digest.Sum(nil)), err
}

func (b *bucket) checkWritable(ctx context.Context) error {
	if err := b.put(ctx, probeFile, nil); err != nil {
		return fmt.Errorf("a trial upload failed: %w", err)
	}
	if err := b.remove(ctx, probeFile); err != nil {
		return fmt.Errorf("a trial deletion failed: %w", err)
	}
	return nil
}

// stageFiles uploads the files that an earlier run has not staged. A staged object is named by its checksum, and
// appears only when it is whole.
func (b *bucket) stageFiles(ctx context.Context, dir string, m manifest, display *progress.Display) error {
	staged, err := b.list(ctx, stagedFolder)
	if err != nil {
		return err
	}
	var missing []string
	for _, name := range m.names() {
		file := m.Files[name]
		if found, ok := staged[file.Checksum]; !ok || found.size != file.Size {
			missing = append(missing, name)
			staged[file.Checksum] = object{size: file.Size} // two files may be alike
		}
	}
	err = inParallel(ctx, parallelFiles, len(missing), func(ctx context.Context, i int) error {
		name, file := missing[i], m.Files[missing[i]]
		bar := display.Transfer("uploading "+name, 0, file.Size)
		defer bar.Finish()
		if err := b.upload(ctx, filepath.Join(dir, name), stagedFolder+file.Checksum, file.Size, bar); err != nil {
			return fmt.Errorf("uploading %s: %w", name, err)
		}
		return nil
	})
	if err != nil {
		return err
	}
	if staged, err = b.list(ctx, stagedFolder); err != nil {
		return err
	}
	return m.checkSizes(func(name string) object { return staged[m.Files[name].Checksum] })
}

// copyToFinalNames makes the prefix a plain Hugging Face folder. It has no config.json in the meantime, so a
// reader that knows nothing of manifests cannot load a mixture of two models.
func (b *bucket) copyToFinalNames(ctx context.Context, m manifest, old map[string]object) error {
	if err := b.remove(ctx, configFile); err != nil {
		return err
	}
	// Files that will be overwritten go too, or an old file of the same size could hide a failed copy.
	for name := range old {
		if name != configFile && name != manifestFile {
			if err := b.remove(ctx, name); err != nil {
				return err
			}
		}
	}
	copyToName := func(ctx context.Context, name string) error {
		return b.copy(ctx, stagedFolder+m.Files[name].Checksum, name, m.Files[name].Size)
	}
	others := slices.DeleteFunc(m.names(), func(name string) bool { return name == configFile })
	err := inParallel(ctx, parallelFiles, len(others), func(ctx context.Context, i int) error { return copyToName(ctx, others[i]) })
	if err != nil {
		return err
	}
	if err := b.checkCopied(ctx, m); err != nil {
		return err
	}
	return copyToName(ctx, configFile)
}

// checkCopied fails unless every file but config.json is in place, and the manifest is still the one that this run
// wrote.
func (b *bucket) checkCopied(ctx context.Context, m manifest) error {
	named, err := b.list(ctx, "")
	if err != nil {
		return err
	}
	listed, found := named[manifestFile]
	if !found {
		return errConcurrentPublish
	}
	if current, err := b.readBytes(ctx, listed, 0, min(listed.size, maxManifestBytes)); err != nil {
		return err
	} else if !bytes.Equal(current, m.text) {
		return errConcurrentPublish
	}
	named[configFile] = object{path: configFile, size: m.Files[configFile].Size}
	return m.checkSizes(func(name string) object { return named[name] })
}

// clearStaged empties the staged folder, including what killed runs left there.
func (b *bucket) clearStaged(ctx context.Context) error {
	b.abortUploads(ctx, stagedFolder)
	staged, err := b.list(ctx, stagedFolder)
	if err != nil {
		return err
	}
	for _, o := range staged {
		if err := b.remove(ctx, o.path); err != nil {
			return err
		}
	}
	return nil
}
